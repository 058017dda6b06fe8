"""Compares the rows that a look has found with the targets, and judges what no row gives."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from rdi.service.explain.rejections import DlqIndex
from rdi.service.explain.reply import Difference, Row, Stray, StrayState, Write, WriteState
from rdi.service.explain.sources import Sources
from rdi.service.explain.steps import Trace
from rdi.service.explain.stored import Stored
from rdi.service.explain.tracking import Tracking, Unclaimed
from rdi.store.target.comparison.compare import Finding
from rdi.store.target.record.records import Claimant
from rdi.store.target.record_index import record_key
from rdi.transform.claims import Placement
from rdi.transform.expected import Expectation, Expected

NOT_COMPARED = "not compared: "
_DATA_TYPES = {"zset": "sorted_set", "ReJSON-RL": "json"}


@dataclass
class Judge:
    _sources: Sources
    _targets: Mapping[str, Stored]
    _record_id: str
    _pipelines: Mapping[str, str]  # the service's, by their record's id

    async def rows(self, tracking: Tracking, rejections: DlqIndex) -> list[Row]:
        rows = []
        asked: dict[object, list[tuple[Trace, Expectation, Expected, Write]]] = defaultdict(list)
        for name, trace in tracking.traces.items():
            writes = []
            for expectation in trace.expectations:
                for expected in expectation.rows:
                    writes.append(write := _write(expectation, expected))
                    if name in tracking.asked_rows or expected.key in tracking.keys:
                        asked[name[0], expectation.output].append((trace, expectation, expected, write))
            rows.append(
                Row(
                    table=name[0], key=trace.key, values=trace.values, job=trace.job or None,
                    outcome="rejected" if trace.fault else "filtered" if trace.filter else "written",
                    steps=trace.steps, writes=writes, rejections=rejections.of(name[0], trace.key),
                )
            )  # fmt: skip
        for alike in asked.values():
            unsure = {name: why for _, each, _, _ in alike for name, why in each.unsure.items()}
            joined = replace(alike[0][1], rows=[expected for _, _, expected, _ in alike], unsure=unsure)
            findings = await self._targets[joined.connection].compare(joined)
            for (trace, expectation, expected, write), (finding, reply) in zip(alike, findings, strict=True):
                write.state, write.reason = self._state(trace, expectation, finding)
                _fill(write, expectation.placement, expected, finding, reply)
        return rows

    def _state(
        self, trace: Trace, expectation: Expectation, finding: Finding
    ) -> tuple[WriteState, str | None]:
        if finding.verdict == "other_type":
            return "other_type", f"the key's type is {data_type(finding.note)}"
        if finding.verdict == "missing" and (excuse := self._why_uncopied(trace)):
            return "left_out", excuse
        if finding.verdict == "left_out":
            return "left_out", finding.note
        if finding.verdict == "right" and expectation.placement.redis_type != "set":
            if expectation.unsure_value and not finding.is_absent:
                return "left_out", f"it exists, but its value was left out, as {expectation.unsure_value}"
            if not finding.standing.is_stored:
                return "shared", "another row gives it too, and was written later"
        if not finding.standing.is_listed and finding.verdict == "right":
            if finding.note:
                return "left_out", f"it exists, but this was left out: {finding.note}"
            return "right", "but its list of owners lacks this row, which `verify --repair` adds"
        doubts = [finding.note, *(f"{name}, as {why}" for name, why in expectation.unsure.items())]
        return finding.verdict, NOT_COMPARED + "; ".join(filter(None, doubts)) if any(doubts) else None

    def _why_uncopied(self, trace: Trace) -> str | None:
        if not trace.found.is_copied:
            return "absent, and the table's snapshot_sql leaves the row out, so only a change would write it"
        if self._sources.settings(trace.found.table.name.source).snapshot_mode == "no_data":
            return "absent, and under snapshot.mode: no_data only a change would write it"
        return None

    async def strays(self, tracking: Tracking, rejections: DlqIndex) -> list[Stray]:
        strays = []
        recorders: dict[tuple[str, str], list[Claimant]] = {}
        for each in tracking.unclaimed:
            target, placement, (key, member) = each.place
            stored = self._targets[target]
            if (target, key) not in recorders:
                recorders[target, key] = await stored.recorders(key)
            holders = [
                recorder
                for recorder in recorders[target, key]
                if _shape(recorder.description.placement) == _shape(placement)
                and await stored.is_recorded(recorder, (key, member))
            ]
            ours = [
                holder for holder in holders if holder.record_key.startswith(record_key(self._record_id, ""))
            ]
            if placement.kind == "child" and not placement.path and not holders:
                continue  # a field of the parent
            state, reason = self._stray_state(
                tracking, each, ours, [one for one in holders if one not in ours]
            )
            table = ours[0].listing.subject.table if ours else None
            table = str(each.writers[0].table.name) if each.is_shared else table
            has_value = ours and placement.redis_type != "set"  # what others have written is not shown
            value = _readable(placement, await stored.value(placement, (key, member))) if has_value else None
            tables = [table] if table else dict.fromkeys(str(one.table.name) for one in each.writers)
            rejected = [one for name in tables for one in rejections.of(name, each.row)] if each.row else []
            strays.append(
                Stray(
                    target=target, key=key, member=None if placement.kind == "key" else member,
                    data_type=data_type(placement.redis_type), state=state, reason=reason, table=table,
                    row=each.row if table or rejected else None, stored=value, rejections=rejected,
                )
            )  # fmt: skip
        return strays

    def _stray_state(
        self, tracking: Tracking, stray: Unclaimed, ours: list[Claimant], theirs: list[Claimant]
    ) -> tuple[StrayState, str]:
        if stray.is_shared and not stray.writers[0].left_out:
            table = str(stray.writers[0].table.name)
            why = self._why_kept(tracking, stray, table, stray.place.placement)
            return (
                ("kept", why)
                if why
                else ("stale", f"it was last written for a row of {table} that no longer gives it")
            )
        if theirs:
            names = (
                name
                for each, name in self._pipelines.items()
                if theirs[0].record_key.startswith(record_key(each, ""))
            )
            pipeline = next((f"the pipeline {name}" for name in names), "a pipeline of another service")
            return "of_another_pipeline", f"{pipeline} wrote it, for {theirs[0].listing.subject.table}"
        if not ours:
            fitting = (
                each
                for each in tracking.writers
                if each.placement.redis_type == stray.place.placement.redis_type
            )
            # No record is kept of a stream, or of a random key.
            if why := next((each.left_out for each in fitting if each.left_out), None):
                return "kept", why
            return "unrecorded", "it is in no pipeline's record, so no repair removes it"
        table = ours[0].listing.subject.table
        if why := self._why_kept(tracking, stray, table, ours[0].description.placement):
            return "kept", why
        if not stray.is_sure:
            return "unknown", f"the pipeline wrote it for {table}, but its row was not found"
        if not any(str(each.table.name) == table for each in stray.writers):
            return "extra", f"a former job wrote it for {table}"
        return "extra", f"the pipeline wrote it for {table}, and no row gives it now"

    def _why_kept(self, tracking: Tracking, stray: Unclaimed, table: str, placement: Placement) -> str | None:
        if table not in self._sources.tables:
            return f"the pipeline wrote it for {table}, which it no longer captures"
        if why := next((each.left_out for each in stray.writers if each.left_out), None):
            return why
        if placement.is_archive or "d" in self._sources.settings(table.partition(".")[0]).skipped_operations:
            return f"deletes of {table} remove nothing"
        for trace in tracking.traces.values():
            if any(
                (each.target, each.destination) == (stray.place.target, stray.place.destination)
                for each in trace.places
            ):
                if trace.fault:
                    return "its row is rejected, so it holds an older version of that row"
                if trace.filter and trace.filter.keeps_stored:
                    return "its row is filtered out, by a filter with keep_stored"
        return None


def data_type(redis_type: str) -> str:
    return _DATA_TYPES.get(redis_type, redis_type)


def _shape(placement: Placement) -> object:
    return placement.kind, placement.redis_type, placement.path


def _write(expectation: Expectation, expected: Expected) -> Write:
    placement = expectation.placement
    return Write(
        output=expectation.output, target=expectation.connection, key=expected.key,
        member=None if placement.kind == "key" else expected.member,
        data_type=data_type(placement.redis_type), expected=_readable(placement, expected.value),
    )  # fmt: skip


def _fill(write: Write, placement: Placement, expected: Expected, finding: Finding, reply: Any) -> None:
    if isinstance(expected.value, dict) and reply:
        reply = dict(zip(expected.value, reply, strict=False))
    write.stored = None if placement.redis_type == "set" else _readable(placement, reply)
    write.differences = [
        Difference(field=".".join(each.path), expected=each.expected, stored=each.stored)
        for each in finding.differences
    ]


def _readable(placement: Placement, value: Any) -> Any:
    """A hash without the fields that it lacks, a document parsed, or a score as text."""
    if isinstance(value, dict):
        return {name: each for name, each in value.items() if each is not None} or None
    if isinstance(value, float):
        return repr(value)
    return msgspec.json.decode(value) if value and data_type(placement.redis_type) == "json" else value
