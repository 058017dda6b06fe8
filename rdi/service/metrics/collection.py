"""The metric collections of API v2, which `redis-di describe` sums up."""

from datetime import UTC, datetime
from functools import cache, partial
from statistics import fmean
from typing import Any

import msgspec
from pydantic import BaseModel

from rdi.flink.metrics import ANY_TARGET, BACK_PRESSURED, BUSY, IDLE
from rdi.pipeline.names import DEFAULT_PIPELINE
from rdi.report import Processing
from rdi.service.metrics.facts import CollectorFacts, ProcessorFacts
from rdi.service.service import Service
from rdi.service.tables import table_of
from rdi.service.verifications import last_of
from rdi.store.streams.overview import Stream
from rdi.supervisor.monitors.traffic import Rates
from rdi.supervisor.probe import Probe
from rdi.supervisor.processes.components import FLINK_PROCESSOR, PROCESSOR
from rdi.supervisor.status import ComponentView, View
from rdi.supervisor.table_states import TableState

_TIMES = ("read_time", "transform_time", "write_time", "process_time", "ack_time", "total_time")
_FLINK_TASK_METRICS = {
    "busy_ms_per_sec": BUSY,
    "idle_ms_per_sec": IDLE,
    "back_pressured_ms_per_sec": BACK_PRESSURED,
}
_FLINK_JOB_METRICS = {
    "completed_checkpoints": "numberOfCompletedCheckpoints",
    "failed_checkpoints": "numberOfFailedCheckpoints",
    "job_restarts": "numRestarts",
}


class Collection(BaseModel):
    name: str
    component: str
    metrics: dict[str, Any]


def replicas(component: ComponentView) -> int:
    """For Flink, the TaskManagers that have joined."""
    if component.name == FLINK_PROCESSOR:
        return component.report.flink.taskmanagers if component.report.flink else 0
    return int(component.status != "stopped")


def collections(service: Service, view: View) -> list[Collection]:
    # All probes start before any is waited for, so silent servers cost one wait in all.
    collectors = {
        each.name: (CollectorFacts(view, each.source), _position(service, view, each.source))
        for each in view.components
        if each.source
    }
    processors = cache(partial(ProcessorFacts, service.client, view))  # a handover has two
    return [
        Collection(
            name=each.name,
            component=each.name,
            metrics=(_collector(*collectors[each.name]) if each.source else _processor(processors(), each))
            | {"metrics_path": _metrics_path(view, each)},
        )
        for each in view.components
    ]


def _metrics_path(view: View, component: ComponentView) -> str:
    """Where Prometheus finds the component's metrics."""
    prefix = "" if view.name == DEFAULT_PIPELINE else f"/{view.name}"
    return f"{prefix}/{component.name if component.source else PROCESSOR}/metrics"


def _position(service: Service, view: View, source: str) -> Probe[str | None]:
    state = view.keys.of_source(source).state
    return Probe(state, partial(service.client.hget, state, "position"))


def _processor(facts: ProcessorFacts, component: ComponentView) -> dict[str, Any]:
    is_flink, streams = component is facts.flink, facts.streams
    rates = facts.rates.by_table if facts.rates else {}
    return {
        "type": "flink" if is_flink else "classic",
        "connections": {name: {"connected": answers} for name, answers in facts.connections.items()},
        "streams": None
        if streams is None
        else {name: _stream(each, rates.get(name)) for name, each in streams.items()},
        "table_states": None if facts.tables is None else _tables(facts.tables),
        "performance": _flink_performance(facts) if is_flink else _performance(facts.processing),
        "lag_ms": facts.lag_ms,
        "traffic": facts.rates and _traffic(facts.rates),
        "verification": _verification(facts),
        "hash_tag": facts.view.keys.tag,
    } | _database_error(facts.error)


def _verification(facts: ProcessorFacts) -> dict[str, Any] | None:
    if not (verified := facts.verified):
        return None
    return {
        "last": verified.last and last_of(verified.last).model_dump(mode="json"),
        "is_under_way": bool(verified.latest and not verified.latest.is_over),
        "schedule": facts.schedule and facts.schedule.model_dump(),
    }


def _traffic(rates: Rates) -> dict[str, float]:
    return {"records_per_sec": round(sum(rates.by_table.values()), 2), "seconds": round(rates.seconds, 2)}


def _tables(tables: dict[str, TableState]) -> dict[str, Any]:
    return {name: table_of(each).model_dump(exclude_none=True) for name, each in tables.items()}


def _stream(stream: Stream, rate: float | None) -> dict[str, Any]:
    arrival = stream.counts.last_arrival
    counts = msgspec.structs.asdict(stream.counts)
    del counts["rejected_before_reset"]
    return counts | {
        "last_arrival": datetime.fromtimestamp(arrival / 1000, UTC).isoformat() if arrival else None,
        "lag_ms": stream.lag_ms,
        "records_per_sec": rate and round(rate, 2),
    }


def _performance(processing: Processing | None) -> dict[str, float]:
    if not (processing and processing.batches):
        return {}
    total, batches = processing.total, processing.batches
    figures = {"total_batches": batches, "batch_size_avg": total.batch_size / batches}
    figures |= {f"{name}_avg": getattr(total, f"{name}_ms") / batches for name in _TIMES}
    figures["rec_per_sec_avg"] = total.rec_per_sec
    return {name: round(figure, 3) for name, figure in figures.items()}


def _flink_performance(facts: ProcessorFacts) -> dict[str, float]:
    found: dict[str, float] = {}
    if facts.tally:
        found["rec_per_sec"] = facts.tally.records_a_second.get(ANY_TARGET, 0)
    if facts.figures:
        of_job, of_tasks = facts.figures
        found |= {
            ours: fmean(of_tasks[name].values())
            for ours, name in _FLINK_TASK_METRICS.items()
            if of_tasks[name]
        }
        found |= {ours: int(of_job[name]) for ours, name in _FLINK_JOB_METRICS.items() if name in of_job}
    return {name: round(figure, 3) for name, figure in found.items()}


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
        "position": position.result() or None,
        "paused": status.paused,
        "events": status.events,
        "lag_ms": facts.lag_ms,
        "behind_source_ms": status.behind_source_ms,
        "slot_lag_bytes": facts.slot_lag_bytes,
    } | _database_error(position.error)


def _database_error(error: str | None) -> dict[str, str]:
    return {"error": f"the RDI database: {error}"} if error else {}
