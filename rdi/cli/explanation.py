"""Words the API's explanation for a terminal: the verdict and the remedy first, then the evidence."""

import json
from collections.abc import Iterator
from typing import Any

from rdi.client.replies import Json

_MOST_ROWS = 3  # in full
_MOST_LINES = 10  # of strays, and of a value's differences
_LONGEST_VALUE, _LONGEST_LINE = 60, 300
_LABEL_WIDTH = 11
_OPERATIONS = {"c": "insert", "u": "update", "d": "delete", "r": "copy"}


def lines_of(reply: Json) -> Iterator[str]:
    # A line break in a key or a reason must not pass for a line of ours.
    return (line.replace("\n", "\\n") for line in _lines(reply))


def _lines(reply: Json) -> Iterator[str]:
    yield f"{_words(reply['verdict']).upper()}: {reply['summary']}"
    if reply["waiting"]:
        yield f"Changes are waiting: {reply['waiting']}"
    yield from (f"Remedy: {each}" for each in reply["remedies"])
    for row in reply["rows"][:_MOST_ROWS]:
        yield from ("", *_row(row))
    if reply["row_count"] > _MOST_ROWS:
        yield from (
            "",
            f"{reply['row_count']:,} rows were checked. -o json shows {len(reply['rows'])} of them.",
        )
    for stray in reply["strays"][:_MOST_LINES]:
        yield from ("", *_stray(stray))
    if reply["stray_count"] > _MOST_LINES:
        yield from ("", f"{reply['stray_count'] - _MOST_LINES:,} more have no row.")
    if remarks := [*(f"Note: {each}" for each in reply["notes"]), *_tables(reply["tables"])]:
        yield from ("", *remarks)


def _row(row: Json) -> Iterator[str]:
    yield f"Row {_named(row['key']) or 'without a key'} of {row['table']}"
    yield _field("values", _value(row["values"]))
    yield _field("job", row["job"] or "none, so the defaults apply")
    yield from (_field("step", f"{step['name']}: {_step(step)}") for step in row["steps"])
    for write in row["writes"]:
        state = f": {_words(write['state']).upper()}" if write["state"] else ""
        yield _field("gives", _place(write) + state + (f" ({write['reason']})" if write["reason"] else ""))
        yield from _comparison(write) if write["state"] else ()
    yield from map(_rejection, row["rejections"])


def _step(step: Json) -> str:
    if step["outcome"] == "rejected":
        return f"REJECTS the row: {step['reason']}"
    if step["outcome"] == "filtered":
        return f"FILTERS the row out: {_one_line(step['expression'])}"
    if step["expression"]:
        return f"passes: {_one_line(step['expression'])}"
    sets = [f"{name} = {_value(value)}" for name, value in step["sets"].items()]
    changes = [
        f"{verb} {', '.join(names)}"
        for verb, names in (("sets", sets), ("removes", step["removes"]))
        if names
    ]
    return _cut("; ".join(changes), _LONGEST_LINE) or "changes nothing"


def _comparison(write: Json) -> Iterator[str]:
    if write["data_type"] == "set":
        return
    yield _field("expected", _value(write["expected"]))
    if write["data_type"] != "stream" and write["state"] != "other_type":
        yield _field("stored", "nothing" if write["stored"] is None else _value(write["stored"]))
    for each in write["differences"][:_MOST_LINES]:
        is_json = write["data_type"] == "json"
        expected, stored = _sides(each["expected"], each["stored"], is_json)
        yield _field("differs", f"{each['field'] or 'the value'}: expected {expected}, stored {stored}")
    if len(write["differences"]) > _MOST_LINES:
        yield _field("differs", f"in {len(write['differences']) - _MOST_LINES:,} more fields")


def _sides(expected: str | None, stored: str | None, is_json: bool) -> Iterator[str]:
    """Long values are shown from shortly before the place where they part."""
    pairs = enumerate(zip(expected or "", stored or "", strict=False))
    alike = next(
        (at for at, (one, other) in pairs if one != other), min(len(expected or ""), len(stored or ""))
    )
    start = alike - _LONGEST_VALUE // 3 if alike > _LONGEST_VALUE * 2 // 3 else 0
    for text in (expected, stored):
        part = _cut("..." * bool(start) + (text or "")[start:], _LONGEST_VALUE)
        yield "nothing" if text is None else part if is_json else f'"{part}"'


def _stray(stray: Json) -> Iterator[str]:
    yield f"{_place(stray)}: {_words(stray['state']).upper()} ({stray['reason']})"
    if stray["row"]:
        yield _field("of row", _named(stray["row"]))
    if stray["stored"] is not None:
        yield _field("stored", _value(stray["stored"]))
    yield from map(_rejection, stray["rejections"])


def _rejection(record: Json) -> str:
    event = _OPERATIONS.get(record["opcode"], record["opcode"])
    return _field(
        "in DLQ", f"{event} of {record['time']}, at {record['step']}: {_cut(record['reason'], _LONGEST_LINE)}"
    )


def _tables(tables: Json) -> Iterator[str]:
    for name, table in tables.items():
        copying = [table["copying"]["reason"]] if table["copying"] else []
        causes = [*copying, *(each["message"] for each in table["problems"])]
        yield f"Table {name} is {_words(table['state'])}: {'; '.join(causes)}"


def _place(part: Json) -> str:
    noun = "child" if part["data_type"] == "json" else "member"
    member = "" if part["member"] is None else f"{noun} {_value(part['member'])} of "
    return f"{member}{_words(part['data_type'])} {_cut(part['key'], _LONGEST_LINE)} in {part['target']}"


def _field(label: str, text: str) -> str:
    return f"  {label + ':':{_LABEL_WIDTH}}{text}"


def _named(key: Json) -> str:
    return ", ".join(f"{name}={_cut(str(value), _LONGEST_VALUE)}" for name, value in key.items())


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return _cut(
            "{" + ", ".join(f"{name}: {_value(each)}" for name, each in value.items()) + "}", _LONGEST_LINE
        )
    if isinstance(value, str):
        return f'"{_cut(value, _LONGEST_VALUE)}"'
    return _cut(json.dumps(value, ensure_ascii=False), _LONGEST_VALUE)


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}... ({len(text) - length:,} more)"


def _one_line(text: str) -> str:
    return _cut(" ".join(text.split()), _LONGEST_LINE)


def _words(name: str) -> str:
    return name.replace("_", " ")
