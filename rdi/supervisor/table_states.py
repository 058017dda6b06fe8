"""Each table's state: in step, being copied, or out of date. A table is named source.schema.table."""

import contextlib
import math
import shlex
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import msgspec

from rdi.collector.passes.forecast import forecast_unsurveyed
from rdi.collector.passes.nests import job_of
from rdi.collector.passes.state import TABLE_PREFIX
from rdi.collector.registry import is_native
from rdi.errors import ConfigurationError, Trouble
from rdi.pipeline.model import Pipeline
from rdi.redis.client import Client
from rdi.store.meter import arrival_ms, now_ms
from rdi.store.repairs import changed_jobs
from rdi.store.repairs.asking import SOURCES_ROWS
from rdi.store.streams import known_tables, rejections
from rdi.store.streams.conditions import ANY_EXTERNAL, PASS, RESET_TABLE, SWEPT, Progress
from rdi.store.streams.keys import Keys
from rdi.store.streams.overview import Statistics
from rdi.store.streams.rejections import Rejections
from rdi.store.streams.requests import FIELD, Fetch, Loss, Recopy, Request, decode_request
from rdi.supervisor.status import View

State = Literal["in_step", "copying", "out_of_date"]

_MAX_REQUESTS = 5000
_FETCHING = "some rows are read again"
_LATE_FETCH_MS = 5000  # until then a fetch is a change on its way, or a busy table's state would flap
_SEND_AGAIN = (
    "have the source send all of the table's rows again, "
    "then run `redis-di acknowledge <pipeline> --snapshot-sent --table <table>`"
)


class Copy(msgspec.Struct, frozen=True, omit_defaults=True):
    """A pass or a fetch that is yet to end."""

    reason: str
    phase: Literal["waiting", "reading", "removing"]
    rows: int | None = None
    expected_rows: int | None = None
    seconds_left: int | None = None
    waits_for: str | None = None


@dataclass
class TableState:
    copy: Copy | None = None
    problems: list[Trouble] = field(default_factory=list)
    is_stuck: bool = False  # a copy is due, and cannot end until the user acts
    is_fetching: bool = False
    rejections: Rejections | None = None  # that nothing has made up for

    @property
    def state(self) -> State:
        return "out_of_date" if self.problems else "copying" if self.copy else "in_step"


class _Obstacle(NamedTuple):
    """Why a source's tables cannot be copied."""

    trouble: Trouble
    may_pass: bool = False  # with no word from the user
    has_failed: bool = False  # it has ended with an error of its own, as for a lost slot


@dataclass(frozen=True)
class Stored:
    """What the RDI database holds about the tables."""

    known: Mapping[str, known_tables.KnownTable]
    conditions: Mapping[str, Mapping[str, str]]  # by table, then by kind
    captured: Mapping[str, list[str]]  # by source
    requests: Mapping[str, Mapping[str, Request]]  # by source, then by entry id
    losses: Mapping[str, str]  # on which the processor has yet to act

    @classmethod
    def read(cls, client: Client, keys: Keys, collected: Collection[str]) -> "Stored":
        # A loss or a changed job turns into a request, and that into a pass. In this order none is missed.
        known, asked = known_tables.read(client, keys), client.pipeline().hgetall(keys.losses)
        for own in map(keys.of_source, collected):
            asked.execute_command("XRANGE", own.requests, "-", "+", "COUNT", _MAX_REQUESTS)
            asked.execute_command("HKEYS", own.state)
        losses, *replies, stored = asked.hgetall(keys.conditions).execute()
        conditions: dict[str, dict[str, str]] = defaultdict(dict)
        for name, value in stored.items():
            kind, _, table = name.partition(":")
            conditions[table][kind] = value
        captured, requests = {}, {}
        for source, entries, fields in zip(collected, replies[::2], replies[1::2], strict=True):
            requests[source] = _decoded(entries)
            own_tables = (each.removeprefix(TABLE_PREFIX) for each in fields if each.startswith(TABLE_PREFIX))
            captured[source] = [f"{source}.{table}" for table in own_tables]
        return cls(known, dict(conditions), captured, requests, losses)

    def names(self) -> set[str]:
        """Where a collector lists its tables, another counts only while there is news of it."""
        names = {name for own in self.captured.values() for name in own}
        for name in {*self.known, *self.conditions} - names:
            has_news = self.conditions.get(name, {}).keys() - {PASS, SWEPT} or self.open_pass(name)
            if has_news or not self.captured.get(source_of(name)):
                names.add(name)
        return names

    def open_pass(self, table: str) -> Progress | None:
        conditions = self.conditions.get(table, {})
        progress = msgspec.json.decode(conditions[PASS], type=Progress) if PASS in conditions else None
        return progress if progress and progress.pass_id != conditions.get(SWEPT) else None


