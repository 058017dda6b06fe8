"""Judges each expected row: right, missing, different, or left out."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec
from hiredis import ReplyError

from rdi.errors import RdiError
from rdi.redis.errors import Refusal
from rdi.store.target.comparison import stored
from rdi.store.target.comparison.differences import Difference, Documents, in_hash
from rdi.store.target.comparison.stored import Standing
from rdi.store.target.comparison.surroundings import Surroundings
from rdi.store.target.router import TargetRouter
from rdi.transform.expected import PERSISTS, Expectation, Expected
from rdi.transform.expressions.base import Path
from rdi.transform.paths import ABSENT, get_path

TTL: Path = ("(TTL)",)
_ALONE = Standing()
_UNREADABLE = "a document has a number or a depth that cannot be compared"
_SHARED = "the value, as several outputs write the key"
_DEPARTED = "the value, as the row that wrote it last has left"
_UNLISTED = "the value, as no list of owners tells which row wrote it last"


class NotPermitted(RdiError):
    pass


@contextmanager
def unless_forbidden() -> Iterator[None]:
    """To retry a forbidden read, as a write would be, would hold up the changes."""
    try:
        yield
    except Refusal as refusal:
        if "NOPERM" in str(refusal):
            raise NotPermitted(f"the target refuses a read: {refusal}", "give its user that right") from None
        raise


@dataclass(frozen=True)
class Finding:
    # other_type: the key has another data type, so no write can mend it.
    verdict: Literal["right", "missing", "different", "other_type", "left_out"]
    differences: Sequence[Difference] = ()
    note: str = ""  # what was left out and why, or the other type
    standing: Standing = _ALONE
    is_absent: bool = False  # and rightly so


RIGHT = Finding("right")


async def compare(
    router: TargetRouter,
    expectation: Expectation,
    surroundings: Surroundings,
    withdrawn: Mapping[int, Collection[Path]] | None = None,
) -> list[Finding]:
    """One for each of `expectation.rows`. `withdrawn` has, by index, fields that only a former job wrote."""
    placement, rows = expectation.placement, expectation.rows
    if expectation.left_out:
        return [Finding("left_out", note=expectation.left_out)] * len(rows)
    for at, paths in (withdrawn or {}).items():
        if isinstance(fields := rows[at].value, dict):
            fields.update(dict.fromkeys(path[0] for path in paths))
    with unless_forbidden():
        replies = await stored.values(router, placement, rows) if rows else []
        standings = await stored.standings(router, placement, rows) if placement.tag and rows else None
    judge = _Judge(expectation, surroundings)
    findings = [
        RIGHT
        if not standings and type(each.value) is dict and list(each.value.values()) == reply
        else judge(each, reply, standings[at] if standings else _ALONE, (withdrawn or {}).get(at, ()))
        for at, (each, reply) in enumerate(zip(rows, replies, strict=True))
    ]
    await _name_other_types(router, expectation, findings)
    await _check_ttls(router, expectation, findings)
    return findings


@dataclass
class _Judge:
    _expectation: Expectation
    _surroundings: Surroundings
    _ignored: set[Path] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._placement = self._expectation.placement
        self._ignored = {*filter(None, self._placement.children), *zip(self._expectation.unsure)}

    def __call__(self, row: Expected, reply: Any, standing: Standing, gone: Collection[Path]) -> Finding:
        placement = self._placement
        if isinstance(reply, ReplyError):
            return Finding("other_type", note=str(reply), standing=standing)
        if reply is None or reply == 0:
            if not self._makes_key(row, standing):
                return Finding("right", standing=standing, is_absent=True)
            persists = row.ttl == PERSISTS and _decides_ttl(self._expectation) and not placement.tag
            if excuse := self._surroundings.excuse(placement, row.key, persists):
                return Finding("left_out", note=excuse, standing=standing)
            return Finding("missing", standing=standing)
        if self._expectation.unsure_value or not standing.is_stored:
            has_left = standing.speaks and not standing.is_stored and placement.kind != "member"
            return Finding("right", note=_DEPARTED if has_left else "", standing=standing)
        ignored = self._ignored
        if standing.other_tags:
            theirs = self._surroundings.fields_of(standing.other_tags) if placement.merges else None
            if theirs is None:
                return Finding("right", note=_SHARED, standing=standing)
            ignored = ignored | theirs
        try:
            differences = self._differences(row, reply, ignored, gone)
        except (msgspec.DecodeError, OverflowError, RecursionError):
            return Finding("left_out", note=_UNREADABLE, standing=standing)
        if differences and standing.other_tags:  # their fields may be above or below ours
            differences = [each for each in differences if not _overlaps(each.path, ignored)]
        if differences and not standing.is_listed:
            return Finding("right", note=_UNLISTED, standing=standing)
        return Finding("different" if differences else "right", differences, "", standing)

    def _makes_key(self, row: Expected, standing: Standing) -> bool:
        """A row of nulls makes no hash, and it may be the one of several whose value is stored."""
        if not isinstance(row.value, dict):
            return True
        sure = (text for name, text in row.value.items() if name not in self._expectation.unsure)
        return standing.speaks and any(each is not None for each in sure)

    def _differences(
        self, row: Expected, reply: Any, ignored: Collection[Path], gone: Collection[Path]
    ) -> list[Difference]:
        match row.value:
            case dict(fields):
                return list(in_hash(fields, reply, ignored))
            case float(score):
                return [] if float(reply) == score else [Difference((), repr(score).encode(), reply)]
            case bytes(text) if text == reply:
                return []
            case bytes(text) if self._placement.redis_type == "string":
                return [Difference((), text, reply)]
            case bytes(text):
                document = msgspec.json.decode(reply)
                comparing = Documents(ignored, row.whole).differences
                found = list(comparing(msgspec.json.decode(text), document, self._placement.merges))
                left = ((path, get_path(document, path)) for path in gone)
                return found + [
                    Difference(path, None, msgspec.json.encode(value))
                    for path, value in left
                    if value is not ABSENT and value is not None
                ]
        return []


def _overlaps(path: Path, others: Collection[Path]) -> bool:
    return any(path[: len(other)] == other[: len(path)] for other in others)


async def _name_other_types(router: TargetRouter, expectation: Expectation, findings: list[Finding]) -> None:
    if asked := [at for at, each in enumerate(findings) if each.verdict == "other_type"]:
        for at, name in zip(
            asked, await router.ask([("TYPE", expectation.rows[at].key) for at in asked]), strict=True
        ):
            findings[at] = Finding("other_type", note=name.decode(), standing=findings[at].standing)


def _decides_ttl(expectation: Expectation) -> bool:
    """Whether one row tells if its key expires."""
    placement = expectation.placement
    is_alone = placement.kind == "key" and bool(placement.key_columns) and not placement.meets_others
    return is_alone and placement.expires and expectation.has_sure_ttl


async def _check_ttls(router: TargetRouter, expectation: Expectation, findings: list[Finding]) -> None:
    """Only whether there is one."""
    if not _decides_ttl(expectation):
        return
    rows = expectation.rows
    asked = [
        at
        for at, each in enumerate(findings)
        if each.verdict in ("right", "different") and each.standing.is_stored and each.standing.is_listed
        if rows[at].ttl
    ]
    for at, ttl in zip(
        asked, await router.ask([("PTTL", rows[at].key) for at in asked]) if asked else [], strict=True
    ):
        if rows[at].ttl == PERSISTS and ttl >= 0:
            wrong = Difference(TTL, None, b"%d s" % (ttl // 1000))
        elif rows[at].ttl != PERSISTS and ttl == PERSISTS:
            wrong = Difference(TTL, b"at most %d s" % (rows[at].ttl or 0), None)
        else:
            continue
        findings[at] = Finding("different", [*findings[at].differences, wrong], "", findings[at].standing)
