"""How stale the cache gets while rdi-migrate works, measured from outside and under pgbench writes.

A probe row is committed every 20 ms. Each one's clock starts before its insert is sent and stops when a
poll finds its key, so the figures err high.
"""

import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rich.table import Table

from scripts.harness import bank, mirror
from scripts.harness.pipelines import REDIS_DI, Pipeline
from scripts.harness.postgres import PostgresServer
from scripts.harness.servers import RedisServer
from scripts.harness.service import Service

_RATE = 400
_PROBE_SECONDS = 0.02
_PATIENCE_SECONDS = 60
_MOVES = [
    ("By the guide", ["classic-to-flink", "--verify-for", "0"], "15 s"),
    ("Rollback", ["rollback"], ""),
    ("With --live", ["classic-to-flink", "--verify-for", "0", "--live"], "1 s"),
]


def run(_options, console):
    title = f"rdi-migrate under {_RATE} pgbench transactions a second"
    table = Table("Move", "Slowest probe", "Target", "The tool says", "Probes", "Took", title=title)
    with (
        tempfile.TemporaryDirectory() as scratch,
        PostgresServer() as server,
        RedisServer() as rdi_db,
        RedisServer() as target,
        Service(Path(scratch) / "service", rdi_db) as service,
    ):
        database, pipeline = server.create_database(), Pipeline(Path(scratch), rdi_db, target)
        bank.create(database)
        pipeline.configure(sources={"pg": database.source()})
        service.start().deploy(pipeline)
        mirror.wait_until_caught_up(database, pipeline)
        with bank.load(database, _RATE), ThreadPoolExecutor(1) as background:
            for name, arguments, goal in _MOVES:
                started = time.perf_counter()
                move = background.submit(_migrate, service, pipeline, arguments)
                delays = _probe(database, target, until=move.done)
                stale, took = move.result()["stale_seconds"], time.perf_counter() - started
                table.add_row(
                    name, f"{max(delays):.2f} s", goal, f"{stale} s", f"{len(delays):,}", f"{took:.0f} s"
                )
        mirror.wait_until_caught_up(database, pipeline)
        mirror.assert_target_equals_tables(database, target, bank.TABLES)
        service.process.stop()
    console.print(table)


def _migrate(service, pipeline, arguments):
    program = REDIS_DI.with_name("rdi-migrate")
    done = service.cli(*arguments, "--dir", pipeline.folder, "--yes", "--json", program=program)
    return json.loads(done.stdout)


def _probe(database, target, until):
    """Seconds for each probe that was sent before `until()`."""
    unseen, delays = {}, []
    with database.connect() as connection:
        while (is_sending := not until()) or unseen:
            if is_sending:
                sent = time.perf_counter()
                (row,) = connection.execute("INSERT INTO history DEFAULT VALUES RETURNING id").fetchone()
                unseen[f"history:id:{row}"] = sent
            time.sleep(_PROBE_SECONDS)
            # One table's rows arrive in order, so only the oldest needs asking for.
            while (key := next(iter(unseen), None)) and target.client.exists(key):
                delays.append(time.perf_counter() - unseen.pop(key))
            if key and time.perf_counter() - unseen[key] > _PATIENCE_SECONDS:
                raise SystemExit(f"{key} never reached the target")
    return delays
