"""Runs one table's records through its job: first the `blocks`, then each output in `outputs.output`.

When a change may move a row to another destination, the old row runs through the job too, as a "shadow". The
outputs then know which key or member to remove. `unwritten` deals with the records that no output stores.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import cast

from msgspec.structs import replace

from rdi.errors import Trouble
from rdi.transform.batch import (
    FILTERED,
    IGNORED,
    Fault,
    KeyShape,
    Prepared,
    Subject,
    Truncation,
    Upkeep,
    Writes,
)
from rdi.transform.blocks.decimal_columns import DecimalColumns
from rdi.transform.blocks.evaluation import Evaluator
from rdi.transform.blocks.standard import Block, Filter, RemoveField
from rdi.transform.certainty import Certainty
from rdi.transform.dependencies import Dependencies
from rdi.transform.events.decoder import Origin, Record
from rdi.transform.events.passes import Mark, MarkSource, Reading
from rdi.transform.expressions.base import Path, name_in
from rdi.transform.outputs.data_types import json_path_of
from rdi.transform.outputs.nesting import children_rule
from rdi.transform.outputs.output import Output
from rdi.transform.paths import pop_path
from rdi.transform.tables import Table
from rdi.transform.unwritten import Share, Unwritten, shadow_of
from rdi.transform.values import UNAVAILABLE, RecordError, Row, to_text

Fresh = Callable[[list[Record]], Iterable[Record]]  # decodes records anew, since jobs change them in place


class Plan:
    def __init__(
        self, table: Table, job: str, full_rows: bool, blocks: list[Block], outputs: list[Output],
        is_external: bool, can_fetch: bool = False,
    ) -> None:  # fmt: skip
        self.table = table
        self.job = job
        self.outputs = outputs
        self.default_key_connections = {
            each.spec.connection for each in outputs if each.locator.uses_default_key
        }
        # Why the table cannot have its default keys, given its key columns.
        self.key_trouble: Callable[[tuple[str, ...]], Trouble | None] = lambda _: None
        self._full_rows = full_rows
        self.blocks = blocks
        self._can_fetch = can_fetch
        self._connections = list(dict.fromkeys(each.spec.connection for each in outputs))
        self._dependencies = dependencies = Dependencies(blocks, full_rows)
        placing = {path for output in outputs for path in output.locator.reads}
        reads = dependencies.fields(placing)
        self._delete_needs_old_row = full_rows and any(path[:1] in ((), ("after",)) for path in reads)
        # The columns that decide a row's destination, in the job's letter case; None when any may.
        self.destination_columns = dependencies.columns(reads)
        # Those that a key, a member or a filter names. Without one, a row would seem to have no place.
        self.deciding_columns = dependencies.spelled_columns(reads | dependencies.filtered_fields())
        named = {path for output in outputs for path in output.named_fields(full_rows)}
        self.named_columns = dependencies.spelled_columns(dependencies.named_fields(named))
        self._placing_blocks = dependencies.needed_blocks(placing)
        filters = [block for block in blocks if isinstance(block, Filter)]
        self._row_filters = set(filter(dependencies.removes_rows, filters))
        self._rewrites_opcode = full_rows and any(block.sets(("opcode",)) for block in blocks)
        probe = self._envelope(Record(0, "d", Origin(db=table.db, schema=table.schema), None, None, None))
        self._drops_deletes = dependencies.may_drop("d", probe)
        self._drops_truncates = self._drops_deletes or dependencies.may_drop("t", probe)
        self.drops_reads = dependencies.may_drop("r", probe)  # so no pass or fetch gives what an event did
        # An archive has rows that the source no longer has.
        self.is_archive = self._drops_deletes or self._rewrites_opcode
        removals = (block.path for block in blocks if isinstance(block, RemoveField))
        self._removed = [path[1:] for path in removals if path[0] == "after" and path[1:]]
        compared = dependencies.compared_columns(each for output in outputs for each in output.evaluators)
        self._decimals = None if compared == set() else DecimalColumns(compared, is_external, full_rows)
        self._trace_destinations()
        for output in outputs:
            output.placement = replace(
                output.placement, is_archive=self.is_archive or output.placement.is_archive
            )
            output.has_irregular_rows = output.placement.is_irregular or dependencies.builds_irregular_rows
        self._subjects: dict[Origin, Subject] = {}
        self._certainties = {output: Certainty(dependencies, output) for output in outputs}

    @property
    def left_out(self) -> dict[str, str]:
        """By recipe, the outputs that cannot be compared, and why."""
        reasons = {output: each.left_out for output, each in self._certainties.items()}
        return {output.placement.recipe: f"{output.label}: {why}" for output, why in reasons.items() if why}

    def _trace_destinations(self) -> None:
        """Makes each expression that feeds a destination mark the text that a null has gone into."""
        steps: list[Evaluator] = []
        for output in self.outputs:
            feeding, has_lookup = self._dependencies.expressions(output.locator.reads)
            steps += feeding
            is_volatile = any(
                each.expression.volatile for each in filter(None, [output.locator.key, *feeding])
            )
            output.destinations_are_stable = not (has_lookup or is_volatile)
            output.accumulates |= is_volatile
        steps_spell_nulls = any(each.expression.strict() is not each.expression for each in steps)
        keys = [output.locator.key for output in self.outputs if output.locator.key]
        for evaluator in {*keys, *(steps if steps_spell_nulls else ())}:
            evaluator.trace_nulls(may_read_null_text=steps_spell_nulls)

    async def apply(self, records: list[Record], into: Prepared, fresh: Fresh) -> None:
        if not records:
            return
        if self._decimals:
            self._decimals.mark(records)
        key = next((record.key for record in records if record.key), None)
        if trouble := self.key_trouble(tuple(key or ())):
            raise RecordError(str(trouble))
        shares = [
            Share(each, each.effects(tuple(key or ()))) for each in self._outputs_for(records[0].reading)
        ]
        for share in shares if _is_described(records[0], into) else ():
            share.effects.expected = {}
        sound = [record for record in records if not record.failure]
        shadows = [shadow_of(record) for record in sound if record.before and self._needs_shadow(record)]
        excluded: set[int] = set()
        live = await self._transform(sound, excluded)
        old_rows = await self._transform(shadows, set()) if shadows else []
        deleted = self._settle_deletes(live, shadows, old_rows) if shadows else set()
        entries = [record.entry for record in live]
        for share in shares:
            commands = share.output.commands(live, old_rows, deleted, share.effects)
            share.output.precheck_values(live, commands, len(shares) > 1, share.effects)
            share.commands = dict(zip(entries, commands, strict=True))

        outcomes = into.outcomes
        for record in live:
            outcomes[record.entry] = record.op
        if len(live) < len(records) or any(record.failure for record in live):
            unwritten = Unwritten(shares, old_rows, deleted, self._transform, self._place, self.is_archive)
            await unwritten.settle(records, set(entries), excluded, lambda some: self._anew(some, fresh))
            for record in records:
                if record.failure:
                    into.faults[record.entry] = Fault(self.job, *record.failure)
                outcomes[record.entry] = (
                    record.op if record.entry in unwritten.fetched else outcomes[record.entry] or FILTERED
                )
        self._add_writes(shares, self.key_shape(key), records, into)

    def _outputs_for(self, reading: Reading | None) -> list[Output]:
        if reading and reading.verification:
            return [output for output, certainty in self._certainties.items() if not certainty.left_out]
        return [
            output
            for output in self.outputs
            if not reading or reading.mode == "copy" or not output.accumulates
            if not reading or reading.recipes is None or output.placement.recipe in reading.recipes
        ]

    def _anew(self, records: list[Record], fresh: Fresh) -> list[Record]:
        again = list(fresh(records))
        for record in again:
            record.failure = None
        if self._decimals:
            self._decimals.mark(again)
        return again

    def _needs_shadow(self, record: Record) -> bool:
        before, after = record.before or {}, record.after or {}
        if record.op == "d":
            return self._delete_needs_old_row
        columns = before if self.destination_columns is None else self.destination_columns
        if record.op == "u":
            for column in columns:
                name = column if column in before else name_in(before, column)
                if name in before and before[name] != after.get(name):
                    return True
        return False

    async def _transform(self, records: list[Record], excluded: set[int]) -> list[Record]:
        """Runs the job's blocks. Adds to `excluded` the entries whose row a filter keeps out."""
        return await self._run(self.blocks, records, excluded)

    async def _place(self, records: list[Record]) -> list[Record]:
        """Runs only the blocks that decide the records' destinations."""
        return await self._run(self._placing_blocks, records, set())

    async def _run(self, blocks: Sequence[Block], records: list[Record], excluded: set[int]) -> list[Record]:
        for record in records:
            row = record.after if record.op != "d" or record.is_shadow else record.before
            record.data = self._envelope(record) if self._full_rows else row or {}
        for block in blocks:
            given, records = records, await block.run(records)
            if len(records) < len(given) and block in self._row_filters:
                passed = {record.entry for record in records}
                excluded.update(each.entry for each in given if each.entry not in passed and not each.failure)
        if self._full_rows:
            return [record for record in records if _unwrap(record, self._removed)]
        for record in records:
            record.row = record.data
        return records

    def _envelope(self, record: Record) -> Row:
        origin = record.origin
        envelope = {
            "key": record.key, "before": record.before, "after": record.after,
            "opcode": record.op, "db": origin.db, "table": self.table.name,
        }  # fmt: skip
        if origin.schema is not None:
            envelope["schema"] = origin.schema
        return envelope

    @staticmethod
    def _settle_deletes(live: list[Record], shadows: list[Record], old_rows: list[Record]) -> set[int]:
        """Drops or rejects each delete whose shadow was. Returns the deletes that their shadow locates."""
        shadowed = {shadow.entry for shadow in shadows}
        deletes = {each.entry: each for each in live if each.after is None and each.entry in shadowed}
        placed = {old.entry for old in old_rows}
        for shadow in shadows:
            if shadow.entry in deletes and shadow.failure:
                deletes[shadow.entry].failure = shadow.failure
        live[:] = [record for record in live if record.entry not in deletes or record.entry in placed]
        return deletes.keys() & placed

    def key_shape(self, key: Row | None) -> KeyShape | None:
        if not key:
            return None
        numeric = tuple(type(value) is int for value in key.values())
        return KeyShape(str(self.table), self.table.name, tuple(key), numeric)

    def _subject(self, origin: Origin, into: Prepared) -> Subject:
        if origin not in self._subjects:
            source = MarkSource(origin.connector, origin.name, origin.db, origin.schema, origin.table)
            recipes = tuple(output.placement.recipe for output in self.outputs)
            self._subjects[origin] = Subject(
                str(self.table), self.table, into.batch.stream, source, recipes, self._can_fetch
            )
        return self._subjects[origin]

    def _add_writes(
        self, shares: list[Share], shape: KeyShape | None, records: list[Record], into: Prepared
    ) -> None:
        """Each of the job's targets gets writes, even empty ones, as its record counts a pass's runs."""
        first, start = records[0], len(into.actions)
        for connection in self._connections:
            mine = [share for share in shares if share.output.spec.connection == connection]
            if not (mine and _is_described(first, into)):
                into.actions.append(self._writes(connection, mine, shape, first, into))
                continue
            for share in mine:
                into.actions.append(writes := self._writes(connection, [share], shape, first, into))
                writes.expectation = self._certainties[share.output].expectation(share.effects)
        if first.reading and first.reading.verification:
            _leave_uncounted(records, cast(Writes, into.actions[start]), into)

    def _writes(
        self, connection: str, shares: list[Share], shape: KeyShape | None, first: Record, into: Prepared
    ) -> Writes:
        commands = shares[0].commands if shares else {}
        for share in shares[1:]:
            for entry, more in share.commands.items():
                commands.setdefault(entry, []).extend(more)
        if any(share.is_unordered for share in shares):
            commands = dict(sorted(commands.items()))
        writes = Writes(
            connection, self.job, self._subject(first.origin, into), list(commands), list(commands.values()),
            shape if connection in self.default_key_connections else None, reading=first.reading,
            unsure=tuple(share.output.placement.recipe for share in shares if share.is_unsure),
        )  # fmt: skip
        for share in shares:
            effects = share.effects
            writes.claims += [] if share.output.accumulates else effects.claims()
            writes.if_missing |= {entry: wanted for entry, wanted in effects.if_missing.items() if wanted}
            into.fetches += effects.fetches.values()
            for entry, precheck in effects.prechecks.items():
                if precheck and entry in commands and entry not in into.faults:
                    writes.prechecks.setdefault(entry, []).extend(precheck)
        return writes

    def lose(self, record: Record, into: Prepared) -> None:
        """Takes note of a record on which the job has raised, so that not even its key is known."""
        shares = [Share(each, each.effects(()), is_unsure=record.op == "r") for each in self.outputs]
        self._add_writes(shares, None, [record], into)

    def mark(self, mark: Mark, origin: Origin, entry: int, into: Prepared) -> None:
        keeps_history = any(output.accumulates or output.placement.is_archive for output in self.outputs)
        subject = self._subject(origin, into)
        upkeep = Upkeep(
            mark.kind, subject, self.job, entry, self._connections, mark.of, mark.runs, keeps_history
        )
        if mark.of and mark.of.verification:
            upkeep.left_out = self.left_out
            upkeep.connection_of = {each.placement.recipe: each.spec.connection for each in self.outputs}
        into.actions.append(upkeep)

    def truncate(self, record: Record, into: Prepared) -> None:
        into.outcomes[record.entry] = FILTERED if self._drops_truncates else "t"
        removing = [output for output in self.outputs if not output.accumulates]
        if self._drops_truncates or not removing:
            return
        if self._rewrites_opcode:
            reason = "TRUNCATE was not applied: the job rewrites deletes, and the event names no rows"
            into.faults[record.entry] = Fault(self.job, removing[0].step, reason)
            return
        upkeep = Upkeep(
            "truncate", self._subject(record.origin, into), self.job, record.entry, self._connections
        )
        upkeep.truncations = list(map(self._truncation, removing))
        into.actions.append(upkeep)

    def _truncation(self, output: Output) -> Truncation:
        spec, placement = output.spec, output.placement
        truncation = Truncation(spec.connection, str(self.table), self.table.name, placement.redis_type)
        truncation.has_known_shape = bool(spec.nest.segments) if spec.nest else not spec.key
        if spec.nest:
            truncation.table, truncation.parent_key = spec.nest.parent.table, spec.nest.parent_key
            truncation.path = json_path_of(placement.path)
        elif placement.children:
            truncation.children = children_rule(placement.children)
        return truncation


