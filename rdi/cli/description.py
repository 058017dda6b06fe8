"""What `describe` shows of a pipeline, as sections. The service may be ours or RDI's."""

import textwrap
from datetime import timedelta
from typing import TYPE_CHECKING

from rdi.cli.commands.jobs import JOB_HEADINGS, job_row, named_jobs
from rdi.client.output import Section, counted, fields_section, table_section, text_section
from rdi.client.replies import ApiError, Json, errors_of, explain, warnings_of

if TYPE_CHECKING:
    from rdi.client.api import Client

PIPELINE_HEADINGS = ("Name", "Active", "Status", "Current")
# The sections that get room first in a window that is too small for all. The header has no title.
MOST_WANTED = ("", "Errors", "Traffic", "Tables", "Out of date", "Warnings", "Sources", "Targets")

_REASON_WIDTH = 80  # the whole reason follows the table, with its remedy
_STATES = ("out_of_date", "copying")  # tables in these states are listed first
_COUNTS = ("total", "pending", "inserted", "updated", "deleted", "filtered", "rejected", "deduplicated")
# A figure of performance has the unit of the first of these that is part of its name.
_UNITS = {
    "rec_per_sec": "records/s",
    "ms_per_sec": "ms/s",
    "_time_": "ms/batch",
    "batch_size": "records/batch",
    "batches": "batches",
    "checkpoints": "checkpoints",
    "restarts": "restarts",
}


def pipeline_row(pipeline: Json) -> list[object]:
    return [pipeline["name"], pipeline["active"], pipeline.get("status"), pipeline.get("current", False)]


def description(client: "Client", api_url: str, name: str) -> list[Section]:
    pipeline = client.pipeline(name)
    errors = errors_of(pipeline)
    try:
        collections = {each["name"]: each["metrics"] for each in client.metric_collections(name)}
    except ApiError as error:  # the rest is most needed when something is down
        collections = {"": {"error": str(error)}}
    metrics = list(collections.values())
    errors += dict.fromkeys(f"metrics are missing: {each['error']}" for each in metrics if each.get("error"))
    tables = _merged(metrics, "table_states")
    # The second of each pair is RDI's name.
    streams = _merged(metrics, "streams") or _merged(metrics, "data_streams").get("streams") or {}
    performance = _merged(metrics, "performance") or _merged(metrics, "processing_performance")
    sections = [
        _header(pipeline, metrics),
        _sources(pipeline["config"], metrics),
        _targets(pipeline["config"], metrics),
        table_section("Jobs", JOB_HEADINGS, (job_row(*each) for each in named_jobs(pipeline))),
        _components(pipeline),
        _addresses(api_url, collections),
        _tables(tables),
        _traffic(streams),
        _statistics(streams),
        _performance(performance),
        text_section("Out of date", _remedies(tables)),
        text_section("Warnings", warnings_of(pipeline)),
        text_section("Errors", errors),
    ]
    return [section for section in sections if section.rows]


def _header(pipeline: Json, metrics: list[Json]) -> Section:
    lags = [each["lag_ms"] for each in metrics if "source" not in each and each.get("lag_ms") is not None]
    fields = dict(zip(PIPELINE_HEADINGS, pipeline_row(pipeline), strict=True))
    fields |= {"Lag": _seconds(max(lags, default=None)), "Traffic": None}
    if traffic := _merged(metrics, "traffic"):
        fields["Traffic"] = f"{_rate(traffic['records_per_sec'])} over the last {traffic['seconds']:.0f}s"
    if verification := _merged(metrics, "verification"):
        fields["Verified"] = _verified(verification)
    if tag := next((each["hash_tag"] for each in metrics if "hash_tag" in each), None):
        fields["Hash Tag"] = f"{{{tag}}}"
    return fields_section(fields)


def _verified(verification: Json) -> str:
    parts = ["never"]
    if last := verification["last"]:
        found = f", {counted(last['differences'], 'differences')}" if last["differences"] else ""
        extent = f"{counted(last['rows'], 'rows')} of {counted(last['tables'], 'tables')}"
        parts = [f"{last['status']}{found} in {extent}, {timedelta(seconds=int(last['age_seconds']))} ago"]
    if schedule := verification["schedule"]:
        parts.append(f"every {schedule['every']}" + (", with repair" if schedule["repair"] else ""))
    return "; ".join(parts + ["one is under way"] * verification["is_under_way"])


def _sources(config: Json, metrics: list[Json]) -> Section:
    collectors = {each["source"]: each for each in metrics if "source" in each}
    rows = (
        [
            name,
            source.get("type", "cdc"),
            *_database(source),
            seen.get("sync_mode"),
            seen.get("connected"),
            _seconds(seen.get("lag_ms")),
        ]
        for name, source in (config.get("sources") or {}).items()
        for seen in [collectors.get(name, {})]
    )
    headings = ("Name", "Type", "Db Type", "Connection", "Sync Mode", "Connected", "Lag")
    return table_section("Sources", headings, rows)


