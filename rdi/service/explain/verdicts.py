"""Sums a look up in a verdict, a sentence and the remedies."""

import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from rdi.errors import Trouble
from rdi.service.explain.judging import NOT_COMPARED
from rdi.service.explain.reply import Explanation, Row, Stray, Verdict, Write
from rdi.service.explain.tracking import Tracking
from rdi.service.tables import Table

_MOST_LISTED = 20
_WRONG = "different", "missing", "other_type", "extra", "stale"
_STRAYS_IN_ORDER = "extra", "stale", "changing", "unknown", "kept", "of_another_pipeline", "unrecorded"
_WORDS = {
    "unrecorded": (
        "is stored, though no row gives it and no pipeline has recorded it",
        "are stored, though no row gives them and no pipeline has recorded them",
    ),
    "different": ("has another value than its row gives", "have other values than their rows give"),
    "missing": ("is missing", "are missing"),
    "other_type": ("has another data type than the job writes", "have another data type than the job writes"),
    "extra": ("is stored, though no row gives it", "are stored, though no row gives them"),
    "stale": (
        "has the value of a row that no longer gives it",
        "have values of rows that no longer give them",
    ),
}


class Lag(Trouble, frozen=True):
    """The pipeline is running and has not caught up, so a difference may be a change on its way."""


class Mismatch(NamedTuple):
    """Named by what is stored, and not by the row, which may keep changing while its key is stuck."""

    spot: object  # the field, and what is wrong with it
    stored: str | None


@dataclass
class Look:
    tracking: Tracking
    rows: list[Row]
    strays: list[Stray]

    @property
    def tables(self) -> list[str]:
        """Those that the answer is about."""
        names = {each.table for each in self.rows} | {each.table for each in self.strays if each.table}
        return sorted(names or {str(each.table.name) for each in self.tracking.writers})

    @property
    def source_rows(self) -> list[object]:
        return [(each.table, each.values) for each in self.rows]

    @property
    def judged(self) -> list[Write | Stray]:
        return [*(write for row in self.rows for write in row.writes if write.state), *self.strays]

    def differences(self) -> set[Mismatch]:
        return {name for each in self._suspects() for name in _differences(each)}

    def excuse_all_but(self, lasting: Collection[Mismatch]) -> None:
        for each in self._suspects():
            if not any(name in lasting for name in _differences(each)):
                each.state = "changing"

    def _suspects(self) -> list[Write | Stray]:
        """What is wrong or cannot be told, and so may be due to a write between two of our reads."""
        judged = self.judged
        right = {(each.target, each.key, each.member) for each in judged if each.state == "right"}
        return [
            each
            for each in judged
            if each.state in (*_WRONG, "unknown")
            or (each.state == "shared" and (each.target, each.key, each.member) not in right)
            or (each.state == "unrecorded" and each.member is None and self.tracking.writers)
        ]


def _differences(part: Write | Stray) -> Iterator[Mismatch]:
    fields = [(each.field, each.stored) for each in part.differences] if isinstance(part, Write) else []
    for name, stored in fields or [("", repr(part.stored))]:
        yield Mismatch((part.target, part.key, part.member, part.state, name), stored)


def conclude(look: Look, pipeline: str, waiting: Trouble | None, tables: Mapping[str, Table]) -> Explanation:
    verdict, summary = _verdict(look)
    is_wrong = verdict in ("differs", "rejected")
    if verdict == "differs" and isinstance(waiting, Lag):
        verdict, summary = "behind", f"{summary}, which a waiting change may put right"
    if look.tracking.no_such_row:
        summary = f"{look.tracking.no_such_row}; {summary}"
    unrecorded = [each for each in look.strays if each.state == "unrecorded"]
    if unrecorded and verdict != "not_ours":
        summary += f"; {'but ' if verdict == 'right' else ''}{_tally(unrecorded)}"
    remedies = list(dict.fromkeys(_remedies(look, verdict, pipeline)))
    if waiting and waiting.remedy and is_wrong:
        remedies = [waiting.remedy, *(f"if it is still wrong then, {each}" for each in remedies)]
    asked = [name in look.tracking.asked_rows for name in look.tracking.traces]
    ranked = sorted(zip(look.rows, asked, strict=True), key=lambda each: _rank(*each))
    rows = [row for row, _ in ranked]
    strays = sorted(look.strays, key=lambda each: _STRAYS_IN_ORDER.index(each.state))
    return Explanation(
        verdict=verdict, summary=summary, remedies=remedies, waiting=waiting.message if waiting else None,
        rows=rows[:_MOST_LISTED], row_count=len(rows), strays=strays[:_MOST_LISTED], stray_count=len(strays),
        notes=[*look.tracking.notes, *look.tracking.doubts], tables=dict(tables),
    )  # fmt: skip


def _rank(row: Row, is_asked: bool) -> tuple[bool, ...]:
    """Wrong rows come first, then those that were named, and a nest's parent before its children."""
    states = {each.state for each in row.writes}
    is_whole_key = any(each.state and each.member is None for each in row.writes)
    is_fine = states.isdisjoint(_WRONG) and row.outcome != "rejected"
    return is_fine, not is_asked, "changing" not in states, not is_whole_key, "right" not in states


