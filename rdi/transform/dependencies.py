"""Traces a job's fields back through its blocks, to the event's fields that they depend on."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from rdi.transform.blocks import dropped_events
from rdi.transform.blocks.evaluation import Evaluator
from rdi.transform.blocks.lookup import Lookup
from rdi.transform.blocks.standard import Block, Filter, Map, RenameField, SetField, in_envelope
from rdi.transform.expressions.base import Path
from rdi.transform.values import Row

_OF_THE_EVENT = ((), ("opcode",), ("before",))


@dataclass(frozen=True)
class Dependencies:
    blocks: Sequence[Block]
    full_rows: bool

    def _normalized(self, paths: Iterable[Path]) -> set[Path]:
        return in_envelope(paths) if self.full_rows else set(paths)

    def _backwards(self, wanted: Iterable[Path]) -> Iterator[tuple[Block, set[Path]]]:
        """Each block from the last, with the fields after it that matter."""
        for block in reversed(self.blocks):
            yield block, (wanted := self._normalized(wanted))
            wanted = block.inputs(wanted)

    def fields(self, wanted: set[Path]) -> set[Path]:
        """The event's fields on which the `wanted` fields after the last block depend."""
        for block in reversed(self.blocks):
            wanted = block.inputs(self._normalized(wanted))
        return self._normalized(wanted)

    def columns(self, fields: set[Path]) -> set[str] | None:
        """The columns among an event's fields; None if any may be."""
        if self.full_rows:
            fields = {path[1:] for path in fields if path[:1] in ((), ("before",), ("after",))}
        return None if () in fields else {path[0] for path in fields}

    def spelled_columns(self, fields: set[Path]) -> set[str]:
        """The columns that an event's fields name. A reference to the whole row names none."""
        return {column for path in fields for column in self.columns({path}) or ()}

    def named_fields(self, by_outputs: set[Path]) -> set[Path]:
        """The event's fields to which a block or an output refers."""
        named = by_outputs
        for block in reversed(self.blocks):
            named = block.inputs(self._normalized(named)) | block.named
        return self._normalized(named)

    def expressions(self, wanted: set[Path]) -> tuple[list[Evaluator], bool]:
        """The expressions that go into the wanted fields, and whether a lookup does."""
        feeding = [(block, block.feeding(paths)) for block, paths in self._backwards(wanted)]
        own = [each for block, evaluators in feeding if not isinstance(block, Lookup) for each in evaluators]
        return own, any(evaluators for block, evaluators in feeding if isinstance(block, Lookup))

    def needed_blocks(self, wanted: set[Path]) -> list[Block]:
        """The blocks that make the wanted fields, with no filter."""
        return [
            block
            for block, paths in reversed(list(self._backwards(wanted)))
            if not isinstance(block, Filter)
            if isinstance(block, RenameField) or not isinstance(block, SetField) or block.sets_any(paths)
        ]

    def compared_columns(self, evaluators: Iterable[Evaluator]) -> set[str] | None:
        wanted = _compared(evaluators)
        for block in reversed(self.blocks):
            wanted = block.inputs(self._normalized(wanted)) | _compared(block.evaluators)
        wanted = self._normalized(wanted)
        return self.columns(
            {("after", *path[1:]) if self.full_rows and path[:1] == ("key",) else path for path in wanted}
        )

    def _before(self, block: Block) -> "Dependencies":
        return Dependencies(self.blocks[: self.blocks.index(block)], self.full_rows)

    def filtered_fields(self) -> set[Path]:
        """The event's fields on which a filter's verdict depends."""
        filters = (block for block in self.blocks if isinstance(block, Filter))
        return {path for block in filters for path in self._before(block).fields(set(block.reads))}

    def _reads_event(self, block: Filter) -> bool:
        """Whether a filter can tell one operation from another. That `after` is null tells a delete."""
        fields = self._before(block).fields(set(block.reads))
        return self.full_rows and any(path[:1] in _OF_THE_EVENT or path == ("after",) for path in fields)

    def _judges_events(self, block: Filter) -> bool:
        """Whether the verdict depends on more than the row."""
        expressions, has_lookup = self._before(block).expressions(set(block.reads))
        is_volatile = any(each.expression.volatile for each in (*expressions, *block.evaluators))
        return is_volatile or has_lookup or self._reads_event(block)

    @cached_property
    def filters_events(self) -> bool:
        return any(self._judges_events(block) for block in self.blocks if isinstance(block, Filter))

    def removes_rows(self, block: Filter) -> bool:
        """Whether a row that fails the filter loses its keys."""
        return not (block.keeps_stored or self._judges_events(block))

    def tells_events_apart(self, wanted: set[Path]) -> bool:
        """Whether the wanted fields may differ between an update and a read of the same row."""
        return self.full_rows and any(path[:1] in _OF_THE_EVENT for path in self.fields(wanted))

    def may_drop(self, op: str, envelope: Row) -> bool:
        """Whether the job's filters may single out a delete ("d") or a TRUNCATE ("t") for dropping."""
        for block in self.blocks:
            if not (self.full_rows and isinstance(block, Filter)) or self.removes_rows(block):
                continue
            earlier = self._before(block)
            if op == "t":
                can_tell = block.judges_metadata and not any(map(earlier._sets, block.reads))
            else:
                fields = earlier.fields(set(block.reads))
                can_tell = any(path[:1] in (*_OF_THE_EVENT, ("after",)) for path in fields)
            if can_tell and dropped_events.may_drop(block, op, envelope, earlier._sets):
                return True
        return False

    def _sets(self, path: Path) -> bool:
        return any(block.sets(path) for block in self.blocks)

    @property
    def builds_irregular_rows(self) -> bool:
        return any(isinstance(block, Map) and not isinstance(block.tree, dict) for block in self.blocks)


def _compared(evaluators: Iterable[Evaluator]) -> set[Path]:
    return {path for each in evaluators for path in each.expression.compares}
