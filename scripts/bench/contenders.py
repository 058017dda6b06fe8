"""Starts each processor on a scenario. It runs until it is stopped."""

import functools
import json
import subprocess
import venv
from pathlib import Path

from scripts.bench.scenarios import BATCH_SIZE, KEY
from scripts.bench.workload import STREAM, TABLE
from tests.support.pipelines import Pipeline, connection_to
from tests.support.processes import ROOT, Process

DATAYOGA_PACKAGES = ["datayoga-core==1.137.0", "redis[hiredis]"]


def start_openrdi(scenario, rdi_db, target, scratch):
    pipeline = Pipeline(scratch, rdi_db, target)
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


@functools.cache
def datayoga_python():
    """In an environment of its own, because it pins old versions of libraries that we use."""
    folder = ROOT / ".venv-datayoga"
    stamp, wanted = folder / "installed", " ".join(DATAYOGA_PACKAGES)
    if not stamp.exists() or stamp.read_text() != wanted:
        venv.create(folder, clear=True, symlinks=True, with_pip=True)
        pip = [folder / "bin" / "pip", "install", "-q", "--disable-pip-version-check"]
        subprocess.run([*pip, *DATAYOGA_PACKAGES], check=True)
        stamp.write_text(wanted)
    return folder / "bin" / "python"
