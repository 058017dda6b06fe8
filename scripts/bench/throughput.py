"""Records a second from a full stream into hashes: OpenRDI beside DataYoga."""

import statistics
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rich.table import Table

from scripts.bench import checks, contenders, usage, workload
from scripts.bench.scenarios import BATCH_SIZE, SCENARIOS
from tests.support.servers import RedisServer

_SAVED_EVENTS = "bench:events"


class Result(NamedTuple):
    records_a_second: float
    cpu_microseconds: float
    start_seconds: float


def run(options, console):
    console.print(f"DataYoga: {' '.join(contenders.DATAYOGA_PACKAGES)}", markup=False)
    contenders.datayoga_python()
    table = Table("Scenario", "Processor", caption="All left the same, complete target.")
    for heading in ("Records/s", "Ratio", "CPU µs a record", "Start-up s"):
        table.add_column(heading, justify="right")
    with RedisServer() as rdi_db, RedisServer() as target:
        size = workload.load(rdi_db, _SAVED_EVENTS, options.events, options.opcode)
        table.title = f"{options.events:,} events of {size:,.0f} bytes, median of {options.repeats}"
        for scenario in map(SCENARIOS.get, options.scenarios):
            medians = _compare(scenario, rdi_db, target, options, console)
            for name, (rate, cpu, start) in medians.items():
                ratio = rate / medians["DataYoga"].records_a_second
                table.add_row(
                    scenario.title, name, f"{rate:,.0f}", f"{ratio:.2f}x", f"{cpu:.1f}", f"{start:.2f}"
                )
            table.add_section()
    console.print(table)


def _compare(scenario, rdi_db, target, options, console):
    """The contenders take turns, so that a slow spell of the machine hits both."""
    ours = {name: partial(contenders.start_openrdi, processor=name) for name in options.processors}
    starters = {"DataYoga": contenders.start_datayoga} | ours
    results = {name: [] for name in starters}
    contents = {}
    for _ in range(options.repeats):
        for name, start in starters.items():
            _reset(rdi_db, target)
            result = _measure(start, scenario, rdi_db, target, options.events)
            console.print(f"{scenario.title}, {name}: {result.records_a_second:,.0f} records/s", style="dim")
            results[name].append(result)
            checks.require_complete(target, scenario.expected_keys(options.events))
            if name not in contents:  # reading every value takes longer than a run
                contents[name] = checks.fingerprints(target)
    for name in ours:
        checks.require_same(contents[name], contents["DataYoga"])
    return {name: Result(*map(statistics.median, zip(*runs, strict=True))) for name, runs in results.items()}


def _reset(rdi_db, target):
    target.reset()
    for key in set(rdi_db.client.keys()) - {_SAVED_EVENTS}:
        rdi_db.client.delete(key)
    rdi_db.client.copy(_SAVED_EVENTS, workload.STREAM)


def _measure(start, scenario, rdi_db, target, events):
    """The clock runs from the first write to the empty stream."""
    with tempfile.TemporaryDirectory() as scratch:
        launched = time.perf_counter()
        with start(scenario, rdi_db, target, Path(scratch)) as process:
            process.wait_until(lambda: target.client.exists(f"{workload.KEY_PREFIX}1"), "the first write")
            first_write, cpu_before = time.perf_counter(), usage.cpu_seconds(process.pid)
            process.wait_until(lambda: rdi_db.client.xlen(workload.STREAM) == 0, "an empty stream", 1800)
            seconds, cpu = time.perf_counter() - first_write, usage.cpu_seconds(process.pid) - cpu_before
            process.stop()
    timed = events - BATCH_SIZE  # the first batch was read and transformed before the clock started
    return Result(timed / seconds, cpu / timed * 1e6, first_write - launched)
