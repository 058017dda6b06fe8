"""How fast `verify` compares, in how much memory, and how soon `wait` answers."""

import statistics
import tempfile
import time
from pathlib import Path

from rich.table import Table

from scripts.bench import orders, sources, usage
from scripts.harness.pipelines import Pipeline
from scripts.harness.servers import RedisServer
from scripts.harness.service import Service

_ROUTE = "/api/v2/pipelines/default"
_POLL_SECONDS = 0.2
_WAITS = 200


def run(options, console):
    title = f"verify and wait on {options.processors[0]}: rows of 20 columns, medians of {options.repeats}"
    table = Table("Measure", "Result", "Goal", title=title)
    for rows in (options.verify_rows // 10, options.verify_rows):
        with (
            tempfile.TemporaryDirectory() as scratch,
            sources.Postgres.holding(rows) as source,
            RedisServer() as rdi_db,
            RedisServer() as target,
            Service(Path(scratch) / "service", rdi_db) as service,
        ):
            pipeline = Pipeline(Path(scratch), rdi_db, target, options.processors[0])
            pipeline.configure(sources={"pg": source.database.source()})
            service.start().deploy(pipeline, seconds=120)
            while not service.api.post(f"{_ROUTE}/wait", json={"timeout_seconds": 50}).is_success:
                time.sleep(_POLL_SECONDS)
            lines = list(_verifications(service, target.client, rows, options.repeats))
            for line in lines + (
                list(_waits(service, source.database)) if rows == options.verify_rows else []
            ):
                console.print("{}: {}".format(*line), style="dim")
                table.add_row(*line)
            service.process.stop()
    console.print(table)


def _verifications(service, target, rows, repeats):
    runs = [_verify(service, "equal") for _ in range(repeats)]
    rates, sizes = zip(*runs, strict=True)
    yield f"verify of {rows:,} rows, rows/s", f"{statistics.median(rates):,.0f}", "40,000"
    yield "  Largest process, peak RSS in MB", f"{max(sizes) / 1e6:.0f}", "flat"
    target.unlink(*(orders.key(orders.TABLE, number) for number in range(1, rows, 100)))
    rate, _ = _verify(service, "repaired", repair=True)
    yield "  With --repair of 1% of the keys, rows/s", f"{rate:,.0f}", ""


def _verify(service, wanted, **options):
    """From the request to the report, with the search for unrecorded keys."""
    usage.forget_peaks(service.process.pid)
    started = time.perf_counter()
    report = service.api.post(f"{_ROUTE}/verification", json=options).raise_for_status().json()
    while report["status"] == "running":
        time.sleep(_POLL_SECONDS)
        report = service.api.get(f"{_ROUTE}/verification").json()
    if report["status"] != wanted:
        raise SystemExit(f"the verification ended as {report['status']}, not as {wanted}")
    return report["rows"] / (time.perf_counter() - started), max(usage.peak_rss_bytes(service.process.pid))


def _waits(service, database):
    def timed():
        started = time.perf_counter()
        service.api.post(f"{_ROUTE}/wait").raise_for_status()
        return 1000 * (time.perf_counter() - started)

    idle, written = [], []
    for _ in range(_WAITS):
        time.sleep(0.05)
        idle.append(timed())
    with database.connect() as connection:
        for number in range(1, _WAITS + 1):
            connection.execute(f"UPDATE {orders.TABLE} SET customer_id = {number} WHERE id = {number}")
            written.append(timed())
    for title, times, goal in (("on an idle pipeline", idle, "50"), ("after a commit", written, "")):
        median, p99 = statistics.median(times), statistics.quantiles(times, n=100)[-1]
        yield f"wait {title}, ms: median / p99", f"{median:.1f} / {p99:.1f}", goal