def _targets(config: Json, metrics: list[Json]) -> Section:
    links = _merged(metrics, "connections")
    rows = (
        [name, *_database(target), links.get(name, {}).get("connected")]
        for name, target in (config.get("targets") or {}).items()
    )
    return table_section("Targets", ("Name", "Db Type", "Connection", "Connected"), rows)


def _database(entry: Json) -> list[object]:
    connection = entry.get("connection") or {}
    address = ":".join(str(connection[part]) for part in ("host", "port") if part in connection)
    return [connection.get("type"), address]


def _components(pipeline: Json) -> Section:
    rows = ([c["name"], c["type"], c["version"], c.get("status")] for c in pipeline.get("components") or [])
    return table_section("Components", ("Name", "Type", "Version", "Status"), rows)


def _addresses(api_url: str, collections: dict[str, Json]) -> Section:
    paths = {name: each["metrics_path"] for name, each in collections.items() if "metrics_path" in each}
    paths |= {"operator": "/operator/metrics"} if paths else {}
    return table_section("Metrics", ("Name", "Address"), ([n, api_url + path] for n, path in paths.items()))


def _tables(tables: Json) -> Section:
    names = sorted(tables, key=lambda name: [tables[name]["state"] != state for state in _STATES])
    rows = (_table_row(name, tables[name]) for name in names)
    return table_section("Tables", ("Name", "State", "Progress", "Reason"), rows)


def _table_row(name: str, table: Json) -> list[object]:
    copy = table.get("copying") or {}
    problems = "; ".join(each["message"] for each in table.get("problems", []))
    reason = textwrap.shorten(problems, _REASON_WIDTH, placeholder=" ...") or copy.get("reason")
    return [name, table["state"].replace("_", " "), _progress(copy) if copy else None, reason]


def _progress(copy: Json) -> str:
    if copy["phase"] == "removing":
        return "removing old keys"
    parts = []
    if copy["phase"] == "reading":
        expected = f" of about {copy['expected_rows']:,}" if copy.get("expected_rows") else ""
        parts.append(f"{copy['rows']:,}{expected} rows")
    if copy.get("seconds_left") is not None:
        parts.append(f"{timedelta(seconds=copy['seconds_left'])} to go")
    if copy.get("waits_for"):
        parts.append(f"waiting for {copy['waits_for']}")
    return ", ".join(parts) or "waiting for its turn"


def _remedies(tables: Json) -> list[str]:
    return [
        f"{name}: {explain(problem)}"
        for name, table in tables.items()
        for problem in table.get("problems", [])
    ]


def _traffic(streams: Json) -> Section:
    """The tables that have traffic or a backlog: first those furthest behind, then the busiest."""
    busy = [(n, each) for n, each in streams.items() if each.get("records_per_sec") or each.get("pending")]
    busy.sort(key=lambda named: (-_whole_seconds(named[1]), -(named[1].get("records_per_sec") or 0)))
    rows = (
        [
            name,
            _rate(each.get("records_per_sec")),
            counted(each["pending"], "records"),
            _seconds(each.get("lag_ms")),
        ]
        for name, each in busy
    )
    return table_section("Traffic", ("Name", "Rate", "Pending", "Lag"), rows)


def _whole_seconds(stream: Json) -> int:
    """Its lag, so coarse that tables which keep up do not change places all the time."""
    return int(stream.get("lag_ms") or 0) // 1000


def _statistics(streams: Json) -> Section:
    rows = ([name, *map(each.get, (*_COUNTS, "last_arrival"))] for name, each in sorted(streams.items()))
    headings = ("Name", *map(str.title, _COUNTS), "Last Arrival")
    return table_section("Statistics", headings, rows)._replace(note="in records")


def _performance(figures: Json) -> Section:
    rows = (
        [
            name.replace("_", " ").title(),
            round(value, 2) if isinstance(value, float) else value,
            next((unit for part, unit in _UNITS.items() if part in name), None),
        ]
        for name, value in figures.items()
    )
    return table_section("Performance", ("Name", "Value", "Unit"), rows)


def _seconds(milliseconds: float | None) -> str | None:
    return None if milliseconds is None else f"{milliseconds / 1000:.1f}s"


def _rate(records: float | None) -> str | None:
    return None if records is None else f"{records:,.{1 if 0 < records < 100 else 0}f} records/s"


def _merged(metrics: list[Json], section: str) -> Json:
    return {name: value for each in metrics for name, value in (each.get(section) or {}).items()}
