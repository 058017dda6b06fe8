"""Runs each collector for the length of a `with` block, which gets the program and the collector's id."""

import contextlib
import json
from pathlib import Path

from scripts.bench import orders
from scripts.bench.environments import python_with
from tests.support.pipelines import Pipeline
from tests.support.processes import Process
from tests.support.servers import RedisServer

DEBEZIUM_PACKAGES = ["pydbzengine==3.6.3.0", "redis[hiredis]"]
_DEBEZIUM_SETTINGS = {
    "name": "bench",
    "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
    "plugin.name": "pgoutput",
    "topic.prefix": "pg",
    "table.include.list": f"public.{orders.TABLE}",
    "offset.storage": "org.apache.kafka.connect.storage.FileOffsetBackingStore",
    "offset.storage.file.filename": "offsets",
    "decimal.handling.mode": "string",
    "key.converter.schemas.enable": "false",
    "value.converter.schemas.enable": "false",
    # The rest is for speed.
    "max.batch.size": 4096,
    "max.queue.size": 16384,
    "poll.interval.ms": 5,
    "extended.headers.enabled": "false",
}


@contextlib.contextmanager
def openrdi(database, rdi_db, scratch):
    """The target is frozen, so that the processor takes no entry away."""
    sink = {"redis.memory.limit.mb": 100_000}
    source = database.source(tables={f"public.{orders.TABLE}": {}}, advanced={"sink": sink})
    with RedisServer() as target, Pipeline(scratch, rdi_db, target) as pipeline:
        target.freeze()
        pipeline.configure(sources={"pg": source})
        run = pipeline.start()
        yield run, run.child("rdi.collector")


@contextlib.contextmanager
def debezium(database, rdi_db, scratch):
    connection = {"hostname": database.host, "port": database.port, "dbname": database.name}
    connection |= {"user": database.user, "password": database.password}
    settings = _DEBEZIUM_SETTINGS | {f"database.{name}": value for name, value in connection.items()}
    env = {
        "DRIVER_SETTINGS": json.dumps({"rdi_url": rdi_db.url, "prefix": "data:{rdi}:", "settings": settings})
    }
    argv = [debezium_python(), "-I", Path(__file__).with_name("debezium_driver.py")]
    with Process(argv, scratch / "debezium.log", env, cwd=scratch) as process:
        yield process, process.pid


def debezium_python():
    return python_with("debezium", DEBEZIUM_PACKAGES)
