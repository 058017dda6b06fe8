"""Finds the fields in which a stored hash or document differs from the expected one."""

import math
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import msgspec

from rdi.transform.expected import Fields
from rdi.transform.expressions.base import Path
from rdi.transform.paths import ABSENT

# A JSON module keeps a large integer as a float, and may read a float's last digit otherwise.
_TOLERANCE = 1e-15


class Difference(NamedTuple):
    """Each side is text as Redis holds it, or None where there is none."""

    path: Path
    expected: bytes | None
    stored: bytes | None


def in_hash(expected: Fields, stored: list[bytes | None], ignored: Collection[Path]) -> Iterator[Difference]:
    for (name, wanted), found in zip(expected.items(), stored, strict=False):
        if wanted != found and (name,) not in ignored:
            yield Difference((name,), wanted, found)


class Documents(NamedTuple):
    """Compares two JSON values."""

    ignored: Collection[Path]
    whole: Collection[Path]  # where a merge replaces

    def differences(self, expected: Any, stored: Any, merges: bool, path: Path = ()) -> Iterator[Difference]:
        """Under a merge, members that are not expected may be another program's, and a null may be absent."""
        if path in self.ignored:
            return
        merges = merges and path not in self.whole
        if expected is ABSENT and any(each[: len(path)] == path for each in self.ignored):
            expected = {}  # it only leads to children
        if type(expected) is dict and type(stored) is dict:
            for name in expected if merges else expected | stored:
                both = expected.get(name, ABSENT), stored.get(name, ABSENT)
                if not (type(both[0]) is str and both[0] == both[1]):
                    yield from self.differences(*both, merges, (*path, name))
        elif not (_is_same(expected, stored) or (merges and expected is None and stored is ABSENT)):
            yield Difference(path, _text(expected), _text(stored))


def _is_same(one: Any, other: Any) -> bool:
    kinds = {type(one), type(other)}
    if float in kinds and kinds <= {int, float}:
        return math.isclose(one, other, rel_tol=_TOLERANCE)
    if kinds == {list}:
        return len(one) == len(other) and all(map(_is_same, one, other))
    if kinds == {dict}:
        return one.keys() == other.keys() and all(_is_same(one[name], other[name]) for name in one)
    return len(kinds) == 1 and bool(one == other)


def _text(value: Any) -> bytes | None:
    return None if value is ABSENT else msgspec.json.encode(value)
