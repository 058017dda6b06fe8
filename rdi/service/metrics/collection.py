"""The metric collections of API v2, which `redis-di describe` sums up."""

from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

import msgspec

from rdi.report import Processing
from rdi.service.metrics.facts import CollectorFacts, ProcessorFacts, Stream
from rdi.service.metrics.probe import Probe
from rdi.service.service import Service
from rdi.service.status import ComponentView, View

_TIMES = ("read_time", "transform_time", "write_time", "process_time", "ack_time", "total_time")


class Collection(NamedTuple):
    name: str
    component: str
    metrics: dict[str, Any]


def collection_names(component: ComponentView) -> list[str]:
    return [component.name]


def collections(service: Service, view: View) -> list[Collection]:
    # All probes start before any is waited for, so silent servers cost one wait in all.
    collectors = {
        each.name: (CollectorFacts(view, each.source), _position(service, view, each.source))
        for each in view.components
        if each.source
    }
    return [
        Collection(
            each.name,
            each.name,
            _collector(*collectors[each.name])
            if each.source
            else _processor(ProcessorFacts(service.client, view)),
        )
        for each in view.components
    ]


def _position(service: Service, view: View, source: str) -> Probe[str | None]:
    state = view.keys.of_source(source).state
    return Probe(state, partial(service.client.hget, state, "position"))


def _processor(facts: ProcessorFacts) -> dict[str, Any]:
    pipeline, streams = facts.view.pipeline, facts.streams
    return {
        "type": pipeline.config.processors.type if pipeline else None,
        "connections": {name: {"connected": answers} for name, answers in facts.connections.items()},
        "streams": None if streams is None else {name: _stream(each) for name, each in streams.items()},
        "performance": _performance(facts.processing),
        "lag_ms": facts.lag_ms,
    } | _database_error(facts.error)


def _stream(stream: Stream) -> dict[str, Any]:
    arrival = stream.counts.last_arrival
    return msgspec.structs.asdict(stream.counts) | {
        "last_arrival": datetime.fromtimestamp(arrival / 1000, UTC).isoformat() if arrival else None,
        "lag_ms": stream.lag_ms,
    }


def _performance(processing: Processing | None) -> dict[str, float]:
    if not (processing and processing.batches):
        return {}
    total, batches = processing.total, processing.batches
    figures = {"total_batches": batches, "batch_size_avg": total.batch_size / batches}
    figures |= {f"{name}_avg": getattr(total, f"{name}_ms") / batches for name in _TIMES}
    figures["rec_per_sec_avg"] = total.rec_per_sec
    return {name: round(figure, 3) for name, figure in figures.items()}


def _collector(facts: CollectorFacts, position: Probe[str | None]) -> dict[str, Any]:
    status = facts.status
    return {
        "source": facts.name,
        "sync_mode": status.sync_mode,
        "connected": status.connected,
        "snapshot_status": facts.snapshot_status,
        "snapshot": {
            table: {"rows": rows, "expected": expected} for table, (rows, expected) in status.snapshot.items()
        },
        "position": position.answer() or None,
        "paused": status.paused,
        "events": status.events,
        "behind_source_ms": status.behind_source_ms,
        "slot_lag_bytes": facts.slot_lag_bytes,
    } | _database_error(position.error)


def _database_error(error: str | None) -> dict[str, str]:
    return {"error": f"the RDI database: {error}"} if error else {}
