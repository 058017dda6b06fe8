"""Finds the rows that give a key, and what the key holds that no row gives.

Values that are read from a key, a member or a list of owners only name candidates. The job then tells which
of those rows give the key.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

from rdi.collector.tables.browsing import Unsearchable
from rdi.collector.tables.checks import KeyedTable
from rdi.errors import RdiError
from rdi.pipeline import jobs
from rdi.service.explain.key_values import Template, as_in_key, key_template, member_template, readings, spell
from rdi.service.explain.sources import Found, Sources
from rdi.service.explain.steps import Place, Trace, Tracer
from rdi.service.explain.stored import MOST_OWNERS, Stored, key_of_owner
from rdi.transform.claims import Destination, Placement
from rdi.transform.outputs.locator import BOOKKEEPING_PREFIX
from rdi.transform.outputs.owners import owner_of

MOST_ROWS = 1000  # of one search, and of a key's members or children
_MOST_NAMED_ROWS = 10  # of --where, of a shared key's owners, and of a stream
_MOST_LOOKUPS = 100  # of single members or children


class Writer(NamedTuple):
    """One output of one table."""

    table: KeyedTable
    target: str
    placement: Placement
    key: Template
    member: Template
    left_out: str  # why it cannot be compared

    @property
    def spells_columns(self) -> bool:
        """Whether its keys lead to their rows without a scan."""
        return any(not isinstance(part, str) and part.column for part in self.key)


class Unclaimed(NamedTuple):
    """What a target holds, and no row that was found gives."""

    place: Place
    writers: list[Writer]  # that could give it
    is_sure: bool  # that no other row does
    row: Mapping[str, str] | None  # the key of the row that left it, if that is known
    is_shared: bool = False  # other rows give it, but the value is of one that does not


@dataclass
class Tracking:
    """One look at the sources and the targets."""

    _sources: Sources
    _tracer: Tracer
    _targets: Mapping[str, Stored]
    _deadline: float  # by time.monotonic; no search begins later
    is_of_rows: bool = False  # and not of a key
    no_such_row: str = ""  # says so, if the row that was asked about does not exist
    traces: dict[tuple[str, bytes], Trace] = field(default_factory=dict)  # of the rows that bear on it
    asked_rows: set[tuple[str, bytes]] = field(default_factory=set)  # all of whose keys are compared
    keys: set[str] = field(default_factory=set)  # of the other rows, only these keys are
    writers: list[Writer] = field(default_factory=list)
    unclaimed: list[Unclaimed] = field(default_factory=list)
    doubts: dict[str, None] = field(default_factory=dict)  # why rows may have been missed
    notes: dict[str, None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._fitting: dict[str, list[Writer]] = {}  # by key
        self._searched: dict[object, bool] = {}
        self._given: dict[Place, set[bytes]] = {}  # with the owners' names
        self._filled: set[object] = set()  # as `_spot` names them

    async def of_key(self, name: bytes) -> None:
        key = name.decode(errors="backslashreplace")
        self.keys.add(key)
        if key.encode() != name or key.startswith(BOOKKEEPING_PREFIX):
            await self._of_impossible_key(name, key)
            return
        self.writers = await self._writers_of(key)
        for writer in self.writers:
            # A key that spells no column would take a scan, where its owners name the rows.
            needs_scan = writer.placement.kind == "key" and readings(writer.key, key) == [{}]
            if not (needs_scan and await self._targets[writer.target].owners(writer.placement, (key, ""))):
                await self._search_key(writer, key)
        for target, stored in self._targets.items():
            try:
                await self._look_in(stored, key)
            except RdiError as error:
                if any(each.target == target for each in self.writers):
                    raise
                self.notes[f"a target that gets no such key was not read: {error.message}"] = None

    async def _look_in(self, stored: Stored, key: str) -> None:
        target = stored.target
        placements = [each.placement for each in self.writers if each.target == target]
        if not (redis_type := await stored.type_of(key)):
            for placement in placements:
                if placement.kind == "key":  # its list of owners may have outlasted it
                    await self._account_for(Place(target, placement, (key, "")), is_stored=False)
                    break
            return
        placements += [each.description.placement for each in await stored.recorders(key)]
        # The first of each shape, as those of today's outputs come first.
        shapes = {
            (each.kind, each.path): each for each in reversed(placements) if each.redis_type == redis_type
        }
        for placement in shapes.values():
            await self._account_for_parts(stored, placement, key)
        is_given = any(each.target == target and each.destination[0] == key for each in self._given)
        if not (shapes or is_given):
            await self._account_for(Place(target, Placement("", "key", redis_type, ""), (key, "")))

    async def _of_impossible_key(self, name: bytes, key: str) -> None:
        is_text = key.encode() == name
        self.notes["it is named as OpenRDI's own bookkeeping" if is_text else "it is not UTF-8 text"] = None
        for target, stored in self._targets.items():
            if redis_type := await stored.type_of(name):
                self.notes[f"it is a {redis_type} in {target}"] = None

    async def of_rows(self, table: KeyedTable, where: Mapping[str, str]) -> None:
        self.is_of_rows = True
        self.writers = await self._writers(table)
        found, is_all = self._sources.find(table, where, _MOST_NAMED_ROWS, is_spelled_as_key=False)
        if not is_all:
            self.doubts[f"more rows have these values; only the first {len(found)} were checked"] = None
        if not found:
            values = ", ".join(f'{name} = "{text}"' for name, text in where.items())
            self.no_such_row = f"{table.name} has no such row ({values})"
        places = []
        for each in found:
            self._keep(trace := await self._tracer.trace(each))
            self.asked_rows.add(each.name)
            places += trace.places
        for writer in () if found else self.writers:  # a row that is gone may have left its key
            key, member = (spell(each, as_in_key(table, where)) for each in (writer.key, writer.member))
            if key is not None and member is not None:
                places.append(Place(writer.target, writer.placement, (key, member)))
            elif not writer.left_out:
                self.doubts[f"these values do not tell what key it had among {writer.placement.glob}"] = None
        for place in dict.fromkeys(places):
            self.keys.add(place.destination[0])
            if place.placement.redis_type != "stream":
                is_stored = await self._targets[place.target].has(place.placement, place.destination)
                await self._account_for(place, is_stored)

    async def _writers_of(self, key: str) -> list[Writer]:
        """The outputs, of any table, whose keys look like this one."""
        if key not in self._fitting:
            found = self._fitting[key] = list[Writer]()
            for table in self._sources.tables.values():
                job = self._tracer.job_of(table)
                # Only such a table's plan is compiled, as there may be thousands.
                if any(readings(key_template(job, spec, table), key) for spec in _outputs(job)):
                    found += [each for each in await self._writers(table) if readings(each.key, key)]
        return self._fitting[key]

    async def _writers(self, table: KeyedTable) -> list[Writer]:
        job, plan = self._tracer.job_of(table), await self._tracer.plan(table)
        return [
            Writer(
                table, each.spec.connection, each.effects(table.key).placement,
                key_template(job, each.spec, table), member_template(job, each.spec, table),
                plan.left_out.get(each.placement.recipe, ""),
            )
            for each in plan.outputs
        ]  # fmt: skip

    def _keep(self, trace: Trace) -> None:
        self.traces[trace.found.name] = trace
        for place in trace.places if trace.is_written else ():
            self._given.setdefault(place, set()).add(owner_of(place.placement.tag, trace.key))
            self._filled.add(_spot(place))

    async def _search_key(self, writer: Writer, key: str, member: str | None = None) -> bool:
        """Returns whether all rows that give the key, or this member of it, have been found."""
        members = [{}] if member is None else readings(writer.member, member)
        searches = product(readings(writer.key, key), members)
        return all([await self._search(writer, of_key | of_member, key) for of_key, of_member in searches])

    async def _search(self, writer: Writer, where: Mapping[str, str], key: str) -> bool:
        table, limit = writer.table, _MOST_NAMED_ROWS if writer.left_out else MOST_ROWS
        if (search := (table.name, frozenset(where.items()), key, limit)) in self._searched:
            return self._searched[search]
        if time.monotonic() > self._deadline:
            self.doubts[f"the time ran out before all searches of {table.name} were made"] = None
            return False
        try:
            found, is_all = self._sources.find(table, where, limit)
        except Unsearchable as error:
            if is_all := bool(where) and await self._search(writer, {}, key):  # a small table is read whole
                return True
            self.doubts[error.message] = None
            found = []
        if found and not is_all and not writer.left_out:
            self.doubts[f"a search of {table.name} stopped after {len(found):,} rows"] = None
        await self._confirm(found, where, key)
        self._searched[search] = is_all
        return is_all

    async def _confirm(self, found: list[Found], where: Mapping[str, str], key: str) -> None:
        for each in found:
            if each.name in self.traces:
                continue
            trace = await self._tracer.trace(each)
            is_named = bool(each.table.key) and where.keys() >= set(each.table.key)
            is_placeless = bool(where and trace.fault and not trace.places)
            if is_named or is_placeless or any(place.destination[0] == key for place in trace.places):
                self._keep(trace)

    async def _account_for_parts(self, stored: Stored, placement: Placement, key: str) -> None:
        parts = await stored.parts(placement, key, MOST_ROWS)
        places = [Place(stored.target, placement, (key, name)) for name in parts.names]
        doubted = [each for each in places if _spot(each) not in self._filled]
        # Where rows share a value, the one whose value is stored may be gone.
        if placement.tag and placement.redis_type != "set":
            doubted += [each for each in places if _spot(each) in self._filled]
        for place in doubted[:_MOST_LOOKUPS]:
            await self._account_for(place)
        if placement.kind == "key":
            return
        traced = {*doubted[:_MOST_LOOKUPS], *(each for each in places if _spot(each) in self._filled)}
        total = f"over {len(places):,}" if parts.total is None else f"{parts.total:,}"
        size = f"{'members' if placement.kind == 'member' else 'children'} in the key: {total}"
        if len(traced) == parts.total:
            self.notes[size] = None
        else:
            self.doubts[f"{size}, of which {len(traced):,} were checked for a row"] = None

    async def _account_for(self, place: Place, is_stored: bool = True) -> None:
        """Finds the row whose value belongs there. What is stored and has no row is noted as unclaimed."""
        key, member = destination = place.destination
        writers = [
            each
            for each in await self._writers_of(key)
            if _spot(Place(each.target, each.placement, destination)) == _spot(place)
        ]
        leavers = [
            (each, row) for each in writers if (row := await self._leaver(each, destination)) is not None
        ]
        is_sure = True
        for writer in writers:
            if is_stored and _spot(place) not in self._filled:
                is_sure &= await self._search_key(writer, key) or await self._search_key(writer, key, member)
        is_filled = _spot(place) in self._filled
        if leavers and (place.placement.redis_type != "set" if is_filled else is_stored):
            writer, row = leavers[0]
            own = place._replace(placement=writer.placement)
            self.unclaimed.append(Unclaimed(own, [writer], True, row or None, is_shared=is_filled))
        elif is_stored and not is_filled:
            named = (_row_named(writer, destination) for writer in writers)
            self.unclaimed.append(Unclaimed(place, writers, is_sure, next(filter(None, named), None)))

    async def _leaver(self, writer: Writer, destination: Destination) -> Mapping[str, str] | None:
        """Reads the first owners' rows. Returns the key of the last one written, if it no longer gives it."""
        placement, stored = writer.placement, self._targets[writer.target]
        listed = await stored.owners(placement, destination)
        if not (listed and key_of_owner(placement, listed[0])):
            return None
        if len(listed) > 1 and placement.kind == "key":
            count = f"{len(listed):,} rows" + " or more" * (len(listed) >= MOST_OWNERS)
            self.notes[
                f"{count} of {writer.table.name} share {destination[0]}, which has the last one written"
            ] = None
        place, gone = Place(writer.target, placement, destination), []
        for owner in listed[:_MOST_NAMED_ROWS]:
            if placement.kind != "key" and owner != listed[0] and _spot(place) in self._filled:
                break
            if owner not in self._given.get(place, ()):
                is_all = await self._search(writer, key_of_owner(placement, owner), destination[0])
                gone += [owner] if is_all and owner not in self._given.get(place, ()) else []
        if listed[0] in gone:
            return key_of_owner(placement, listed[0])
        return {} if await stored.has_leavers_value(placement, destination) else None


def _outputs(job: jobs.Job | None) -> list[jobs.Write]:
    return job.output if job else [jobs.Write()]


def _spot(place: Place) -> object:
    """The same for all outputs that write the same key, member or child."""
    return place.target, place.placement.kind, place.placement.path, place.destination


def _row_named(writer: Writer, destination: Destination) -> Mapping[str, str] | None:
    """The key of a row, if the destination spells it."""
    for of_key, of_member in product(
        readings(writer.key, destination[0]), readings(writer.member, destination[1])
    ):
        if writer.table.key and (values := of_key | of_member).keys() >= set(writer.table.key):
            return {name: values[name] for name in writer.table.key}
    return None