def source_of(table: str) -> str:
    return table.partition(".")[0]


def _decoded(entries: list[tuple[str, dict[str, str]]]) -> dict[str, Request]:
    requests = {}
    for entry, fields in entries:
        with contextlib.suppress(msgspec.DecodeError):  # the collector passes over it too
            requests[entry] = decode_request(fields.get(FIELD, ""))
    return requests


def read(client: Client, view: View, statistics: Mapping[str, Statistics]) -> dict[str, TableState]:
    """By name, sorted. The number of round trips does not grow with the tables."""
    # Before the requests, into which a replay turns them.
    unsettled = [name for name, each in statistics.items() if each.rejected > each.rejected_before_reset]
    rejected = rejections.read(client, view.keys, unsettled)
    stored = Stored.read(client, view.keys, view.pipeline.config.collected if view.pipeline else ())
    table_of = {each.stream: name for name, each in stored.known.items()}
    rejecting = {
        table_of.get(view.keys.stream_prefix + stream, stream): stream
        for stream, each in rejected.items()
        if each.records
    }
    names = stored.names() | {name for name in rejecting if not stored.captured.get(source_of(name))}
    lost, changed = _lost(view, stored, names, table_of), _changed(client, view, stored)
    due = lost | (changed if view.options.recopies else {}) | _requested(stored)
    names |= lost.keys()
    fetched_since, watched = _fetched_since(stored), _watched(stored)
    obstacles = {source: _obstacle(view, source) for source in set(map(source_of, names))}
    states = {}
    for name in sorted(names):
        conditions, obstacle = stored.conditions.get(name, {}), obstacles[source_of(name)]
        copy = None
        if reason := due.get(name) or due.get(source_of(name)):
            copy = Copy(reason, "waiting")
        elif progress := stored.open_pass(name):
            copy = _copy_of(progress)
        is_pass = copy is not None
        if not is_pass and name in fetched_since:
            is_shown = name in watched or obstacle or now_ms() > fetched_since[name] + _LATE_FETCH_MS
            copy = Copy(watched.get(name, _FETCHING), "waiting") if is_shown else None
        table = states[name] = _state_of(copy, conditions, obstacle, view.active)
        if table.copy and not is_pass:
            table.problems += _troubles(conditions, "stale")  # which a pass ends, and a fetch does not
        table.is_fetching = name in fetched_since and not table.is_stuck
        if name in changed and not view.options.recopies and "stale" not in conditions:
            table.problems.append(Trouble(f"{changed[name]}, in a deploy with --recopy=false", RESET_TABLE))
        table.problems += _troubles(conditions, "gap") + ([] if is_pass else _troubles(conditions, "differs"))
        if stream := rejecting.get(name):
            can_replay = bool(view.pipeline and _can_replay(view.pipeline, name, stored))
            table.rejections = rejected[stream]
            table.problems.append(_rejections(stream, rejected[stream], can_replay))
        table.problems = [each.naming(view.name, name) for each in table.problems]
    return states


def _lost(view: View, stored: Stored, names: Collection[str], table_of: Mapping[str, str]) -> dict[str, str]:
    """By table, the loss for which the processor has yet to ask for a copy."""
    lost = {
        table_of.get(stream, stream.removeprefix(view.keys.stream_prefix)): reason
        for stream, reason in stored.losses.items()
        if stream != ANY_EXTERNAL
    }
    if view.pipeline and (reason := stored.losses.get(ANY_EXTERNAL)):
        config = view.pipeline.config
        lost |= {name: reason for name in names if source_of(name) not in config.collected}
        if not view.active:  # the tables' names may be lost too, and only a start brings them back
            lost |= {f"{source}.*": reason for source in config.sources.keys() - set(map(source_of, names))}
    return lost


def _changed(client: Client, view: View, stored: Stored) -> dict[str, str]:
    """By table, what a deploy has changed. A process acts on that before it counts as started."""
    if not (pipeline := view.pipeline):
        return {}
    changed: dict[str, str] = {}
    for source in (each.source for each in view.components if each.source and each.status == "stopped"):
        if is_native(config := pipeline.config.sources[source]):
            state = client.hgetall(view.keys.of_source(source).state)
            changed |= forecast_unsurveyed(view.name, source, config, state)
    if not any(not each.source and each.status == "started" for each in view.components):
        changes = known_tables.changes(stored.known, pipeline)
        changed |= {str(change.known.table): changed_jobs.REASON for change in changes}
    return changed


