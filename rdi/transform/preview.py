"""Shows what a job would write for sample rows. Nothing is sent."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from rdi.pipeline.config import Config
from rdi.pipeline.jobs import Job
from rdi.pipeline.model import Pipeline
from rdi.pipeline.selectors import JobSource, literals
from rdi.transform.batch import FILTERED, IGNORED, Batch, Fault, Prepared, Writes
from rdi.transform.blocks.lookup import Ask
from rdi.transform.claims import Placement
from rdi.transform.engine import Engine
from rdi.transform.events import decoder
from rdi.transform.events.batches import BatchDecoder
from rdi.transform.expected import PERSISTS, Expectation, Expected
from rdi.transform.outputs.data_types import json_path_of
from rdi.transform.paths import wrap
from rdi.transform.plan import Plan
from rdi.transform.values import RecordError, Row, to_json, without_unsent

_STREAM = "preview"
_ADDITIONS = {"hash": "HSET", "stream": "XADD"}


class Write(msgspec.Struct):
    connection: str
    command: str
    key: str
    value: Any


class Preview(msgspec.Struct):
    """What becomes of one sample. With neither a row nor a fault, it was filtered out."""

    row: Row | None = None
    writes: list[Write] = []
    fault: Fault | None = None
    expected: list[Expectation] = []


async def preview(
    config: Config, job: Job, samples: Sequence[Row], key_columns: Sequence[str], ask: Ask
) -> list[Preview]:
    """Previews a job on samples: inserted rows or, for a job on full rows, events with `before` or `after`.

    Without `key_columns`, a row's first column is taken for its primary key.
    """
    source = job.source
    origin = decoder.Origin(
        name=_first(source.server_name), db=_first(source.db), schema=_first(source.schema_),
        table=_first(source.table) or "table",
    )  # fmt: skip
    for_any_table = job.model_copy(update={"source": JobSource(table=["*"], row_format=source.row_format)})
    plan = _plan(Pipeline(config=config, jobs=[for_any_table]), origin, ask)
    is_full = source.row_format == "full"
    return [await _run(plan, *sample_entry(sample, is_full, origin, key_columns)) for sample in samples]


async def preview_entry(
    pipeline: Pipeline, origin: decoder.Origin, key: bytes, value: bytes, ask: Ask
) -> Preview:
    """Previews one stream entry, with the job that the pipeline would choose for the table, if any."""
    return await _run(_plan(pipeline, origin, ask), key, value)


def _plan(pipeline: Pipeline, origin: decoder.Origin, ask: Ask) -> Plan:
    return Engine(pipeline, {}, ask).plan(origin, _STREAM)


def _first(selector: list[str] | None) -> str | None:
    return next((name for name in literals(selector or []) if name != "*"), None)


def sample_entry(
    sample: Row, is_full: bool, origin: decoder.Origin, columns: Sequence[str]
) -> tuple[bytes, bytes]:
    event = sample if is_full and sample.keys() & {"before", "after"} else {"after": sample}
    before, after = event.get("before"), event.get("after")
    row = next((each for each in (after, before) if isinstance(each, dict)), {})
    key = event.get("key") or {column: row.get(column) for column in columns or list(row)[:1]}
    op = event.get("opcode") or ("d" if after is None else "u" if before else "c")
    value = {"op": op, "before": before, "after": after, "source": origin}
    return msgspec.json.encode(key), msgspec.json.encode(value)


async def _run(plan: Plan, key: bytes, value: bytes) -> Preview:
    prepared = Prepared(Batch(_STREAM, "", "", [key], [value]), [IGNORED], is_preview=True)
    fresh = BatchDecoder(prepared.batch, {}).fresh
    try:
        record = decoder.decode(0, key, value)
        if record is None or record.op == "t":
            raise RecordError("the opcode must be r, c, u or d")
        await plan.apply([record], prepared, fresh)
        if prepared.faults or prepared.outcomes == [FILTERED]:
            return Preview(fault=prepared.faults.get(0))
        expected = [
            each.expectation for each in prepared.actions if isinstance(each, Writes) and each.expectation
        ]
        writes = [write for each in expected for write in _writes(each, record.op)]
        return Preview(msgspec.json.decode(to_json(without_unsent(record.row))), writes, expected=expected)
    except Exception as error:  # as in the engine, a row can make a job raise anything
        return Preview(fault=Fault(plan.job, "transform", str(error)))


def _writes(expectation: Expectation, op: str) -> Iterator[Write]:
    """Spells each change as the plain command with the same effect, without our bookkeeping."""
    for each in expectation.rows:
        placement = expectation.placement
        steps = [_removal(placement, each)] if each.is_removed else _storing(placement, each, op)
        if each.ttl is not None:
            steps.append(("PERSIST", None) if each.ttl == PERSISTS else ("EXPIRE", each.ttl))
        yield from (Write(expectation.connection, command, each.key, value) for command, value in steps)


def _removal(placement: Placement, removed: Expected) -> tuple[str, Any]:
    if placement.kind == "child":
        return "JSON.DEL", json_path_of((*placement.path, removed.member))
    if placement.kind == "member":
        return "SREM" if placement.redis_type == "set" else "ZREM", removed.member
    return "DEL", None


def _storing(placement: Placement, stored: Expected, op: str) -> list[tuple[str, Any]]:
    match stored.value:
        case dict(fields):
            texts = {name: text.decode() for name, text in fields.items() if text is not None}
            nulls = [name for name in fields if name not in texts and placement.redis_type == "hash"]
            steps = [(_ADDITIONS[placement.redis_type], texts), ("HDEL", nulls)]
            return [step for step in (steps if op == "u" else reversed(steps)) if step[1]]
        case bytes(text) if placement.redis_type == "string":
            return [("SET", text.decode())]
        case bytes(text):
            path = (*placement.path, stored.member) if placement.kind == "child" else ()
            return [("JSON.MERGE" if placement.merges else "JSON.SET", wrap(path, msgspec.json.decode(text)))]
        case float(score):
            return [("ZADD", {stored.member: repr(score)})]
    return [("SADD", stored.member)]
