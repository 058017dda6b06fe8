"""Runs the pipeline beside this file on the captured events, and shows what arrived."""

import json
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tests.support import events
from tests.support.pipelines import Pipeline
from tests.support.processes import ROOT
from tests.support.servers import RedisServer

PIPELINE = Path(__file__).with_name("pipeline")
CAPTURE = "postgres-noschemas"
OPERATIONS = {"r": "Snapshot", "c": "Inserts", "u": "Updates", "d": "Deletes", "t": "Truncates"}
LONGEST_VALUE = 30


def new_table(*headings):
    return Table(*headings, box=box.SIMPLE_HEAD)


def events_table():
    counts = defaultdict(Counter)
    for _, fields in events.read_capture(CAPTURE):
        if fields["value"] != events.NULL:
            event = json.loads(fields["value"])
            counts[event["source"]["table"]][event["op"]] += 1
    table = new_table("Table", *OPERATIONS.values())
    for name, count in counts.items():
        table.add_row(name, *(str(count[op] or "") for op in OPERATIONS))
    return table


def shortened(value):
    text = str(value)
    return text if len(text) <= LONGEST_VALUE else f"{text[:6]}…({len(text):,} characters)"


def value_text(value):
    if not isinstance(value, dict):
        return Text(str(value))
    return Text(" ").join(Text.assemble((f"{name}=", "dim"), shortened(item)) for name, item in value.items())


def target_table(pipeline):
    client = pipeline.target.client
    table = new_table("Key", "Type", "TTL", "Value")
    for key, value in pipeline.dump().items():
        ttl = client.ttl(key)
        table.add_row(Text(key, "cyan"), client.type(key), f"{ttl} s" if ttl > 0 else "", value_text(value))
    table.columns[0].no_wrap = True
    return table


def rejected_table(pipeline):
    table = new_table("Table", "Events", "Reason")
    reasons = Counter((entry["table"], entry["reason_rejected"]) for entry in pipeline.rejected())
    for (name, reason), count in reasons.items():
        table.add_row(name, str(count), Text(reason, "yellow"))
    return table


def show(console, heading, table):
    console.rule(f"[bold]{heading}", align="left")
    console.print(table)


def main():
    console = Console(highlight=False)
    with (
        tempfile.TemporaryDirectory() as scratch,
        RedisServer() as rdi_db,
        RedisServer() as target,
        Pipeline(Path(scratch), rdi_db, target) as pipeline,
    ):
        pipeline.copy_from(PIPELINE)
        events.send_capture(rdi_db.client, CAPTURE)
        show(console, "1. Changes that Debezium captured from PostgreSQL", events_table())
        with console.status("redis-di run"):
            pipeline.drain()
        show(console, "2. What redis-di run left in Redis", target_table(pipeline))
        show(console, "3. What it set aside in the dead-letter queue", rejected_table(pipeline))
    console.print(f"The SQL behind the changes: {events.CAPTURES.relative_to(ROOT)}/postgres.sql")
    console.print(f"The jobs, to edit and run again: {PIPELINE.relative_to(ROOT)}/jobs")


if __name__ == "__main__":
    main()
