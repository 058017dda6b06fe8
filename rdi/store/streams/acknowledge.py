"""The acknowledge stage, after the write: one script fills the DLQ, counts, and deletes a batch's entries."""

import logging
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

import msgspec
from xxhash import xxh3_64_hexdigest

from rdi.pipeline.config import Processors
from rdi.redis.link import Link
from rdi.store.meter import now_ms
from rdi.store.retry import Retrier
from rdi.store.streams import scripts
from rdi.store.streams.dlq import DROPPED
from rdi.store.streams.keys import GROUP, is_text
from rdi.store.streams.lease import Ownership, owned
from rdi.store.streams.notes import running
from rdi.transform.batch import DUPLICATE, FILTERED, Batch, Fault, Prepared
from rdi.transform.events.decoder import is_null, peek_event
from rdi.transform.events.single_events import Event, events_of

log = logging.getLogger(__name__)

_KEPT_KEY_BYTES = 1000
_MOST_COUNTED_ROWS = 10_000
_FINGERPRINT_DIGITS = 12  # as in lua/count_rows.lua
_COUNTER_OF = {
    "r": "inserted",
    "c": "inserted",
    "u": "updated",
    "d": "deleted",
    "t": "deleted",
    FILTERED: "filtered",
    DUPLICATE: "deduplicated",
}


class Receipt(NamedTuple):
    """The command that acknowledges a written batch. It is small, so the batch can be freed."""

    command: bytes
    dlq: str | None  # the DLQ that the command adds to, if any
    markers: dict[str, str]


class Acknowledger:
    def __init__(self, link: Link, ownership: Ownership, retry: Retrier, settings: Processors) -> None:
        self._link = link
        self._ownership = ownership
        self._retry = retry
        self._settings = settings
        self._dlqs: set[str] = set()

    def receipt(self, written: Prepared) -> Receipt:
        batch, keys, settings = written.batch, self._ownership.keys, self._settings
        counts, rejections = _counts(written), []
        if written.faults:
            _log_faults(written)
        faults = _to_queue(written, settings.dlq_max_messages)
        if settings.error_handling == "dlq":
            rejections = [
                _within_size(_rejection(*event, fault), settings.dlq_max_bytes) for event, fault in faults
            ]
            counts[DROPPED] = len(written.faults) - len(faults)
        rows = (xxh3_64_hexdigest(key)[:_FINGERPRINT_DIGITS] for (key, _), _ in faults if not is_null(key))
        arrival, sequence = batch.last_id.split("-")
        dlq = keys.dlq(batch.stream)
        command = scripts.ACKNOWLEDGE.inline(
            [keys.meta, batch.stream, dlq, keys.counters(batch.stream), keys.due, keys.surplus,
             keys.rejected_rows],
            self._ownership.token, GROUP, batch.consumer, f"{arrival}-{int(sequence) + 1}", arrival,
            msgspec.json.encode({name: count for name, count in counts.items() if count > 0}),
            batch.rows - len(batch.keys),
            "".join(rows), min(settings.dlq_max_messages, _MOST_COUNTED_ROWS),
            2 * len(rejections[0]) if rejections else 1,
            *(word for fields in rejections for pair in fields.items() for word in pair),
        )  # fmt: skip
        return Receipt(command, dlq if rejections else None, written.markers)

    async def acknowledge(self, receipts: list[Receipt]) -> None:
        """Sends the receipts. Calls must come in read order, with at most one receipt a stream."""
        commands = [receipt.command for receipt in receipts]
        if words := [word for receipt in receipts for pair in receipt.markers.items() for word in pair]:
            commands.insert(0, running(self._ownership, [("HSET", self._ownership.keys.markers, *words)]))
        if grown := {receipt.dlq for receipt in receipts if receipt.dlq}:
            self._dlqs |= grown
            await self._bound_dlqs(*commands)
        else:
            await self._send(*commands)

    async def adopt_dlqs(self) -> None:
        """Finds the existing DLQs at the start of a term, and trims those that are past the limits."""

        async def find() -> None:
            keys = self._ownership.keys
            async for page in self._link.scan(keys.dlq(keys.stream_pattern), "stream"):
                self._dlqs.update(filter(is_text, (name.decode(errors="surrogateescape") for name in page)))

        await self._retry(self._link, find)
        if self._dlqs:
            await self._bound_dlqs()

    async def _bound_dlqs(self, *first: bytes) -> None:
        keys, settings, is_done = self._ownership.keys, self._settings, False
        while not is_done:
            pairs = (
                key for dlq in self._dlqs for key in (dlq, keys.counters(dlq.removeprefix(keys.dlq(""))))
            )
            bound = scripts.BOUND_DLQS.inline(
                [keys.meta, keys.dlq_sizes, *pairs],
                self._ownership.token, settings.dlq_max_messages, settings.dlq_max_bytes,
            )  # fmt: skip
            is_done, of_other_writers = (await self._send(*first, bound))[-1]
            self._dlqs.update(map(bytes.decode, of_other_writers))
            first = ()

    async def _send(self, *commands: bytes) -> list[Any]:
        return list(map(owned, await self._retry(self._link, lambda: self._link.send(*commands))))


