"""What a source's thread sees of the sink. One batch is written while the next is gathered."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import lru_cache
from typing import Any

from rdi.collector.events.rows import Rows
from rdi.collector.events.runs import OpenRun, entry_of, parts_of
from rdi.collector.sink.backpressure import Backpressure, Load
from rdi.collector.sink.progress import StreamProgress, Tally
from rdi.collector.sink.watermark import Watermark
from rdi.collector.sink.writer import Sink
from rdi.errors import Trouble
from rdi.redis.resp import Command, pack_command
from rdi.report import Collecting
from rdi.store.meter import now_ms
from rdi.store.streams import scripts
from rdi.store.streams.keys import Keys
from rdi.transform.events import passes
from rdi.transform.events.passes import Mark, Reading
from rdi.transform.events.single_events import Event as Event

log = logging.getLogger(__name__)

BATCH_BYTES = 2**20


@lru_cache(maxsize=4096)
def _xadd_format(stream: str) -> bytes:
    """A stream's XADD as a format for the key and the value, at half the cost of packing each anew."""
    packed = pack_command(("XADD", stream, "*", "key", "", "value", "")).replace(b"%", b"%%")
    return b"$%d\r\n%b\r\n".join(packed.rsplit(b"$0\r\n\r\n", 2))


class Feed:
    def __init__(
        self, sink: Sink, backpressure: Backpressure, prefix: str, keys: Keys, status: Collecting
    ) -> None:
        self.status = status
        self.outage: Trouble | None = None
        self.notices: list[Trouble] = []  # troubles that do not stop the collection
        self.while_blocked: Callable[[], None] | None = None  # called each second that a write blocks
        self.watermark = Watermark()
        self.captured_nests: set[str] = set()  # the tables whose runs say `nest_is_captured`
        self._sink = sink
        self._backpressure = backpressure
        self._prefix = prefix
        self._keys = keys
        self._announcement = pack_command(("XADD", keys.news, "MAXLEN", 1, "*", "new", "stream"))
        self._announced: set[str] = set()
        self._loop = asyncio.get_running_loop()
        self._writing: Future[None] | None = None
        self._progress: dict[str, StreamProgress] = {}
        self._start_batch()

    def _start_batch(self) -> None:
        self._commands: list[bytes] = []
        self._state_updates: dict[str, str | None] = {}  # None removes a field
        self._runs: dict[str, OpenRun] = {}  # by stream
        self._loads: dict[str, Load] = {}
        self._bytes = 0

    @property
    def stored(self) -> dict[str, str]:
        """The source's state, as far as the RDI database has taken it."""
        return self._sink.state

    def add(self, table: str, op: str, events: list[Event]) -> None:
        """Adds Debezium's events to the batch, and flushes a full one. `table` is schema.table."""
        if events:
            stream = self._close_run(table)
            xadd = _xadd_format(stream)
            commands = [xadd % (len(key), key, len(value), value) for key, value in events]
            self._commands += commands
            self._count(stream, op, len(commands), len(commands), sum(map(len, commands)))

    def add_rows(self, table: str, rows: Rows, reading: Reading | None = None) -> None:
        """Adds rows, then flushes a full batch. Rows with a reading make exactly one entry."""
        if not rows.count:
            return
        is_nested = table in self.captured_nests
        if reading:
            stream = self._close_run(table)
            op = "" if reading.verification else rows.op  # its rows are no events
            self._count(stream, op, 1, rows.count, self._append(stream, entry_of(rows, reading, is_nested)))
            return
        stream = self._prefix + table
        entries = size = 0
        for count, part in parts_of(rows):
            run = self._runs.get(stream)
            is_alike = run and run.layout is rows.layout and run.nest_is_captured == is_nested
            if not (run and is_alike and run.has_room(count, len(part))):
                self._close_run(table)
                run = self._runs[stream] = OpenRun(rows, nest_is_captured=is_nested)
                entries += 1
                size += sum(map(len, rows.layout.spelled))
            run.add(count, part)
            size += len(part)
        self._count(stream, rows.op, entries, rows.count, size)

    def add_mark(self, table: str, mark: Mark) -> None:
        stream = self._close_run(table)
        self._count(stream, "", 1, 0, self._append(stream, passes.entry_of(mark)))

    def send(self, *commands: Command) -> None:
        """Adds commands to the batch's transaction."""
        self._commands += map(pack_command, commands)

    def remember(self, **state: str) -> None:
        """Sets fields of the source's state, stored with, and never before, the events added so far."""
        self._state_updates |= state

    def forget(self, *fields: str) -> None:
        """Removes fields of the source's state, as `remember` sets them."""
        self._state_updates |= dict.fromkeys(fields)

    def sent(self, table: str) -> int:
        """How many entries this process has added to a table's stream."""
        return self._progress_of(self._prefix + table).entries

    def unwritten(self, table: str, since: int | None = None) -> tuple[int, bool]:
        """The rows that the processor has yet to acknowledge, and whether it is done with some entries.

        Those are the first `since` that were sent, by default all, and any that an earlier process left.
        """
        progress = self._progress_of(self._prefix + table)
        return progress.unwritten(
            progress.entries if since is None else since, self._backpressure, self._loop
        )

    def _progress_of(self, stream: str) -> StreamProgress:
        return self._progress.get(stream) or self._progress.setdefault(stream, StreamProgress(stream))

    def _close_run(self, table: str) -> str:
        """Ends a table's open run, so that what follows comes after it. Returns the table's stream."""
        stream = self._prefix + table
        if run := self._runs.pop(stream, None):
            self._append(stream, run.entry())
        return stream

    def _append(self, stream: str, entry: Event) -> int:
        key, value = entry
        self._commands.append(_xadd_format(stream) % (len(key), key, len(value), value))
        return len(value)

    def _count(self, stream: str, op: str, entries: int, rows: int, size: int) -> None:
        load = self._loads.get(stream) or self._loads.setdefault(stream, Load())
        progress = self._progress_of(stream)
        load.entries += entries
        load.rows += rows
        load.bytes += size
        progress.entries += entries
        progress.rows += rows
        self._bytes += size
        if rows and op:
            self.status.events[op] = self.status.events.get(op, 0) + rows
        if self._bytes >= BATCH_BYTES:
            self.flush()

    def sample_log_end(self, ask: Callable[[], Any]) -> None:
        """Samples the log's end for the watermark, by calling `ask`. Call it about once a second."""
        asked_ms = now_ms()
        self.watermark.sample(ask(), asked_ms)

    def has_read(self, position: Any, commit_ms: int | None = None) -> None:
        """Notes that the log before `position` has been added. `commit_ms` is of its last transaction."""
        self.watermark.advance(position, commit_ms)
        if not self._loads and (not self._writing or self._writing.done()):
            self.check()
            self.status.watermark_ms = self.watermark.ms

    def flush(self) -> None:
        """Starts writing the batch. Blocks while the one before is being written, as under backpressure."""
        if not (self._loads or self._commands or self._state_updates):
            return
        self._wait()
        for stream, run in self._runs.items():
            self._append(stream, run.entry())
        if any(load.rows for load in self._loads.values()):
            self.status.last_event_ms = now_ms()
        write = self._write(self._commands, self._state_updates, self._loads, self.watermark.ms)
        self._writing = asyncio.run_coroutine_threadsafe(write, self._loop)
        self._start_batch()

    def settle(self) -> None:
        """Flushes, and waits until the RDI database has everything."""
        self.flush()
        self._wait()

    def finish(self) -> None:
        """Marks a source that only takes a snapshot as finished."""
        self.settle()
        self.status.caught_up = self.status.finished = True

    def _wait(self) -> None:
        if not self._writing:
            return
        while self.while_blocked and not self._writing.done() and not wait([self._writing], 1).done:
            self.while_blocked()
        self._writing.result()

    async def _write(
        self,
        commands: list[bytes],
        updates: dict[str, str | None],
        loads: dict[str, Load],
        watermark_ms: int | None,
    ) -> None:
        await self._backpressure.admit(loads)
        if not self._announced.issuperset(loads):  # else the processor would find it at its next scan
            self._announced.update(loads)
            commands.append(self._announcement)
        if loads:
            counts = (count for load in loads.values() for count in (load.entries, load.rows))
            commands.append(scripts.ADD_DUE.inline([self._keys.due, self._keys.surplus, *loads], *counts))
        await self._sink.write(commands, updates)
        for stream, load in loads.items():
            progress = self._progress[stream]
            progress.stored = Tally(progress.stored.entries + load.entries, progress.stored.rows + load.rows)
        self.status.watermark_ms = watermark_ms

    def check(self) -> None:
        """Raises what the last write raised, for a source that has nothing to add."""
        if self._writing and self._writing.done():
            self._wait()