def _is_described(record: Record, into: Prepared) -> bool:
    return into.is_preview or bool(record.reading and record.reading.verification)


def _leave_uncounted(records: list[Record], writes: Writes, into: Prepared) -> None:
    """A verification's rows go into its report, and into no counter or DLQ."""
    writes.rows = len(records)
    for record in records:
        into.outcomes[record.entry] = IGNORED
        if fault := into.faults.pop(record.entry, None):
            key = {name: value for name, value in (record.key or {}).items() if value is not UNAVAILABLE}
            writes.rejected.append((", ".join(f"{name}={to_text(key[name])}" for name in key), fault))


def _unwrap(record: Record, removed: list[Path]) -> bool:
    """Takes the final opcode and row from a full record's envelope. `removed` are fields of `after`."""
    op, row = record.data.get("opcode", record.op), record.data.get("after")
    if not isinstance(op, str | None) or not isinstance(row, dict | None):
        record.failure = "transform", "the opcode must be text and after must be an object"
    elif op not in ("r", "c", "u", "d"):
        record.failure = "transform", f"the opcode must be r, c, u or d, not {op!r}"
    else:
        before = record.data.get("before")
        old = before if isinstance(before, dict) else {}
        if removed and (row is None or op == "d"):  # the old row stands in, and must not bring them back
            old = dict(old)
            for path in removed:
                pop_path(old, path)
        if row is None:
            record.row = old
        else:
            record.row = old | row if op == "d" else row
        record.op = op
    return record.failure is None
