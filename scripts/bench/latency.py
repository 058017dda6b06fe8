"""From a commit in PostgreSQL to its key in the target, through all of `redis-di run`.

pgbench makes most of the changes. The rest are timed: inserts on a fixed schedule, which a slow one
does not delay, each seen by a keyspace notification, so that nothing polls.
"""

import contextlib
import statistics
import tempfile
import time
from pathlib import Path

from scripts.bench import orders
from tests.support import mirror
from tests.support.pgbench import Pgbench
from tests.support.pipelines import Pipeline
from tests.support.postgres import PostgresServer
from tests.support.servers import RedisServer

PROBES_A_SECOND = 100
_ROWS = 10_000
_WARM_UP_SECONDS = 1
_UPDATE = f"\\set id random(1, {_ROWS})\nUPDATE orders SET customer_id = customer_id + 1 WHERE id = :id"
# Each update adds one to this, and so does each probe.
_CHANGES = "SELECT sum(customer_id) FILTER (WHERE id > 0) + count(*) FROM orders"
# Probes have negative ids.
_PROBE_CHANNEL = f"__keyspace@0__:{orders.TABLE}:id:-"


def run(options, console):
    for processor in options.processors:
        for rate in (PROBES_A_SECOND, options.rate):  # the probes alone leave it idle in between
            _measure(processor, rate, options, console)


def _measure(processor, rate, options, console):
    with (
        tempfile.TemporaryDirectory() as scratch,
        PostgresServer() as server,
        RedisServer() as rdi_db,
        RedisServer("--notify-keyspace-events", "Kh") as target,
        Pipeline(Path(scratch), rdi_db, target, processor) as pipeline,
    ):
        database = server.create_database()
        orders.create(database, _ROWS)
        pipeline.configure(sources={"pg": database.source(schemas=["public"])})
        pipeline.start()
        mirror.wait_until_caught_up(database, pipeline)
        load = rate - PROBES_A_SECOND
        with Pgbench(database, {_UPDATE: 1}, load) if load else contextlib.nullcontext():
            time.sleep(_WARM_UP_SECONDS)
            [(before,)], started = database.sql(_CHANGES), time.perf_counter()
            delays = _probe(database, target, options.seconds * PROBES_A_SECOND)
            [(after,)], seconds = database.sql(_CHANGES), time.perf_counter() - started
    percentiles = statistics.quantiles(delays, n=100, method="inclusive")
    console.print(
        f"{processor}: commit to visible at {(after - before) / seconds:,.0f} changes/s, "
        f"{len(delays):,} timed: "
        f"[bold]p50 {percentiles[49]:.1f} ms, p99 {percentiles[98]:.1f} ms[/], worst {max(delays):.1f} ms"
    )


def _probe(database, target, count):
    """Milliseconds for each probe. The clock starts before the insert is sent, so it errs high."""
    sent, delays = [], {}
    with database.connect() as connection, target.client.pubsub() as notifications:
        notifications.psubscribe(f"{_PROBE_CHANNEL}*")
        notifications.get_message(timeout=10)
        started = time.perf_counter()
        while len(delays) < count:
            is_sending = len(sent) < count
            wait = started + len(sent) / PROBES_A_SECOND - time.perf_counter() if is_sending else 60
            if message := notifications.get_message(timeout=max(wait, 0)):
                number = int(message["channel"].removeprefix(_PROBE_CHANNEL))
                delays.setdefault(number, (time.perf_counter() - sent[number - 1]) * 1000)
            elif is_sending:
                sent.append(time.perf_counter())
                connection.execute("INSERT INTO orders SELECT * FROM make_order(%s::bigint)", [-len(sent)])
            else:
                raise SystemExit(f"{count - len(delays):,} probes never reached the target")
    return list(delays.values())
