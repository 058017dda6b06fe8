"""Makes up for rejected records: has their rows read again, as they are now. No old event is ever written.

A fetch brings only rows that exist, and writes each to its present key. Where that may leave a key behind,
or where the rows are not known, the table gets a pass.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

import msgspec

from rdi.collector.passes.state import TABLE_PREFIX, Choices, TableState
from rdi.collector.tables.checks import TableChecks
from rdi.errors import ConfigurationError, RdiError, Trouble
from rdi.redis.client import Client
from rdi.store.stages import Deployment
from rdi.store.streams import conditions, dlq, known_tables, overview, rejections
from rdi.store.streams.conditions import RESET_TABLE, Command
from rdi.store.streams.keys import Keys
from rdi.store.streams.rejections import Rejections
from rdi.store.streams.requests import Fetch, Recopy, posting
from rdi.store.target.record.verdicts import UNSURE
from rdi.supervisor.left_keys import Change, claim_left_keys, unknown_key
from rdi.supervisor.repairs import pick_tables, send
from rdi.supervisor.table_states import Stored, is_native_table, source_of
from rdi.transform.events.decoder import Decoder, Record
from rdi.transform.plan import Plan
from rdi.transform.values import UNAVAILABLE, RecordError, to_text

_REASON = "its rejected rows are replayed"
_NOT_NATIVE = Trouble(
    "a replay needs a PostgreSQL, MySQL or MariaDB source, and not one that is external or read by Debezium",
    f"correct the cause, then {RESET_TABLE}",
)
_NO_ROW = b'{"op":"r","after":{}}'


@dataclass
class Replay:
    """What was asked for, of one table."""

    records: int = 0  # the rejections that it makes up for
    rows: int = 0  # theirs, distinct, as far as they are known
    pass_reason: str | None = None  # why the whole table is read
    removed: int = 0  # records, from the DLQ
    kept: int = 0
    refusal: Trouble | None = None


@dataclass
class _Needs:
    """What it takes to make up for some records."""

    rows: dict[tuple[str, ...], None] = field(default_factory=dict)  # the values of their keys
    pass_reason: str = ""
    changes: list[Change] = field(default_factory=list)


def pick_queues(client: Client, keys: Keys, wanted: Sequence[str]) -> list[str]:
    """The full names of these queues. With no name, all that have records."""
    queued = dlq.counts(client, keys)
    return pick_tables(wanted, {*queued, *overview.statistics(client, keys)}) if wanted else sorted(queued)


def replay(client: Client, deployment: Deployment, wanted: Sequence[str]) -> dict[str, Replay]:
    """By queue: those named, or else all with records or rejections. No reset may run meanwhile."""
    keys, pipeline = deployment.keys, deployment.pipeline
    names = set(pick_queues(client, keys, wanted))
    if not wanted:
        counted = overview.statistics(client, keys).items()
        names |= {name for name, each in counted if each.rejected > each.rejected_before_reset}
    candidates = sorted(names or pipeline.config.sources)
    if candidates and not any(is_native_table(pipeline, name) for name in candidates):
        refusal = _NOT_NATIVE.naming(deployment.name, candidates[0] if len(names) == 1 else "TABLE")
        raise ConfigurationError(refusal.message, refusal.remedy)
    replayer = _Replayer(client, deployment)
    return {name: replayer.replay(name) for name in sorted(names)}


class _Replayer:
    def __init__(self, client: Client, deployment: Deployment) -> None:
        self._client = client
        self._deployment = deployment
        self._keys = deployment.keys
        self._pipeline = deployment.pipeline
        self._stored = Stored.read(client, self._keys, ())
        self._jobs = TableChecks(self._pipeline)

    def replay(self, name: str) -> Replay:
        """One script posts the requests, settles the rejections and removes their records, but no others."""
        keys, stream = self._keys, self._keys.stream_prefix + name
        rejected, last_id = rejections.with_last_id(self._client, keys, name)
        try:
            state = self._state_of(name)
            known = self._stored.known.get(name) or known_tables.of_stream(self._pipeline, stream)
            plan = self._jobs.plan(known.table)
        except ConfigurationError as error:
            return Replay(kept=rejected.queued, refusal=error.trouble)
        choices = state.choices or Choices(())
        keeps_history, marked = _keeps_history(plan, choices), self._stored.conditions.get(name, {})
        can_write = not all(output.accumulates for output in plan.outputs)
        done, commands = Replay(rejected.records), list[Command]()
        if rejected.records:
            if keeps_history and "gap" not in marked:
                commands.append(conditions.setting(keys, "gap", name, _gap(rejected)))
            if can_write:
                try:
                    needs = self._needs(name, rejected, last_id, state.key, plan)
                    claim_left_keys(self._deployment, plan.table, needs.changes)
                except RdiError as error:
                    return Replay(kept=rejected.queued, refusal=error.trouble)
                commands += self._asking(name, needs, state.key, choices, plan)
                done.rows, done.pass_reason = max(len(needs.rows), rejected.rows), needs.pass_reason or None
            # After the requests, as a script that fails is not undone.
            commands.append(rejections.settling(keys, stream, rejected.ever))
        # Under no_data no pass removes a key, and only the records tell which keys are left over.
        if keeps_history or (choices.is_no_data and (done.pass_reason or "stale" in marked)):
            done.kept = rejected.queued
        elif last_id:
            done.removed = rejected.queued
            commands.append(dlq.removing(keys, name, last_id))
        send(self._client, keys, commands)
        return done

    def _state_of(self, name: str) -> TableState:
        if not is_native_table(self._pipeline, name):
            raise ConfigurationError(_NOT_NATIVE.message, _NOT_NATIVE.remedy)
        source, _, table = name.partition(".")
        if not (stored := self._client.hget(self._keys.of_source(source).state, TABLE_PREFIX + table)):
            remedy = "empty its queue with `redis-di purge-dlq <table> -p <pipeline>`"
            raise ConfigurationError("the table is not captured", remedy)
        return msgspec.json.decode(stored, type=TableState)

    def _needs(
        self, name: str, rejected: Rejections, last_id: str, key: tuple[str, ...], plan: Plan
    ) -> _Needs:
        needs, decoder, found = _Needs(pass_reason=rejected.why_unqueued), Decoder(), 0
        records = dlq.back_from(self._client, self._keys, name, last_id) if last_id else ()
        for fields in islice(records, rejected.records):
            found += 1
            record = _decoded(decoder, fields)
            if values := record and _key_values(record, key):
                needs.rows[values] = None
            why_no_fetch = _why_no_fetch(record, key, plan)
            needs.pass_reason = needs.pass_reason or why_no_fetch
            if not record and fields.get(b"opcode") == b"d" and not plan.is_archive:
                record = _delete_by_key(decoder, fields, key, plan)
            if record and record.before:
                needs.changes.append(Change(record, leaves=bool(why_no_fetch)))
        if found < rejected.records:  # the queue has dropped some since it was counted
            needs.pass_reason = needs.pass_reason or "the dead-letter queue has overflowed"
        if UNSURE.message in self._stored.conditions.get(name, {}).get("stale", ""):
            needs.pass_reason = needs.pass_reason or "the last pass could not work out a row's key"
        return needs

    def _asking(
        self, name: str, needs: _Needs, key: tuple[str, ...], choices: Choices, plan: Plan
    ) -> Iterable[Command]:
        keys, placements = self._keys, [output.placement for output in plan.outputs]
        if needs.pass_reason and choices.is_no_data:
            message = f"{needs.pass_reason}, and under snapshot.mode: no_data a replay copies no table"
            yield conditions.setting(keys, "stale", name, Trouble(message, RESET_TABLE))
        elif needs.pass_reason:
            recopy = Recopy("repair", f"{_REASON}: {needs.pass_reason}", (name,), is_urgent=True)
            yield posting(keys, source_of(name), recopy)
        # A repair creates no key that expires, and reads no row that its snapshot_sql leaves out.
        has_blind_spots = choices.query_digest or any(each.expires for each in placements)
        if needs.rows and (has_blind_spots or choices.is_no_data or not needs.pass_reason):
            is_parent = any(each.children for each in placements)
            yield posting(keys, source_of(name), Fetch(name, key, tuple(needs.rows), is_parent, _REASON))


def _keeps_history(plan: Plan, choices: Choices) -> bool:
    """Whether an event may hold what the source cannot give again."""
    has_history = any(output.accumulates or output.placement.is_archive for output in plan.outputs)
    return has_history or plan.drops_reads or not {"d", "t"}.isdisjoint(choices.skipped_operations)


def _gap(rejected: Rejections) -> Trouble:
    events = f"{rejected.records:,} rejected event{'s' * (rejected.records != 1)}"
    listing = "`redis-di list-dlq-records <table> -p <pipeline>` shows what its queue keeps; "
    return Trouble(
        f"its stream or archive has missed {events}, which cannot be replayed",
        f"{listing * bool(rejected.queued)}once that is dealt with, "
        "run `redis-di acknowledge <pipeline> --table <table>`",
    )


def _decoded(decoder: Decoder, fields: dict[bytes, bytes]) -> Record | None:
    """None if the record's values cannot be relied on."""
    if fields.get(b"step") == b"decode":
        return None
    try:
        return decoder.decode(0, fields.get(b"key", b""), fields.get(b"value", b""))
    except (RecordError, msgspec.DecodeError, ValueError, RecursionError):
        return None


