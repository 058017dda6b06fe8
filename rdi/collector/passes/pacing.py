"""Decides how many rows a pass reads at once, and when: it spares the source, and the table's own changes."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from rdi.collector.passes.reading import Query

_CHUNK_SECONDS = 0.1
_CHUNK_BYTES = 2**22
FIRST_ROWS, _FEWEST_ROWS = 250, 50
_QUEUED_SECONDS = 0.3  # of the processor's work
_FIRST_WINDOW, _LEAST_WINDOW = 3000, 300
_FEW_ROWS = 600
_CHUNKS_A_WINDOW = 3
_LONGEST_ROUND_TRIP = 2.0
_PAUSE_A_SECOND = 3  # so that reads take a quarter of the time
_SHORTEST_REST_MS, _LONGEST_REST_MS = 250, 300_000


def next_limit(limit: int, query: Query) -> int:
    """The rows of a table's next chunk, judged by the one before."""
    rows, size = max(1, query.spool.rows), max(1, query.spool.bytes)
    # Where the server is far away, a short chunk would be mostly waiting.
    seconds = min(1, _CHUNK_SECONDS + query.opening_seconds)
    in_time = rows * seconds / max(1e-6, query.seconds - query.opening_seconds)
    return max(1, int(min(max(_FEWEST_ROWS, in_time), rows * _CHUNK_BYTES / size, 4 * limit)))


def next_rest_ms(rest_ms: int, took_ms: int, was_hurried: bool) -> int:
    """How long a table rests after a repair. It doubles while triggers keep coming."""
    longest = min(_LONGEST_REST_MS, max(2000, 10 * took_ms))
    return min(longest, max(_SHORTEST_REST_MS, 2 * rest_ms)) if was_hurried else _SHORTEST_REST_MS


class Throttle:
    """The user's cap on all passes, a verification's `own` cap, and the share of time for unasked passes."""

    def __init__(self, rows_a_second: int | None) -> None:
        self._rate = rows_a_second
        self._capped_until = self._own_until = self._spared_until = 0.0

    def limit(self, rows: int, own: int | None = None) -> int:
        return min([rows, *(max(1, int(rate * _CHUNK_SECONDS)) for rate in (self._rate, own) if rate)])

    def free_at(self, is_urgent: bool, own: int | None = None) -> float:
        return max(self._capped_until, 0 if is_urgent else self._spared_until, self._own_until if own else 0)

    def count_rows(self, rows: int, began: float, own: int | None = None) -> None:
        if self._rate:
            self._capped_until = max(self._capped_until, began) + rows / self._rate
        if own:
            self._own_until = max(self._own_until, began) + rows / own

    def count_time(self, seconds: float, now: float) -> None:
        self._spared_until = now + seconds * _PAUSE_A_SECOND


class _Sent(NamedTuple):
    is_written: Callable[[], bool]
    rows: int
    bytes: int
    at: float
    in_line: int  # the rows that were unwritten then, with its own


class Window:
    """Bounds the rows of passes that wait in the streams, by the speed at which the processor takes them."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._size = float(_FIRST_WINDOW)
        self._round_trip = _LONGEST_ROUND_TRIP  # the least that any rows took; it is no queueing
        self._sent: deque[_Sent] = deque()
        self._rows = self._bytes = 0

    @property
    def share(self) -> int:
        """The most rows for one chunk."""
        return int(self._size / _CHUNKS_A_WINDOW)

    @property
    def is_empty(self) -> bool:
        return not self._sent

    def age(self, now: float) -> float:
        return now - self._sent[0].at

    def has_room(self, rows: int) -> bool:
        return self._rows + rows <= self._size and self._bytes < self._most_bytes

    def add(self, is_written: Callable[[], bool], rows: int, size: int, now: float) -> None:
        self._rows += rows
        self._bytes += size
        self._sent.append(_Sent(is_written, rows, size, now, self._rows))

    def update(self, now: float) -> None:
        while self._sent and self._sent[0].is_written():
            sent = self._sent.popleft()
            self._rows -= sent.rows
            self._bytes -= sent.bytes
            took = max(1e-3, now - sent.at)
            # What so few rows take is not our doing, and it may have grown with the load of changes.
            longest = _LONGEST_ROUND_TRIP if sent.in_line <= _FEW_ROWS else self._round_trip
            self._round_trip = min(longest, took)
            allowed = self._round_trip + max(_QUEUED_SECONDS, self._round_trip)
            fitting = sent.in_line / took * allowed
            # A few rows that went quickly tell nothing against a large window.
            if fitting > self._size or took > allowed:
                self._size = max(_LEAST_WINDOW, self._size / 2, min(fitting, self._size * 2))