def _verdict(look: Look) -> tuple[Verdict, str]:
    tracking, judged = look.tracking, look.judged
    states = {each.state for each in judged}
    if not states.isdisjoint(_WRONG):
        return "differs", _tally([each for each in judged if each.state in _WRONG])
    if rejected := [each for each in look.rows if each.outcome == "rejected"]:
        which = "the row" if len(look.rows) == 1 else f"{len(rejected):,} of the {len(look.rows):,} rows"
        return "rejected", f"the job rejects {which}: {rejected[0].steps[-1].reason}"
    if "changing" in states and not tracking.doubts:
        return "changing", "the row keeps changing, so its key could not be caught at rest"
    if "unknown" in states or (states == {"shared"} and tracking.doubts):
        return "unknown", "the pipeline wrote it, but the row that gives it could not be looked up"
    if tracking.asked_rows and all(tracking.traces[name].filter for name in tracking.asked_rows):
        states -= {"right", "shared"}  # those are of other rows, which give the key that these would have
    is_all_left_out = all(each.left_out for each in tracking.writers)
    is_partly_checked = states & {"right", "shared", "changing"} or (
        "left_out" in states and not is_all_left_out
    )
    if tracking.doubts and is_partly_checked:
        return "unknown", "nothing wrong was found in the part that was checked, but that is not all of it"
    if states & {"right", "shared"}:
        is_partial = "left_out" in states or any(
            (each.reason or "").startswith(NOT_COMPARED) for each in judged
        )
        extent = ", apart from what was left out of the comparison" if is_partial else ""
        return (
            "right",
            f"the target holds what the {'row gives' if len(look.rows) == 1 else 'rows give'}{extent}",
        )
    excuse = next((each.reason for each in judged if each.state in ("left_out", "kept")), None)
    if excuse and (not tracking.doubts or is_all_left_out):
        return "left_out", f"it is not judged: {excuse}"
    if tracking.doubts and tracking.no_such_row:
        return "unknown", "not every key that it had could be checked"
    if tracking.doubts and tracking.is_of_rows and look.strays:
        return (
            "unknown",
            "the row gives no key, and not all rows that may give the stored one could be searched",
        )
    if tracking.doubts:
        return "unknown", "no row that gives it was found, but not all rows could be searched"
    if look.strays and not tracking.is_of_rows:
        cause = "no row gives it" if tracking.writers else "no job of this pipeline can give such a key"
        return "not_ours", f"{cause}, and {look.strays[0].reason}"
    return _of_nothing(look)


def _of_nothing(look: Look) -> tuple[Verdict, str]:
    """Neither is anything expected, nor is anything of ours stored."""
    tracking = look.tracking
    if not tracking.writers:
        return "not_ours", "no job of this pipeline can give such a key"
    left_out = next((each.left_out for each in tracking.writers if each.left_out), None)
    if filtered := [each for each in look.rows if each.outcome == "filtered"]:
        summary = f"the row has no key, as {filtered[0].steps[-1].name} keeps it out"
        return ("left_out", f"{summary} of a copy; {left_out}") if left_out else ("right", summary)
    if not tracking.is_of_rows:
        if left_out:
            return "left_out", f"the key is absent, and no row that gives it was found; {left_out}"
        return "right", f"the key is absent, and no row of {' or '.join(look.tables)} gives it"
    if tracking.keys:
        return "right", f"nothing of ours is in {', '.join(sorted(tracking.keys))}"
    return "unknown", "these values do not tell what key it had"


def _tally(parts: Iterable[Write | Stray]) -> str:
    distinct = {(each.target, each.key, each.member, each.state, _nouns(each)) for each in parts}
    counts = Counter((str(state), nouns) for *_, state, nouns in distinct)
    return "; ".join(
        f"{'the' if nouns[0] == 'key' else 'one'} {nouns[0]} {_WORDS[state][0]}" if count == 1
        else f"{count:,} {nouns[1]} {_WORDS[state][1]}"
        for (state, nouns), count in sorted(counts.items())
    )  # fmt: skip


def _nouns(part: Write | Stray) -> tuple[str, str]:
    if part.member is None:
        return "key", "keys"
    return ("child", "children") if part.data_type == "json" else ("member", "members")


def _remedies(look: Look, verdict: Verdict, pipeline: str) -> Iterator[str]:
    def repair(table: str) -> str:
        return f"`redis-di verify {pipeline} --table {shlex.quote(table)} --repair`"

    def replay(table: str) -> str:
        return f"`redis-di replay-dlq {shlex.quote(table)} -p {pipeline}`"

    for row in look.rows:
        states = {each.state for each in row.writes}
        mend = replay(row.table) if row.rejections else repair(row.table)
        if row.outcome == "rejected":
            yield f"correct the row or the job, then run {mend}"
        elif "other_type" in states:
            yield f"rename the key that is in the way, then run {mend}"
        elif not states.isdisjoint(_WRONG):
            yield f"run {mend}"
    for stray in look.strays:
        if stray.rejections and stray.state in (*_WRONG, "unrecorded"):
            yield f"run {replay(stray.rejections[0].table)}"
        elif stray.table and stray.state in _WRONG:
            yield f"run {repair(stray.table)}"
    if verdict == "unknown":
        yield f"{_better_question(look)}run `redis-di verify {pipeline}`, which reads every row"


def _better_question(look: Look) -> str:
    """Only one whose answer can tell more. The two cases exclude each other, so neither leads back."""
    tracking = look.tracking
    keys_lead_to_rows = all(each.spells_columns for each in tracking.writers)
    if tracking.no_such_row and keys_lead_to_rows:
        return "ask about the key that the row had, or "
    if not (tracking.is_of_rows or keys_lead_to_rows or look.judged):
        return "ask about the row that should give it, with --table and --where, or "
    return ""
