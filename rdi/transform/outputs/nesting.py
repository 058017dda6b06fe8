"""The two outputs of a nest.

Tables are not ordered against each other, so a parent's delete says nothing about the children in its
key: they may belong to the parent that is inserted next. They wait in a hidden key, and only their
own table's events remove them. Where one collector has the whole nest, children wait there for a parent
that has yet to come, too, and a document that has vanished is fetched whole.
"""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from rdi.transform.claims import Destination, Placement, Wanted
from rdi.transform.documents.data_types import has_partial_document
from rdi.transform.events.decoder import Record
from rdi.transform.expressions.base import Path
from rdi.transform.outputs import owners, scripts
from rdi.transform.outputs.data_types import json_path_of
from rdi.transform.outputs.effects import Effects
from rdi.transform.outputs.hidden_keys import CHILDREN, DISPLACED, hidden_key
from rdi.transform.outputs.output import Output, if_present
from rdi.transform.paths import set_path
from rdi.transform.values import UNAVAILABLE, Row, to_json

# The values of a rule for lua/set_aside.lua.
_PARENTS, _CHILDREN, _OTHERS = 0, 1, "\0"


def with_children(key: bytes) -> tuple[bytes, bytes]:
    return key, hidden_key(CHILDREN, key)


def children_rule(children: Iterable[Path], own_fields: Iterable[str] = ()) -> bytes:
    """Builds the rule of where children are. At `$`, any object but the row's own fields is a child."""
    maps: Row = {}
    for path in sorted(children, key=len, reverse=True):
        set_path(maps, path or (_OTHERS,), _CHILDREN)
    own = dict.fromkeys(own_fields, _PARENTS) if _OTHERS in maps else {}
    return to_json(own | maps)


def sparing_children(key: str, rule: bytes, removal: list[bytes], may_stay: bool) -> list[bytes]:
    """Sets a document's children aside for its removal. One that stays for another owner has them back."""
    keys = with_children(key.encode())
    back = [scripts.TAKE_BACK.call(keys, "lend"), scripts.HIDE_AGAIN.call(keys)] if may_stay else []
    return [scripts.SET_ASIDE.call(keys, rule), *removal, *back]


class _NestOutput(Output):
    def _is_plain(self) -> bool:
        return False


class ParentOutput(_NestOutput):
    def wanted(self, record: Record) -> Wanted | None:
        wanted = super().wanted(record)
        return wanted and replace(wanted, with_children=record.is_captured_whole)

    def _store_whole(
        self, destination: Destination, row: Row, record: Record, ttl: Any, effects: Effects
    ) -> list[bytes]:
        commands = super()._store_whole(destination, row, record, ttl, effects)
        key = destination[0]
        if record.op == "u" and record.is_captured_whole and (wanted := self.wanted(record)):
            effects.if_missing[record.entry] = wanted
            return if_present(key, commands, "missing")
        stays_missing = record.reading and record.reading.keeps_ttls and ttl not in (None, UNAVAILABLE)
        if stays_missing or has_partial_document(record):
            return commands  # no document is made, so the children stay hidden
        return [scripts.TAKE_BACK.call(with_children(key.encode())), *commands]

    def remove(
        self, destination: Destination, record: Record, effects: Effects, move_id: str | None = None
    ) -> list[bytes]:
        commands = super().remove(destination, record, effects, move_id)
        if record.op == "d" and record.is_captured_whole and (wanted := self.wanted(record)):
            # A document that has vanished has no children to set aside for a parent that comes back.
            effects.if_missing[record.entry] = wanted
            return if_present(destination[0], commands, "missing")
        return commands

    def _carry_over(
        self, move_id: str, vacated: Destination | None, key: str, record: Record, ttl: Any, effects: Effects
    ) -> list[bytes]:
        commands = super()._carry_over(move_id, vacated, key, record, ttl, effects)
        keys = with_children(key.encode())
        return [*commands, scripts.TAKE_BACK.call(keys, "lend"), scripts.HIDE_AGAIN.call(keys)]

    def _removal(
        self, destination: Destination, record: Record, placement: Placement, move_id: str | None
    ) -> list[bytes]:
        rule = children_rule(placement.children, self._mapped(record.row or {}))
        removal = super()._removal(destination, record, placement, move_id)
        return sparing_children(destination[0], rule, removal, may_stay=bool(placement.tag))


class ChildOutput(_NestOutput):
    def _store(
        self, destination: Destination, row: Row, record: Record, ttl: Any, effects: Effects
    ) -> list[bytes]:
        # Children that wait are written like any others, and are hidden again before the transaction ends.
        key, waits = destination[0].encode(), record.is_captured_whole
        keys = (*with_children(key), hidden_key(DISPLACED, key))
        note = ["hidden"] if waits and not record.reading else []
        return [
            scripts.TAKE_BACK.call(keys, "hide" if waits else "lend"),
            *super()._store(destination, row, record, ttl, effects),
            scripts.HIDE_AGAIN.call(keys, *note),
        ]

    def _removal(
        self, destination: Destination, record: Record, placement: Placement, move_id: str | None
    ) -> list[bytes]:
        if placement.tag:
            return [owners.leaving(placement, destination, owners.owner_of(placement.tag, record.key))]
        key, member = destination
        return [
            scripts.UNNEST.call(with_children(key.encode()), json_path_of(placement.path), to_json(member))
        ]
