"""One table's record in one target. lua/record.lua has its layout."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, Literal

import msgspec
from hiredis import ReplyError

from rdi.errors import RdiError
from rdi.redis.resp import Command
from rdi.redis.scripts import Script, TargetScript
from rdi.transform.claims import Placement
from rdi.transform.expressions.base import Path
from rdi.transform.outputs.fields import MAX_FIELDS

_CLAIM = TargetScript(__file__, "record", "claim")
_FORGET = TargetScript(__file__, "record", "forget")
_FOLLOW_PASS = TargetScript(__file__, "record", "follow_pass")
_DISSOLVE = TargetScript(__file__, "record", "dissolve")
_LOOK_UP = Script(__file__, "record", "look_up")
_DESCRIBE = Script(__file__, "describe")
REVIVE = Script(__file__, "record", "revive")

NO_EDITION = b"\0\0"
CLAIMS_A_CALL = 2000  # Lua passes at most 8,000 arguments on
BUCKETS_A_CALL = 200
FEWEST_TO_PRUNE = 5000
_KEPT = "kept:"

Ask = Callable[[list[Command]], Awaitable[list[Any]]]
# retired: a pass has begun since. condemned: that pass has ended, so the entries' keys are to be removed.
# dissolving: the entries are to be forgotten, or moved to another edition.
# pruning: the entries whose keys have not expired are moving to a current edition.
# emptied: it has no entries, but `revive` may bring some back.
Phase = Literal["retired", "condemned", "dissolving", "pruning", "emptied"]


class Description(msgspec.Struct, frozen=True):
    placement: Placement
    fields: tuple[Path, ...] = ()
    is_kept: bool = False  # its rows were seen again, but not written again

    @property
    def name(self) -> str:
        return _KEPT * self.is_kept + self.placement.name


class Edition(msgspec.Struct):
    """The claims that one output has made since a pass began."""

    count: int
    phase: Phase | None = None
    into: int | None = None
    description: Description = msgspec.field(default=None)  # type: ignore[assignment]

    @property
    def placement(self) -> Placement:
        return self.description.placement

    @property
    def is_claim(self) -> bool:
        return self.is_current or self.is_retired

    @property
    def is_current(self) -> bool:
        return self.phase in (None, "pruning")

    @property
    def is_retired(self) -> bool:
        """Also while it is being joined with another retired edition."""
        return self.phase == "retired" or self.into is not None


class State(msgspec.Struct):
    buckets: int = 1
    editions: dict[int, Edition] = {}
    pass_id: str = msgspec.field(default="", name="pass")
    runs: int = 0
    entries_before: int = 0  # when that pass began
    unsure: dict[str, bool] = {}  # the recipes for which that pass met a row with no computable key
    copied: dict[str, bool] = {}  # the recipes of which a pass has ended
    identity: str = ""
    is_held: bool = False  # a removal waits for `reset --force`
    entries: int = 0
    entries_swept: int = 0  # after the last sweep

    def fields_of(self, recipe: str) -> tuple[Path, ...]:
        own = (each.description for each in self.editions.values() if each.placement.recipe == recipe)
        return tuple(dict.fromkeys(path for each in own for path in each.fields))


class Fate(msgspec.Struct, omit_defaults=True):
    phase: Phase
    into: int | None = None


class PassStep(msgspec.Struct, omit_defaults=True):
    kind: Literal["begin", "run", "end", "swept", "other"]
    pass_id: str = ""
    runs: int = 0
    entries: int = 0
    identity: str | None = None
    is_held: bool = False
    unsure: Sequence[str] = ()
    copied: dict[str, bool] = {}
    fates: dict[int, Fate] = {}


class TableRecord:
    """Builds the record's commands, and knows its state as of the last read."""

    def __init__(self, key: str, ask: Ask) -> None:
        self.key = key
        self.state = State()
        self._ask = ask
        self._current: dict[str, tuple[Description, set[Path], bytes]] = {}  # by name

    async def load(self) -> State:
        await self.look_up([])
        current = (each.description for each in self.state.editions.values() if each.is_current)
        self._current = {each.name: _described(each) for each in current}
        return self.state

    async def look_up(self, fingerprints: Sequence[bytes]) -> list[Edition | None]:
        """Also reads the state anew, as an emptied target gives the editions' numbers out again."""
        calls: list[Command] = [("EVAL", _DESCRIBE.source, "1", self.key)]
        calls += [("EVAL", _LOOK_UP.source, "1", self.key, each) for each in _packed(fingerprints)]
        (state, *descriptions), *answers = [checked(self.key, each) for each in await self._ask(calls)]
        self.state = msgspec.json.decode(state, type=State)
        for number, text in zip(descriptions[::2], descriptions[1::2], strict=True):
            self.state.editions[int(number)].description = msgspec.json.decode(text, type=Description)
        codes = b"".join(answers)
        numbers = (int.from_bytes(codes[at : at + 2], "little") for at in range(0, len(codes), 2))
        return list(map(self.state.editions.get, numbers))

    @property
    def current(self) -> list[Description]:
        return [description for description, _, _ in self._current.values()]

    def describe(self, description: Description) -> bool:
        """Adds an output's fields to those of its current edition. Returns whether anything is new."""
        if not (known := self._current.get(description.name)):
            self._current[description.name] = _described(description)
            return True
        earlier, fields, _ = known
        if fields.issuperset(description.fields) or len(fields) >= MAX_FIELDS:
            return False
        united = tuple(dict.fromkeys(earlier.fields + description.fields))
        self._current[description.name] = _described(msgspec.structs.replace(earlier, fields=united))
        return True

    def claiming(self, name: str, fingerprints: Sequence[bytes], is_new: bool) -> list[bytes]:
        """Call `describe` first, which tells whether the description `is_new`."""
        text, packed = self._current[name][2], list(_packed(fingerprints)) or [b""] * is_new
        return [_CLAIM.call((self.key,), each, name, text, int(is_new)) for each in packed]

    async def adopt(self, description: Description, fingerprints: Sequence[bytes]) -> None:
        """Claims with no fence, which is safe before a pass: that decides what becomes of each."""
        text = msgspec.json.encode(description)
        for each in _packed(fingerprints):
            call = "EVAL", _CLAIM.source, "1", self.key, each, description.name, text, "0"
            checked(self.key, (await self._ask([call]))[0])

    def note_size(self, entries: int) -> None:
        self.state.entries = entries

    @property
    def needs_pruning(self) -> bool:
        """Whether it may be mostly of keys that have expired, and so would grow without bound."""
        is_large = self.state.entries > 2 * max(self.state.entries_swept, FEWEST_TO_PRUNE)
        return is_large and any(each.placement.expires for each in self.current)

    def forgetting(self, fingerprints: Sequence[bytes], remembered_at: int | None = None) -> list[bytes]:
        time = () if remembered_at is None else (remembered_at,)
        return [_FORGET.call((self.key,), each, *time) for each in _packed(fingerprints)]

    def following(self, step: PassStep) -> bytes:
        return _FOLLOW_PASS.call((self.key,), msgspec.json.encode(step))

    def dissolving(self, first_bucket: int) -> bytes:
        return _DISSOLVE.call((self.key,), first_bucket, BUCKETS_A_CALL)


def checked(key: str, reply: Any) -> Any:
    if isinstance(reply, ReplyError):
        raise damaged(key, str(reply))
    return reply


def damaged(key: str, error: str) -> RdiError:
    return RdiError(
        f"the target cannot use {key}, which records the keys that we wrote: {error}",
        "keep other programs from writing keys that start with __rdi:, and rename that key",
    )


def _described(description: Description) -> tuple[Description, set[Path], bytes]:
    return description, set(description.fields), msgspec.json.encode(description)


def _packed(fingerprints: Sequence[bytes]) -> Iterator[bytes]:
    for start in range(0, len(fingerprints), CLAIMS_A_CALL):
        yield b"".join(fingerprints[start : start + CLAIMS_A_CALL])
