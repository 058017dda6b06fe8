"""Runs the chosen suites. A suite is a function of the options and a console."""

import argparse
import os
import platform
import subprocess
from functools import partial
from pathlib import Path

from rich.console import Console

from scripts.bench import (
    administration,
    collection,
    convergence,
    distance,
    end_to_end,
    idle,
    latency,
    memory,
    migration,
    proof,
    sources,
    throughput,
)
from scripts.bench.scenarios import BATCH_SIZE, SCENARIOS
from scripts.harness.postgres import program

PROCESSORS = ["classic", "flink"]
RIVALS = ["datayoga", "packed"]
SUITES = {
    "throughput": throughput.run,
    "memory": memory.run,
    "collector": partial(collection.run, sources.Postgres),
    "mariadb": partial(collection.run, sources.MariaDb),
    "pipeline": end_to_end.run,
    "latency": latency.run,
    "convergence": convergence.run,
    "proof": proof.run,
    "distance": distance.run,
    "administration": administration.run,
    "idle": idle.run,
    "migration": migration.run,
}


def at_least(minimum):
    def count(text):
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}")
        return int(text)

    return count


def parse_options():
    parser = argparse.ArgumentParser("make bench", formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add, size = parser.add_argument, at_least(2 * BATCH_SIZE)
    add("--suites", nargs="+", choices=SUITES, default=list(SUITES), help="what to measure")
    add("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS), help="throughput's jobs")
    add("--processors", nargs="+", choices=PROCESSORS, default=PROCESSORS, help="for throughput and latency")
    add("--rivals", nargs="*", choices=RIVALS, default=RIVALS, help="what throughput compares with, if any")
    add("--events", type=size, default=20_000, help="events in each throughput run")
    add("--repeats", type=at_least(1), default=3, help="throughput and collector runs of each contender")
    add("--chart", type=Path, help="where throughput writes its chart, as SVG")
    add("--backlog", type=size, default=1_000_000, help="events in the longer of memory's two runs")
    add("--rows", type=size, default=200_000, help="rows in the collector's snapshot, and in its stream")
    add("--pipeline-rows", type=size, default=100_000, help="the same for the pipeline as a whole")
    add("--reset-rows", type=size, default=2_000_000, help="rows in the table that convergence resets")
    add("--verify-rows", type=size, default=1_000_000, help="rows in the larger table that proof verifies")
    add("--probe-seconds", type=at_least(1), default=8, help="length of latency's idle and half-load runs")
    add("--tables", type=at_least(2), default=500, help="tables and jobs in the administration run")
    add("--seconds", type=at_least(1), default=30, help="length of the idle run")
    add("--pipelines", type=at_least(1), default=10, help="pipelines in the idle run")
    return parser.parse_args()


def describe_machine():
    redis_version = subprocess.check_output(["redis-server", "--version"], text=True).split()[2]
    postgres_version = subprocess.check_output([program("postgres"), "--version"], text=True).split()[2]
    return (
        f"{len(os.sched_getaffinity(0))} {platform.machine()} cores, "
        f"Python {platform.python_version()}, Redis {redis_version.removeprefix('v=')}, "
        f"PostgreSQL {postgres_version}"
    )


if __name__ == "__main__":
    options, console = parse_options(), Console(highlight=False)
    console.print(describe_machine())
    for suite in options.suites:
        SUITES[suite](options, console)
