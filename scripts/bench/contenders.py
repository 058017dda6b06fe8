"""Starts each processor on a scenario. It runs until it is stopped."""

import json
from pathlib import Path

from scripts.bench.environments import python_with
from scripts.bench.scenarios import BATCH_SIZE, KEY
from scripts.bench.workload import STREAM, TABLE
from tests.support.pipelines import Pipeline, connection_to
from tests.support.processes import Process

DATAYOGA_PACKAGES = ["datayoga-core==1.137.0", "redis[hiredis]"]


def start_openrdi(scenario, rdi_db, target, scratch, processor="classic"):
    pipeline = Pipeline(scratch, rdi_db, target, processor)
    output = [{"uses": "redis.write", "with": {"key": KEY}}]
    if scenario.transform:
        pipeline.configure({"source": {"table": TABLE}, "transform": scenario.transform, "output": output})
    return pipeline.start()


def start_datayoga(scenario, rdi_db, target, scratch):
    write = {"uses": "redis.write", "with": {"connection": "target", "key": KEY}}
    settings = {
        "rdi_url": rdi_db.url,
        "stream": STREAM,
        "batch_size": BATCH_SIZE,
        "target": connection_to(target)["connection"],
        "steps": [*scenario.transform, write],
    }
    driver = Path(__file__).with_name("datayoga_driver.py")
    return Process([datayoga_python(), "-I", driver, json.dumps(settings)], scratch / "datayoga.log")


def datayoga_python():
    return python_with("datayoga", DATAYOGA_PACKAGES)
