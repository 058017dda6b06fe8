"""The acknowledge stage: fills the DLQ, counts, and deletes finished entries, all in one step."""

import logging
import time
from collections import Counter

import msgspec

from rdi.pipeline.config import Processors
from rdi.store import scripts
from rdi.store.keys import GROUP
from rdi.store.lease import Ownership, owned
from rdi.store.link import Link
from rdi.store.retry import Retrier
from rdi.transform.batch import DUPLICATE, FILTERED, Fault, Prepared
from rdi.transform.events import envelope_of

log = logging.getLogger(__name__)

_COUNTER_OF = {
    "r": "inserted",
    "c": "inserted",
    "u": "updated",
    "d": "deleted",
    "t": "deleted",
    FILTERED: "filtered",
    DUPLICATE: "deduplicated",
}


class Ledger:
    def __init__(self, link: Link, ownership: Ownership, retry: Retrier, settings: Processors) -> None:
        self._link = link
        self._ownership = ownership
        self._retry = retry
        self._settings = settings

    def receipt(self, written: Prepared) -> bytes:
        """The command that acknowledges a written batch. Unlike the batch, it is small."""
        batch, keys = written.batch, self._ownership.keys
        rejections = []
        if written.faults:
            _log_faults(written)
        if self._settings.error_handling == "dlq":
            faults = sorted(written.faults.items())[-self._settings.dlq_max_messages :]
            rejections = [_rejection(batch.keys[at], batch.values[at], fault) for at, fault in faults]
        arrival, sequence = batch.last_id.split("-")
        return scripts.ACKNOWLEDGE.inline(
            [keys.meta, batch.stream, keys.dlq(batch.stream), keys.counters(batch.stream), keys.due],
            self._ownership.token, GROUP, batch.consumer, f"{arrival}-{int(sequence) + 1}", arrival,
            msgspec.json.encode(_counts(written)), self._settings.dlq_max_messages,
            2 * len(rejections[0]) if rejections else 1,
            *(word for fields in rejections for pair in fields.items() for word in pair),
        )  # fmt: skip

    async def acknowledge(self, receipts: list[bytes]) -> None:
        """In the order of the reads, and at most one receipt a stream."""
        for reply in await self._retry(self._link, lambda: self._link.send(*receipts)):
            owned(reply)


def _counts(written: Prepared) -> dict[str, int]:
    outcomes = Counter(written.outcomes)
    outcomes.subtract(written.outcomes[entry] for entry in written.faults)
    counts = Counter(rejected=len(written.faults))
    for outcome, name in _COUNTER_OF.items():
        counts[name] += outcomes[outcome]
    counts["total"] = counts.total()
    return +counts


def _rejection(key: bytes, value: bytes, fault: Fault) -> dict[str, str | bytes | int]:
    event = envelope_of(value)
    origin = event.source
    return {
        "reason_rejected": fault.reason,
        "job": fault.job,
        "step": fault.step,
        "timestamp": int(time.time() * 1000),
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


def _log_faults(written: Prepared) -> None:
    # The reason can quote the row, so it stays in the DLQ.
    first = next(iter(written.faults.values()))
    place = f"{first.step} of job {first.job}" if first.job else first.step
    log.warning(
        "rejected %d records of %s, the first at %s", len(written.faults), written.batch.stream, place
    )
