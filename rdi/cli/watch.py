"""Keeps sections of output live until Ctrl-C: redrawn in place on a terminal, and appended anywhere else."""

import contextlib
import signal
import sys
import textwrap
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from rich.console import Console
from rich.live import Live
from rich.text import Text

from rdi.client.output import Section, say, show_sections, text_section
from rdi.client.replies import ApiError
from rdi.errors import RdiError

_PAUSE_SECONDS = 2
_LATE_SECONDS = 10
_REFUSED_LOGIN = (401, 403)


class _Frame(NamedTuple):
    sections: list[Section]
    read_at: datetime


def watch(read: Callable[[], list[Section]], most_wanted: Sequence[str]) -> None:
    """`most_wanted` has the titles of the sections that get room first."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the terminal is restored
    console, frames = Console(), _frames(read)
    with contextlib.suppress(KeyboardInterrupt):
        if sys.stdout.isatty() and not console.is_dumb_terminal:
            _redraw(console, frames, most_wanted)
        else:
            for sections, read_at in frames:
                say(f"--- {read_at.isoformat(timespec='seconds')} ---")
                show_sections(sections)
                say("")


def _frames(read: Callable[[], list[Section]]) -> Iterator[_Frame]:
    """A first read that fails is most often a typo. Later, the error stands in place of outdated figures."""
    sections = read()
    while True:
        yield _Frame(sections, datetime.now().astimezone())
        time.sleep(_PAUSE_SECONDS)
        try:
            sections = read()
        except RdiError as error:
            if isinstance(error, ApiError) and error.status_code in _REFUSED_LOGIN:
                raise
            sections = [text_section("Errors", [str(error)])._replace(note="trying again")]


def _redraw(console: Console, frames: Iterator[_Frame], most_wanted: Sequence[str]) -> None:
    frame = next(frames)

    def screen() -> Text:
        width, height = console.size
        lines, left_out = fitted(frame.sections, most_wanted, width, max(1, height - 1))
        return Text("\n".join([*lines, _footer(frame, left_out)]), no_wrap=True, overflow="ellipsis")

    # Its own thread draws, so the screen follows the window's size also while the service is silent.
    with Live(console=console, screen=True, refresh_per_second=2, get_renderable=screen):
        while True:
            frame = next(frames)


def _footer(frame: _Frame, left_out: list[str]) -> str:
    age = time.time() - frame.read_at.timestamp()
    late = f", NO ANSWER FOR {age:.0f}s" if age > _LATE_SECONDS else ""
    hidden = f" No room for {', '.join(left_out)}." if left_out else ""
    return f"As of {frame.read_at:%H:%M:%S}{late}. Ctrl-C ends.{hidden}"


def fitted(
    sections: list[Section], most_wanted: Sequence[str], width: int, height: int
) -> tuple[list[str], list[str]]:
    """Returns at most `height` lines, and the titles of the sections that got none."""
    sections = [_wrapped(each, width) for each in sections]
    if len(whole := [line for each in sections for line in each.lines()]) <= height:
        return whole, []
    rank = {title: place for place, title in enumerate(most_wanted)}
    shown: dict[str, int] = {}  # how many rows, by title
    ranked, room = sorted(sections, key=lambda each: rank.get(each.title, len(rank))), height
    for wanted in ([each for each in ranked if each.title in rank], ranked):
        for each in (each for each in wanted if each.title not in shown):
            # A table is of use with its headings and a few rows. The header goes whole, as far as it can.
            head = bool(each.title) + bool(each.headings)
            rows = min(len(each.rows), 3 if each.title else height, room - head)
            if rows > 0:
                shown[each.title], room = rows, room - head - rows
        while room and (cut := [each for each in wanted if 0 < shown.get(each.title, 0) < len(each.rows)]):
            shown[min(cut, key=lambda each: shown[each.title]).title] += 1
            room -= 1
    lines = [line for each in sections if each.title in shown for line in _cut(each, shown[each.title])]
    return lines, [each.title for each in ranked if each.title not in shown]


def _wrapped(section: Section, width: int) -> Section:
    """A table's rows may be cut off at the right, but sentences end in their remedy."""
    if section.headings or not section.title:
        return section
    wrapper = textwrap.TextWrapper(max(20, width - 2), subsequent_indent="    ", break_on_hyphens=False)
    return section._replace(rows=[line for row in section.rows for line in wrapper.wrap(row)])


def _cut(section: Section, rows: int) -> list[str]:
    """Also leaves out the empty line above the title, and the rule under the headings."""
    count = f"{rows:,} of {len(section.rows):,} lines" if rows < len(section.rows) else ""
    note = ", ".join(filter(None, [section.note, count]))
    shorter = Section(section.title, section.headings[:1], section.rows[:rows], note)
    return list(filter(None, shorter.lines()))