def _requested(stored: Stored) -> dict[str, str]:
    """The reason for each pass that is asked for: by table, or by source for all of its tables."""
    reasons: dict[str, str] = {}
    for source, requests in stored.requests.items():
        for request in requests.values():
            if isinstance(request, Loss):
                reasons[source] = request.reason
            elif isinstance(request, Recopy) and not request.only_unknown:  # which mostly starts nothing
                reasons |= dict.fromkeys(request.tables or [source], request.reason)
    return reasons


def _fetched_since(stored: Stored) -> dict[str, int]:
    """By table, when its oldest fetch was asked for."""
    since: dict[str, int] = {}
    for requests in stored.requests.values():
        for entry, request in requests.items():
            if isinstance(request, Fetch):
                since.setdefault(request.table, arrival_ms(entry))
    return since


def _watched(stored: Stored) -> dict[str, str]:
    """By table, the reason for a fetch that has one."""
    requests = (request for own in stored.requests.values() for request in own.values())
    return {each.table: each.reason for each in requests if isinstance(each, Fetch) and each.reason}


def _copy_of(progress: Progress) -> Copy:
    waits_for = progress.waits_for or None
    if progress.is_read:
        return Copy(progress.reason, "removing", progress.rows)
    if not progress.started_ms:
        return Copy(progress.reason, "waiting", None, progress.expected_rows or None, None, waits_for)
    # The expected count is the source's estimate, which the rows can outrun.
    left = max(progress.expected_rows - progress.rows, 0)
    seconds = math.ceil(left / progress.rows_a_second) if left and progress.rows_a_second else None
    expected = progress.expected_rows if left else None
    return Copy(progress.reason, "reading", progress.rows, expected, seconds, waits_for)


def _state_of(
    copy: Copy | None, conditions: Mapping[str, str], obstacle: _Obstacle | None, is_running: bool
) -> TableState:
    waiting = _troubles(conditions, "waiting")
    if not copy:
        failed = [obstacle.trouble] if obstacle and obstacle.has_failed else []
        return TableState(None, waiting + _troubles(conditions, "stale") + failed)
    if waiting:
        return TableState(None, waiting, is_stuck=True)
    if copy.waits_for == SOURCES_ROWS:
        return TableState(None, [Trouble(copy.reason, _SEND_AGAIN), *_troubles(conditions, "stale")])
    if obstacle and not (copy.phase == "removing" and is_running):  # which needs only the processor
        due = Trouble(
            f"a copy is due ({copy.reason}), but {obstacle.trouble.message}", obstacle.trouble.remedy
        )
        return TableState(None, [due], is_stuck=not obstacle.may_pass)
    return TableState(copy)


def _obstacle(view: View, source: str) -> _Obstacle | None:
    start = f"redis-di start {view.name}"
    if not view.active:
        return _Obstacle(Trouble("the pipeline is stopped", f"run `{start}`"))
    collected = view.pipeline.config.collected if view.pipeline else {}
    if source in collected and not collected[source].active:
        return _Obstacle(Trouble(f"the source {source} is not active", f"run `{start} --source {source}`"))
    for each in view.components:
        is_connected = each.report.collecting and each.report.collecting.connected
        if each.source == source and each.troubles and not is_connected:
            cause = each.troubles[0]
            trouble = Trouble(f"its collector is in error: {cause.message}", cause.remedy)
            return _Obstacle(trouble, may_pass=True, has_failed=each.has_failed)
    return None


def _troubles(conditions: Mapping[str, str], kind: str) -> list[Trouble]:
    return [msgspec.json.decode(conditions[kind], type=Trouble)] if kind in conditions else []


def is_native_table(pipeline: Pipeline, table: str) -> bool:
    source = pipeline.config.collected.get(source_of(table))
    return bool(source and is_native(source))


def _can_replay(pipeline: Pipeline, table: str, stored: Stored) -> bool:
    job = None
    with contextlib.suppress(ConfigurationError):  # two jobs select it, which is the cause to correct
        job = job_of(pipeline, stored.known[table].table) if table in stored.known else None
    only_appends = job and all(output.data_type == "stream" for output in job.output)
    return is_native_table(pipeline, table) and not only_appends


def _rejections(stream: str, rejected: Rejections, can_replay: bool) -> Trouble:
    records = "1 record was" if rejected.records == 1 else f"{rejected.records:,} records were"
    rows = f"{'' if rejected.is_exact else 'at least '}{rejected.rows:,} row{'s' * (rejected.rows != 1)}"
    message = f"{records} rejected, so the keys of {rows} may be out of date"
    if rejected.why_unqueued:
        message += f" ({rejected.why_unqueued})"
    queue = f"{shlex.quote(stream)} -p <pipeline>"
    cause = f", which `redis-di list-dlq-records {queue}` shows" if rejected.queued else ""
    mending = f"run `redis-di replay-dlq {queue}`" if can_replay else RESET_TABLE
    return Trouble(message, f"correct the cause{cause}, then {mending}")
