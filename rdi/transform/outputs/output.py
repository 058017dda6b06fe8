"""One redis.write of a job: turns transformed records into commands.

`locator` gives each record its destination, and `data_types` the commands that store or remove a row there.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from msgspec.structs import replace

from rdi.pipeline import jobs
from rdi.transform.blocks.evaluation import Evaluator
from rdi.transform.claims import Conditional, Destination, Placement, Wanted
from rdi.transform.documents.data_types import has_partial_document
from rdi.transform.events.decoder import Record
from rdi.transform.expected import PERSISTS, Expected
from rdi.transform.expressions.base import Failure, NullFailure, Path
from rdi.transform.outputs import owners, scripts
from rdi.transform.outputs.data_types import DataType, Json, JsonChild, Members, SortedSet, Stream, String
from rdi.transform.outputs.effects import Effects, paths_in
from rdi.transform.outputs.hidden_keys import NOTED, hidden_key
from rdi.transform.outputs.json_limits import has_warning_sign
from rdi.transform.outputs.key_columns import covers
from rdi.transform.outputs.locator import BOOKKEEPING_PREFIX, Located, Locator
from rdi.transform.outputs.merges import json_columns
from rdi.transform.values import UNAVAILABLE, UNAVAILABLE_REASON, RecordError, Row, to_text, without_unsent

# How long a deleted key's value waits, out of readers' sight, for the create of a key change.
HOLD_SECONDS = 60
_RECORDED_LEVELS = 16  # an object that is deeper in a document is recorded as one field
_MAX_SECONDS = 10**15  # Redis refuses an expiry whose milliseconds overflow


@dataclass(eq=False)
class Output:
    step: str
    spec: jobs.Write
    data_type: DataType
    locator: Locator
    placement: Placement  # with the tag that its owners have, should rows share a destination
    _table: str
    _columns_spelled_out: set[str]

    def __post_init__(self) -> None:
        self.appends = isinstance(self.data_type, Stream)
        expire = self.spec.expire
        self.expire = Evaluator.of(expire) if isinstance(expire, jobs.Expr) else None
        self.evaluators = [each for each in (self.locator.key, self.expire) if each]
        # False if a lookup or the time goes into a destination: a row that has none may have had one.
        self.destinations_are_stable = True
        # Each event adds to what is stored, as in a stream or under a random key. No record is kept of that.
        self.accumulates = self.appends
        self.has_irregular_rows = False
        self.label = self.step.split()[0]
        self._held_prefix = f"{BOOKKEEPING_PREFIX}held:{self._table}:{self.label}:"
        self._placements: dict[tuple[str, ...], Placement] = {}

    def named_fields(self, full_rows: bool) -> set[Path]:
        columns = [self.spec.args.score, *(column for column, _ in self.spec.mapping or ())]
        paths: set[Path] = {("after", name) if full_rows else (name,) for name in columns if name}
        return paths.union(self.locator.reads, *(each.reads for each in self.evaluators))

    def effects(self, key_columns: tuple[str, ...]) -> Effects:
        """Rows with no key cannot be told apart, so they are not counted as owners."""
        if key_columns not in self._placements:
            is_spelled_out = self.locator.uses_default_key or covers(self._columns_spelled_out, key_columns)
            is_shared = not self.accumulates and (self.placement.meets_others or not is_spelled_out)
            self._placements[key_columns] = replace(
                self.placement,
                key_columns=tuple(sorted(key_columns)),
                tag=self.placement.tag if is_shared else "",
            )
        return Effects(self._placements[key_columns])

    def commands(
        self, records: list[Record], old_rows: list[Record], deleted: set[int], effects: Effects
    ) -> list[list[bytes]]:
        """Returns each record's commands. The entries in `deleted` take their old row's destination."""
        destinations = self.locator(records)
        ttls = self.expire(records) if self.expire else [self.spec.expire or UNAVAILABLE] * len(records)
        old_destinations = self.destinations_of(old_rows)
        has_options = self.spec.expire is not None or self.spec.mapping is not None
        is_plain = not (old_destinations or has_options or effects.placement.tag) and self._is_plain()
        effects.records, effects.destinations = records, cast(list[Destination], destinations)
        self._note_fields(records, effects)
        write = self.data_type.write if effects.expected is None else partial(self._describe_plainly, effects)
        result = []
        for record, destination, ttl in zip(records, destinations, ttls, strict=True):
            try:
                only_stores = is_plain and record.op != "d" and not (record.has_unsent or record.removed)
                if only_stores and type(destination) is tuple:
                    result.append(write(destination[0], destination[1], record.row, record))
                    continue
                effects.begin(record)
                if record.entry in deleted:
                    result.append(self._apply(record, old_destinations[record.entry], None, ttl, effects))
                else:
                    old = old_destinations.get(record.entry)
                    result.append(self._apply(record, destination, old, ttl, effects))
                    self._precheck_new_key(record, destination, old, effects)
            except (RecordError, ValueError, TypeError, OverflowError, RecursionError) as error:
                record.failure = record.failure or (self.step, str(error))
                result.append([])
        return result

    def destinations_of(self, records: list[Record]) -> dict[int, Located]:
        return dict(zip([record.entry for record in records], self.locator(records), strict=True))

    def _note_fields(self, records: list[Record], effects: Effects) -> None:
        if self.data_type.redis_type in ("hash", Json.redis_type):
            rows = [record.row for record in records if record.after is not None and record.op != "d"]
            if not self.has_irregular_rows:
                # One row of each shape will do. Only a native collector's rows are sure to have all columns.
                shapes = map(len, rows) if records and records[0].run else map(tuple, rows)
                rows = list(dict(zip(shapes, rows, strict=True)).values())
            effects.fields = paths_in(
                map(self._mapped, rows), _RECORDED_LEVELS * isinstance(self.data_type, Json)
            )

    def _precheck_new_key(self, record: Record, new: Located, old: Located | None, effects: Effects) -> None:
        """Prechecks a moved row's new key: the row must not lose its old key for one of another type."""
        if isinstance(old, tuple) and isinstance(new, tuple) and old[0] != new[0] and record.op != "d":
            effects.prechecks[record.entry] += self.data_type.key_precheck(new[0])

    def precheck_values(
        self, records: list[Record], commands: list[list[bytes]], has_siblings: bool, effects: Effects
    ) -> None:
        """Prechecks each JSON value that the target may refuse, if its record has other commands."""
        if not isinstance(self.data_type, Json):
            return
        doubted = [
            record
            for record, own in zip(records, commands, strict=True)
            if len(own) > 1 or has_siblings or (own and b"EVALSHA" in own[0][:20])
            if has_warning_sign(record.row, b"".join(own)) and record.op != "d" and not record.failure
            # A partial update has no whole value, and one command writes its edits.
            if not has_partial_document(record)
        ]
        for record, destination in zip(doubted, self.locator(doubted) if doubted else (), strict=True):
            if isinstance(destination, tuple):
                _, member = destination
                row = self._mapped(record.row)
                effects.prechecks[record.entry] += self.data_type.value_precheck(member, row, record)

    def _is_plain(self) -> bool:
        """Whether a write needs nothing but the data type's commands."""
        return True

    def _apply(
        self, record: Record, destination: Located, old: Located | None, ttl: Any, effects: Effects
    ) -> list[bytes]:
        is_removal = record.op == "d" and not self.appends
        if isinstance(destination, Failure):
            if type(destination) is NullFailure and is_removal and self.destinations_are_stable:
                return self.leave(record, destination, old, effects)
            record.has_null_destination |= type(destination) is NullFailure
            raise RecordError(destination.reason)
        if is_removal:
            return self.leave(record, destination, old, effects)
        row = record.row
        if record.removed and self.data_type.keeps_unnamed_fields:
            row = dict.fromkeys(record.removed) | row
        row = self._mapped(row)
        vacated = self._vacated(destination, old)
        if self._lacks_values(record, row, ttl):
            return self._store_in_part(destination, vacated, row, record, ttl, effects)
        commands = self.remove(vacated, record, effects) if vacated else []
        if not has_partial_document(record):  # which makes no key
            effects.add(record, destination, "claim")
        return commands + self._store_whole(destination, row, record, ttl, effects)

    def _lacks_values(self, record: Record, row: Row, ttl: Any) -> bool:
        """Whether a write needs what the key holds already. A deleted row has no more to give."""
        if not record.has_unsent or self.accumulates or record.after is None:
            return False
        return self.data_type.needs_unsent(row) or bool(self.expire and ttl is UNAVAILABLE)

    def _store_whole(
        self, destination: Destination, row: Row, record: Record, ttl: Any, effects: Effects
    ) -> list[bytes]:
        commands = self._store(destination, row, record, ttl, effects)
        if record.reading and record.reading.keeps_ttls and ttl not in (None, UNAVAILABLE):
            return if_present(destination[0], commands, "expired", keeps_ttl=True)
        return commands

    def _store_in_part(
        self, destination: Destination, vacated: Destination | None, row: Row, record: Record, ttl: Any,
        effects: Effects,
    ) -> list[bytes]:  # fmt: skip
        """Writes a row with unsent values only where the key has them. Else it is fetched, if it can be."""
        wanted = self.wanted(record)
        if record.move_id and (vacated or record.op == "c"):
            commands = self._carry_over(record.move_id, vacated, destination[0], record, ttl, effects)
        else:
            commands = self.remove(vacated, record, effects) if vacated else []
        if wanted and (vacated or record.op == "c" or (record.run and record.run.lacks_columns)):
            effects.fetches[record.entry] = wanted
            return commands
        store = self._store(destination, row, record, ttl, effects)
        if self.data_type.fills_key:
            store = if_present(destination[0], store, "missing")
            effects.if_missing[record.entry] = wanted
        # A key that the record lacks may be another program's, or hold only another output's part.
        effects.add(record, destination, "claim", Conditional(store, wanted) if wanted else None)
        return commands if wanted else commands + store

    def wanted(self, record: Record) -> Wanted | None:
        """Names the record's row for a fetch. None if its source cannot be asked."""
        if not (record.run and record.key) or record.reading:
            return None
        return Wanted(self._table, tuple(record.key), tuple(map(to_text, record.key.values())))

    def leave(
        self, record: Record, destination: Located, old: Located | None, effects: Effects
    ) -> list[bytes]:
        """Returns the commands that only remove the row from the destinations that it has left."""
        if self.appends or type(destination) is Failure:
            return []
        is_delete = record.op == "d"
        left = [self._vacated(destination, old), destination if is_delete else None]
        move_id = record.move_id if is_delete else None
        return [
            command
            for each in left
            if isinstance(each, tuple)
            for command in self.remove(each, record, effects, move_id)
        ]

    def _vacated(self, destination: Located, old: Located | None) -> Destination | None:
        """Returns the destination that the row has left, if any. An old row without one was never written."""
        return old if isinstance(old, tuple) and old != destination and not self.appends else None

    def _store(
        self, destination: Destination, row: Row, record: Record, ttl: Any, effects: Effects
    ) -> list[bytes]:
        key, placement = destination[0], effects.placement
        if effects.expected is not None:
            self._describe(destination, row, record, self._seconds(ttl, record), effects)
        if not placement.tag:
            return self.data_type.write(*destination, row, record) + self._expiry((key,), ttl, record)
        score = self.data_type.value(row, record) if isinstance(self.data_type, SortedSet) else None
        commands = [owners.owning(placement, destination, owners.owner_of(placement.tag, record.key), score)]
        if not isinstance(self.data_type, Members):
            commands += self.data_type.write(*destination, row, record)
        # Where other outputs have parts in a key, its owners outlast it, so that those can be fetched.
        has_parts = placement.meets_others and placement.kind != "member"
        return commands + self._expiry((key,) if has_parts else owners.with_owners(key), ttl, record)

    def _describe(
        self, destination: Destination, row: Row, record: Record, ttl: int | None, effects: Effects
    ) -> None:
        assert effects.expected is not None
        if record.has_unsent and isinstance(self.data_type, String) and self.data_type.needs_unsent(row):
            return
        placement, row = effects.placement, without_unsent(row) if record.has_unsent else row
        expected = Expected(record.entry, *destination, self.data_type.value(row, record), ttl)
        if placement.tag:
            expected.owner = owners.owner_of(placement.tag, record.key)
        if placement.merges and isinstance(self.data_type, Json):
            expected.whole = tuple(json_columns(row))
        effects.expected.setdefault(record.entry, []).append(expected)

    def _describe_plainly(
        self, effects: Effects, key: str, member: str, row: Row, record: Record
    ) -> list[bytes]:
        """Stands in for the data type's `write`, and spares a mere comparison the cost of that."""
        self._describe((key, member), row, record, None, effects)
        verification = record.reading and record.reading.verification
        return (
            []
            if verification and not verification.repairs
            else self.data_type.write(key, member, row, record)
        )

    def _mapped(self, row: Row) -> Row:
        if self.spec.mapping is None:
            return row
        return {alias: row[column] for column, alias in self.spec.mapping if column in row}

    def remove(
        self, destination: Destination, record: Record, effects: Effects, move_id: str | None = None
    ) -> list[bytes]:
        effects.add(record, destination, "forget")
        if effects.expected is not None:
            removal = Expected(record.entry, *destination, None, is_removed=True)
            effects.expected.setdefault(record.entry, []).append(removal)
        return self._removal(destination, record, effects.placement, move_id)

    def remove_if_recorded(self, destination: Destination, record: Record, effects: Effects) -> None:
        commands = self._removal(destination, record, effects.placement, None)
        effects.add(record, destination, "forget", Conditional(commands))

    def _removal(
        self, destination: Destination, record: Record, placement: Placement, move_id: str | None
    ) -> list[bytes]:
        commands = []
        if move_id and self.data_type.fills_key:
            commands.append(scripts.HOLD.call((destination[0], self._held_prefix + move_id), HOLD_SECONDS))
        if placement.tag:
            return [
                *commands,
                owners.leaving(placement, destination, owners.owner_of(placement.tag, record.key)),
            ]
        return [*commands, self.data_type.delete(*destination)]

    def _carry_over(
        self, move_id: str, vacated: Destination | None, key: str, record: Record, ttl: Any, effects: Effects
    ) -> list[bytes]:
        """Brings a row's unsent values from its old key, for a source that cannot be asked for them."""
        if self.expire and ttl is UNAVAILABLE:
            raise RecordError(f"expire: the new key's TTL {UNAVAILABLE_REASON}")
        if isinstance(self.data_type, JsonChild):
            raise RecordError(f"moving the nested row {UNAVAILABLE_REASON}")
        commands = self.remove(vacated, record, effects, move_id) if vacated else []
        if self.data_type.fills_key:
            commands.append(scripts.RESTORE.call((key, self._held_prefix + move_id)))
        return commands

    def _expiry(self, keys: tuple[str | bytes, ...], ttl: Any, record: Record) -> list[bytes]:
        if (seconds := self._seconds(ttl, record)) is None:
            return []
        return [scripts.EXPIRE.call(keys, self.data_type.redis_type, *[seconds] * (seconds != PERSISTS))]

    @staticmethod
    def _seconds(ttl: Any, record: Record) -> int | None:
        """None leaves the key's TTL as it is."""
        if ttl is UNAVAILABLE or (ttl is None and record.after is None):
            return None
        if isinstance(ttl, Failure):
            raise RecordError(f"expire: {ttl.reason}")
        try:
            return PERSISTS if ttl is None else max(0, min(int(float(ttl)), _MAX_SECONDS))
        except (TypeError, ValueError, OverflowError):
            raise RecordError("the expire expression's result is not a number of seconds") from None


def if_present(key: str, commands: list[bytes], note: str, keeps_ttl: bool = False) -> list[bytes]:
    """Makes the commands count only if the key exists. If it does not, the writer gets the note."""
    keys = key, hidden_key(NOTED, key.encode())
    return [scripts.NOTE_KEY.call(keys), *commands, scripts.KEEP_AS_NOTED.call(keys, note, int(keeps_ttl))]
