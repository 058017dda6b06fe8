"""Starts the servers, plays the steps, and leaves nothing behind."""

import tempfile
from pathlib import Path

from rich.console import Console

from scripts.demo.stage import FOLDER, Stage
from scripts.demo.steps import STEPS
from tests.support.pipelines import Pipeline
from tests.support.postgres import PostgresServer
from tests.support.processes import ROOT
from tests.support.servers import RedisServer


def main():
    console = Console(highlight=False)
    with (
        tempfile.TemporaryDirectory() as scratch,
        PostgresServer() as server,
        RedisServer() as rdi_db,
        RedisServer(json=True) as target,
        Pipeline(Path(scratch), rdi_db, target) as pipeline,
    ):
        database = server.create_database("shop")
        pipeline.copy_from(FOLDER / "pipeline")
        pipeline.env |= database.source_env
        stage = Stage(console, database, pipeline)
        for number, step in enumerate(STEPS, 1):
            console.rule(f"[bold]{number}. {step.__doc__}", align="left")
            step(stage)
    console.print(f"The tables and the jobs, to edit and run again: {FOLDER.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
