"""Prints a verification's progress and its report."""

import json
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rdi.client.output import counted, remark, say, show_section, show_sections, text_section
from rdi.client.replies import Json, explain

_KINDS = ("missing", "different", "extra", "rejected")
_MOST_PLACES, _MOST_NAMED = 10, 3
_MOST_TABLES = 20  # beyond it, those that are equal are only counted
_UNFINISHED = {
    "running": "is under way",
    "cancelled": "was cancelled",
    "incomplete": "could not compare every table",
}
_PHASES = {"waiting": "Waiting", "comparing": "Comparing", "listing": "Looking for unrecorded keys"}


@contextmanager
def progress() -> Iterator[Callable[[Json], None]]:
    """A bar on a terminal. Elsewhere it only tells what the verification waits for."""
    if not sys.stderr.isatty():
        told = set()

        def tell(report: Json) -> None:
            if (cause := report["waits_for"]) and report["phase"] != "waiting" and cause not in told:
                told.add(cause)
                remark(f"waiting for {cause}")

        yield tell
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    rows = "{task.completed:,} of about {task.fields[expected]:,} rows"
    with Progress(*Progress.get_default_columns(), rows, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None, expected=0)

        def draw(report: Json) -> None:
            title = f"Waiting for {report['waits_for']}" if report["waits_for"] else _PHASES[report["phase"]]
            expected = report["expected_rows"]
            bar.update(
                task,
                description=escape(title),
                completed=report["rows"],
                total=expected + 1,
                expected=expected,
            )

        yield draw


def show_report(pipeline: str, report: Json) -> None:
    tables = report["tables"]
    listed = {name: each for name, each in tables.items() if len(tables) <= _MOST_TABLES or _is_notable(each)}
    headings = ("Name", "Result", "Rows", *map(str.title, _KINDS), "Repaired")
    rows = (
        [
            name,
            _result(each),
            f"{each['rows']:,}",
            *(_counts(each[kind]) for kind in _KINDS),
            each["repaired"] or None,
        ]
        for name, each in listed.items()
    )
    show_section("Tables", headings, rows)
    _show_lines("Examples", _examples(listed, _KINDS))
    _show_lines("In no record, so perhaps another program's", _unrecorded(listed))
    _show_lines("Left out", _left_out(tables))
    _show_lines(
        "Problems",
        [f"{name}: {explain(each['problem'])}" for name, each in listed.items() if each["problem"]],
    )
    say("\n" + "\n".join(_conclusion(pipeline, report)))


def _is_notable(table: Json) -> bool:
    return table["status"] not in ("equal", "cancelled") or bool(table["unrecorded"])


def _show_lines(title: str, lines: list[str]) -> None:
    show_sections([text_section(title, lines)])


def _counts(counts: Json) -> str:
    return ", ".join(counted(count, unit) for unit, count in counts.items())


def _quoted(text: str | None) -> str:
    return "nothing" if text is None else json.dumps(text, ensure_ascii=False)


def _place(example: Json) -> str:
    key = example["key"] if example["key"].isprintable() else _quoted(example["key"])
    return key if example["member"] is None else f"{_quoted(example['member'])} in {key}"


def _examples(tables: Json, kinds: tuple[str, ...]) -> list[str]:
    lines = []
    for name, table in tables.items():
        own = sorted(
            (each for each in table["examples"] if each["kind"] in kinds),
            key=lambda each: kinds.index(each["kind"]),
        )
        lines += [f"{name}:"] * bool(own)
        has_targets = len({each["target"] for each in own} - {""}) > 1
        for each in own:
            where = f" (in {each['target']})" if has_targets and each["target"] else ""
            note = f": {each['note']}".replace("\n", " ") if each["note"] else ""
            lines.append(f"  {each['kind']:<9}  {_place(each)}{where}{note}")
            for field in each["fields"]:
                sides = f"expected {_shown(field['expected'])}, stored {_shown(field['stored'])}"
                lines.append(f"{'':15}{field['field']}: {sides}")
    return lines


def _shown(text: str | None) -> str:
    """A document's value is JSON already."""
    return text if text and text.isprintable() and text == text.strip() else _quoted(text)


def _unrecorded(tables: Json) -> list[str]:
    lines = []
    for name, table in tables.items():
        if count := sum(table["unrecorded"].values()):
            places = [_place(each) for each in table["examples"] if each["kind"] == "unrecorded"][
                :_MOST_PLACES
            ]
            more = f", and {count - len(places):,} more, which `-o json` names" if count > len(places) else ""
            lines.append(f"{name}: {_counts(table['unrecorded'])}: {', '.join(places)}{more}")
    return lines


def unrecorded_in(report: Json) -> list[str]:
    return [
        f"{name}: {_counts(each['unrecorded'])}"
        for name, each in report["tables"].items()
        if each["unrecorded"]
    ]


def _result(table: Json) -> str:
    if table["status"] != "equal" or not table["left_out"]:
        return str(table["status"])
    return "equal in part" if table["rows"] else "left out"


def _naming(tables: list[str]) -> str:
    return "".join(f" --table {shlex.quote(name)}" for name in tables)


def _left_out(tables: Json) -> list[str]:
    return [
        f"{name}: {each['what']}" + (f" ({each['count']:,})" if each["count"] else "")
        for name, table in tables.items()
        for each in table["left_out"]
    ]


def _conclusion(pipeline: str, report: Json) -> Iterator[str]:
    tables, status = report["tables"], report["status"]
    extent = f"{counted(report['rows'], 'rows')} of {counted(len(tables), 'tables')}"
    found, repaired = counted(report["differences"], "differences"), report["repaired"]
    command = f"redis-di verify {shlex.quote(pipeline)}"
    if status == "equal":
        caveat = ", apart from what is left out" if _left_out(tables) else ""
        yield (
            f"The target equals the source in {extent}{caveat}."
            if report["rows"]
            else "No row was compared, and nothing differs."
        )
    elif status == "repaired":
        yield f"Found and repaired {found} in {extent}."
    elif status == "differs":
        yield f"Found {found} in {extent}" + (f", and repaired {repaired:,}." if report["repair"] else ".")
    else:
        yield f"The verification {_UNFINISHED[status]}. It has found {found} in {extent}."
        if report["waits_for"]:
            yield f"It {'waits' if status == 'running' else 'was waiting'} for {report['waits_for']}."
    rejected = sum(sum(each["rejected"].values()) for each in tables.values())
    if report["differences"] > rejected and not report["repair"]:
        differing = [name for name, each in tables.items() if each["status"] == "differs"]
        flags = _naming(differing) if len(differing) <= _MOST_NAMED else ""
        yield f"To write what differs, run `{command}{flags} --repair`."
    if rejected:
        yield "A job gives nothing for a row that it rejects: correct the job or the row."
    if report["unrecorded"]:
        first = _naming([name for name, each in tables.items() if each["unrecorded"]][:1])
        yield f"To remove a table's unrecorded keys, run `{command}{first} --repair --remove-unrecorded`."
