"""Peak memory of all of OpenRDI's processes while they work off a long backlog."""

import tempfile
import time
from pathlib import Path

from scripts.bench import checks, contenders, usage, workload
from scripts.bench.scenarios import SCENARIOS
from tests.support.servers import RedisServer


def run(options, console):
    scenario = SCENARIOS["sql"]  # it loads the most code
    samples = []

    def sample_until_empty():
        time.sleep(0.2)
        samples.append(usage.peak_rss_bytes(process.pid))
        return rdi_db.client.xlen(workload.STREAM) == 0

    with RedisServer() as rdi_db, RedisServer() as target, tempfile.TemporaryDirectory() as scratch:
        workload.load(rdi_db, workload.STREAM, options.backlog, options.opcode)
        with contenders.start_openrdi(scenario, rdi_db, target, Path(scratch)) as process:
            process.wait_until(sample_until_empty, "an empty stream", 1800)
            process.stop()
        checks.require_complete(target, scenario.expected_keys(options.backlog))
    peak = max(samples, key=sum)
    each = " + ".join(f"{size / 1e6:.0f}" for size in peak)
    console.print(
        f"Peak RSS with a backlog of {options.backlog:,} ({scenario.title}): "
        f"[bold]{sum(peak) / 1e6:.0f} MB[/] (by process: {each})"
    )
