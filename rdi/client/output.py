"""Results on standard output, remarks on standard error. Control characters are escaped."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import typer

Rows = Iterable[Sequence[object]]
Format = Literal["table", "json", "yaml"]


class Section(NamedTuple):
    """A part of a command's output, as lines that are safe to print."""

    title: str  # empty for the fields at the top
    headings: list[str]  # of a table, and the rule under them
    rows: list[str]
    note: str = ""  # follows the title

    def lines(self) -> list[str]:
        if not self.title:
            return self.rows
        title = f"{self.title}: {self.note}".rstrip()
        return ["", title, *(f"  {line}" for line in (*self.headings, *self.rows))]


def fields_section(fields: Mapping[str, object]) -> Section:
    return Section("", [], _aligned([f"{name}:", _cell(value)] for name, value in fields.items()))


def table_section(title: str, headings: Sequence[str], rows: Rows) -> Section:
    lines = _table(headings, rows)
    return Section(title, lines[:2], lines[2:])


def text_section(title: str, paragraphs: Iterable[str]) -> Section:
    return Section(title, [], [_printable(line) for each in paragraphs for line in each.split("\n")])


def counted(count: int, plural: str) -> str:
    singular = plural.replace("children", "child").removesuffix("s")
    return f"{count:,} {singular if count == 1 else plural}"


def say(text: str) -> None:
    typer.echo("\n".join(map(_printable, text.split("\n"))))


def remark(text: str) -> None:
    typer.echo("\n".join(map(_printable, text.split("\n"))), err=True)


def show(data: object, form: Format, headings: Sequence[str], rows: Rows) -> None:
    if form == "json":
        typer.echo(json.dumps(data, indent=2))
    elif form == "yaml":
        from rdi.pipeline.files.export import as_yaml

        typer.echo(as_yaml(data), nl=False)
    else:
        say("\n".join(_table(headings, rows)))


def show_sections(sections: Iterable[Section]) -> None:
    for section in sections:
        if section.rows:
            say("\n".join(section.lines()))


def show_fields(fields: Mapping[str, object]) -> None:
    show_sections([fields_section(fields)])


def show_section(title: str, headings: Sequence[str], rows: Rows) -> None:
    """Prints a table under a title, or nothing if there are no rows."""
    show_sections([table_section(title, headings, rows)])


def _table(headings: Sequence[str], rows: Rows) -> list[str]:
    rule = ["-" * len(heading) for heading in headings]
    return _aligned([list(headings), rule, *([_cell(value) for value in row] for row in rows)])


def _aligned(rows: Iterable[list[str]]) -> list[str]:
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ",".join(map(_cell, value)) or "-"
    if isinstance(value, dict):
        return _printable(json.dumps(value, ensure_ascii=False))
    return "-" if value is None or value == "" else _printable(str(value))


def _printable(line: str) -> str:
    if line.isprintable():
        return line
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)