def _counts(written: Prepared) -> Counter[str]:
    outcomes = Counter(written.outcomes)
    outcomes.subtract(written.outcomes[entry] for entry in written.faults)
    counts = Counter(rejected=len(written.faults))
    for outcome, name in _COUNTER_OF.items():
        counts[name] += outcomes[outcome]
    counts["total"] = counts.total()
    return counts


def _to_queue(written: Prepared, most: int) -> list[tuple[Event, Fault]]:
    """The newest that fit, in their order. As in lua/bound_dlqs.lua, rows that were read give way first."""
    faults = list(_with_events(written.batch, sorted(written.faults.items())))
    if len(faults) <= most:
        return faults
    is_change = [peek_event(value).op != "r" for (_, value), _ in faults]
    return [faults[at] for at in sorted(sorted(range(len(faults)), key=is_change.__getitem__)[-most:])]


def _with_events(batch: Batch, faults: list[tuple[int, Fault]]) -> Iterator[tuple[Event, Fault]]:
    for entry, of_entry in groupby(faults, lambda each: batch.entry_of(each[0])):
        whole = batch.keys[entry], batch.values[entry]
        events = events_of(*whole)
        for index, fault in of_entry:
            is_sound = len(events) == batch.counts[entry]
            yield events[index - batch.starts[entry]] if is_sound else whole, fault


def _rejection(key: bytes, value: bytes, fault: Fault) -> dict[str, str | bytes]:
    event = peek_event(value)
    origin = event.source
    return {
        "reason_rejected": fault.reason,
        "job": fault.job,
        "step": fault.step,
        "timestamp": str(now_ms()),
        "opcode": event.op or "",
        "server_name": origin.name or "",
        "source_type": origin.connector or "",
        "db": origin.db or "",
        "schema": origin.schema or "",
        "table": origin.table or "",
        "key": key,
        "before": msgspec.json.encode(event.before),
        "after": msgspec.json.encode(event.after),
        "value": value,
    }


def _within_size(rejection: dict[str, str | bytes], most_bytes: int) -> dict[str, str | bytes]:
    """Drops the event from a rejection past the limit, which would evict its whole DLQ and then itself."""
    texts = (text.encode() if isinstance(text, str) else text for pair in rejection.items() for text in pair)
    if sum(map(len, texts)) <= most_bytes:
        return rejection
    reason = f"{rejection['reason_rejected']!s} (the event is left out, as it is past dlq_max_bytes)"
    key = rejection["key"][:_KEPT_KEY_BYTES]
    return rejection | {"reason_rejected": reason, "key": key, "before": "null", "after": "null", "value": ""}


def _log_faults(written: Prepared) -> None:
    # The reason can quote the row, so it stays in the DLQ.
    first = next(iter(written.faults.values()))
    where = f"{first.step} of job {first.job}" if first.job else first.step
    log.warning(
        "rejected %d records of %s, the first at %s", len(written.faults), written.batch.stream, where
    )
