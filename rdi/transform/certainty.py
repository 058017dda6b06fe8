"""Tells what of an output has no one right value, so that no comparison can judge it."""

from dataclasses import dataclass

from rdi.transform.dependencies import Dependencies
from rdi.transform.expected import Expectation, Expected
from rdi.transform.expressions.base import Path
from rdi.transform.outputs.effects import Effects
from rdi.transform.outputs.output import Output


@dataclass
class Certainty:
    _dependencies: Dependencies
    _output: Output

    def __post_init__(self) -> None:
        self._doubts: dict[str | None, str] = {}

    @property
    def left_out(self) -> str:
        """Why the whole output cannot be compared, if so."""
        output = self._output
        if output.appends:
            return "it is a stream"
        if output.placement.is_archive:
            return "it is an archive"
        if not output.destinations_are_stable:
            return "its key depends on a lookup, uuid() or the time"
        if self._dependencies.filters_events:
            return "a filter depends on the kind of change, the old row, a lookup or the time"
        return ""

    def expectation(self, effects: Effects) -> Expectation:
        output, spec = self._output, self._output.spec
        rows: list[Expected] = [each for own in (effects.expected or {}).values() for each in own]
        expectation = Expectation(spec.connection, output.label, effects.placement, rows, self.left_out)
        if not effects.placement.key_columns:
            expectation.unsure_value = "the table has no key, so several rows may give one"
        elif column := spec.args.value or spec.args.score:
            expectation.unsure_value = self._of_field(column)
        elif output.has_irregular_rows:
            expectation.unsure_value = self._of_field(None)
        else:
            doubts = {path[0]: self._of_field(path[0]) for path in effects.fields}
            expectation.unsure = {name: doubt for name, doubt in doubts.items() if doubt}
        if expire := output.expire:
            expectation.has_sure_ttl = not (expire.expression.volatile or self._doubt(set(expire.reads)))
        return expectation

    def _of_field(self, name: str | None) -> str:
        """`name` is as it is stored, or None for the whole row."""
        if name not in self._doubts:
            columns = [column for column, alias in self._output.spec.mapping or () if alias == name]
            paths: set[Path] = {()} if name is None else {(each,) for each in columns or [name]}
            full = self._dependencies.full_rows
            self._doubts[name] = self._doubt({("after", *path) for path in paths} if full else paths)
        return self._doubts[name]

    def _doubt(self, wanted: set[Path]) -> str:
        expressions, has_lookup = self._dependencies.expressions(wanted)
        if has_lookup:
            return "it depends on a lookup"
        if any(each.expression.volatile for each in expressions):
            return "it depends on uuid() or the time"
        if self._dependencies.tells_events_apart(wanted):
            return "it depends on the kind of change, or on the old row"
        return ""