def _delete_by_key(decoder: Decoder, fields: dict[bytes, bytes], key: tuple[str, ...], plan: Plan) -> Record:
    """Stands in for a delete whose old row cannot be read. Raises an RdiError if the job needs that row."""
    named, placing = _decoded(decoder, {b"key": fields[b"key"], b"value": _NO_ROW}), plan.destination_columns
    is_placed_by_key = placing is not None and {*map(str.casefold, placing)} <= {*map(str.casefold, key)}
    if not (named and named.key and _key_values(named, key) and is_placed_by_key):
        raise unknown_key("its old row cannot be read")
    return Record(0, "d", named.origin, named.key, dict(named.key), None, key_only=True)


def _key_values(record: Record, key: tuple[str, ...]) -> tuple[str, ...] | None:
    values = [(record.key or {}).get(column) for column in key]
    is_known = values and not any(each is None or each is UNAVAILABLE for each in values)
    return tuple(map(to_text, values)) if is_known else None


def _why_no_fetch(record: Record | None, key: tuple[str, ...], plan: Plan) -> str:
    if not record:
        return "a rejected record cannot be read"
    if record.op in ("d", "t"):
        return f"a {'delete' if record.op == 'd' else 'TRUNCATE'} was rejected"
    if not _key_values(record, key):
        return "a rejected record has no key" if key else "the table has no key"
    before, after = record.before or {}, record.after or {}
    changed = {column.casefold() for column, value in before.items() if value != after.get(column)}
    placing = changed if plan.destination_columns is None else {*plan.destination_columns, *key}
    if not changed.isdisjoint(map(str.casefold, placing)):
        return "a rejected update moved its row to another key, member or parent"
    return ""
