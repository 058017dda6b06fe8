"""Reads the values of a row's columns back from its key or member, and spells a key from them."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import groupby, islice
from typing import NamedTuple
from uuid import UUID

from rdi.collector.tables.checks import KeyedTable
from rdi.errors import ConfigurationError
from rdi.pipeline import jobs
from rdi.transform.expressions.base import name_in
from rdi.transform.outputs.key_pieces import Field, Piece, Pieces, column_pieces, key_pieces

_MOST_READINGS = 40
# Not char(n), which may be padded, nor citext.
_is_plain_text = re.compile(r"(tiny|medium|long)?text|(varchar|character varying).*").fullmatch
_is_integer = re.compile(r"(tiny|small|medium|big)?int(eger)?").fullmatch
_FRACTIONAL = "decimal", "float", "double"  # as MySQL names them
_spells_integer = re.compile(r"[+-]?[0-9]+").fullmatch
_spells_number = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?").fullmatch


class Slot(NamedTuple):
    column: str | None  # None for a computed value


Template = tuple[str | Slot, ...]


def key_template(job: jobs.Job | None, spec: jobs.Write, table: KeyedTable) -> Template:
    if job and (nest := spec.nest):
        return _template(
            job, table, (f"{nest.parent.table}:{nest.parent_key}:", *column_pieces(job, nest.child_key))
        )
    if job and spec.key:
        return _template(job, table, key_pieces(job, spec.key))
    return _joined([table.name.name, *(each for name in table.key for each in (f":{name}:", Slot(name)))])


def member_template(job: jobs.Job | None, spec: jobs.Write, table: KeyedTable) -> Template:
    column = spec.nest.nesting_key if spec.nest else spec.args.member
    return _template(job, table, column_pieces(job, column)) if job and column else ()


def _template(job: jobs.Job, table: KeyedTable, pieces: Pieces) -> Template:
    columns, is_full = [each.name for each in table.columns or ()], job.source.row_format == "full"
    names = {("table",): table.name.name, ("schema",): table.name.schema, ("db",): table.name.db}
    rows = (("after",), ("key",)) if is_full else ((),)

    def part(piece: Piece) -> str | Slot:
        if not isinstance(piece, Field):
            return piece if isinstance(piece, str) else Slot(None)
        if is_full and (name := names.get(piece.path)):  # type: ignore[arg-type]
            return name
        column = name_in(columns, piece.path[-1]) if piece.path and piece.path[:-1] in rows else None
        return Slot(column if column in columns else None)

    return _joined(list(map(part, pieces)))


def _joined(parts: list[str | Slot]) -> Template:
    """Joins fixed texts that are side by side."""
    joined: list[str | Slot] = []
    for is_text, alike in groupby(parts, lambda part: isinstance(part, str)):
        run = list(alike)
        joined += ["".join(map(str, run))] if is_text else run
    return tuple(joined)


def require_numbers(table: KeyedTable, values: Mapping[str, str]) -> None:
    """The servers refuse other values that do not fit, but MySQL takes any text for an indexed number."""
    types = {each.name: each.type for each in table.columns or ()}
    for name, text in values.items():
        column_type = types.get(name_in(list(types), name), "")
        is_whole = _is_integer(column_type) or column_type in ("year", "bit")
        spells = _spells_integer if is_whole else _spells_number
        if (is_whole or column_type in _FRACTIONAL) and not spells(text.strip()):
            raise ConfigurationError(
                f'"{text}" is no value of {name}, whose type is {column_type}',
                f"give a {'whole ' if is_whole else ''}number",
            )


def as_in_key(table: KeyedTable, values: Mapping[str, str]) -> dict[str, str]:
    """A user's values as a key spells them, as far as that is known. A date, for one, is a number there."""
    types = {each.name: each.type for each in table.columns or ()}
    spelled = {}
    for name, text in values.items():
        column_type = types.get(name, "")
        with suppress(ValueError):  # the server reads more spellings than we do
            if _is_integer(column_type):
                spelled[name] = str(int(text))
            elif column_type == "uuid":
                spelled[name] = str(UUID(text))
            elif _is_plain_text(column_type):
                spelled[name] = text
    return spelled


def spell(template: Template, values: Mapping[str, str]) -> str | None:
    """None unless the values fill every slot."""
    parts = [each if isinstance(each, str) else values.get(each.column or "") for each in template]
    return None if None in parts else "".join(map(str, parts))


def readings(template: Template, text: str) -> list[dict[str, str]]:
    """Each way in which columns' values could give the text, as `a:b:c` may be cut at either colon.

    Where there are too many, the one reading names no column, and so stands for any row.
    """
    cuts = list(islice(_cuts(template, text), _MOST_READINGS + 1))
    if len(cuts) > _MOST_READINGS:
        return [{}]
    return [dict(cut) for cut in dict.fromkeys(cuts)]


def _cuts(template: Template, text: str) -> Iterator[tuple[tuple[str, str], ...]]:
    if not _fits(template, text):
        return
    if not template:
        yield ()
    elif isinstance(first := template[0], str):
        yield from _cuts(template[1:], text[len(first) :])
    else:
        for end in range(0 if template[1:] else len(text), len(text) + 1):
            for rest in _cuts(template[1:], text[end:]):
                yield ((first.column, text[:end]), *rest) if first.column else rest


def _fits(template: Template, text: str) -> bool:
    """Whether any values give the text. It never backtracks, and so keeps `_cuts` out of dead ends."""
    at, is_anchored = 0, True
    for part in template:
        if isinstance(part, str):
            if (is_anchored and not text.startswith(part, at)) or (at := text.find(part, at)) < 0:
                return False
            at += len(part)
        is_anchored = is_anchored and isinstance(part, str)
    if is_anchored:
        return at == len(text)
    return not isinstance(last := template[-1], str) or text.endswith(last)
