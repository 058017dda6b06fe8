"""The Flink processor's metrics. Flink's Prometheus reporter calls each a gauge, also those that count."""

from collections.abc import Callable

from rdi.flink.metrics import ANY_TARGET, BACK_PRESSURED, BUSY, IDLE, STATES
from rdi.service.metrics.exposition import Metric, Reading
from rdi.service.metrics.facts import ProcessorFacts

Read = Callable[[ProcessorFacts], Reading]

_JOB, _TASK = "flink_jobmanager_job_", "flink_taskmanager_job_task_"
_BY_STREAM, _BY_OPERATOR, _BY_TASK = ("stream", "type"), ("operator_name",), ("task_name", "subtask_index")
_SOURCE = ("Source:_source",)
_OUTCOMES = ("inserted", "updated", "deleted", "filtered", "rejected")


def _operator(target: str) -> tuple[str, ...]:
    return _SOURCE if target == ANY_TARGET else (f"{target}:target:_Writer",)


def _counts(**counters: str) -> Read:
    return lambda facts: {
        (name, kind): value
        for name, stream in (facts.streams or {}).items()
        for kind, counter in counters.items()
        if (value := getattr(stream.counts, counter)) is not None
    }


def _connected(facts: ProcessorFacts) -> Reading:
    targets = {_operator(name): answers for name, answers in facts.connections.items()}
    return {_SOURCE: facts.streams is not None} | targets


def _last_modified(facts: ProcessorFacts) -> Reading:
    written = facts.tally.written_ms if facts.tally else {}
    return {_operator(name): written[name] for name in facts.connections if name in written}


def _pending(facts: ProcessorFacts) -> Reading:
    return None if facts.unacknowledged is None else {_SOURCE: facts.unacknowledged}


def _rates(facts: ProcessorFacts) -> Reading:
    if not facts.tally:
        return None
    rates = facts.tally.records_a_second
    return {_operator(name): rates.get(name, 0) for name in (ANY_TARGET, *facts.connections)}


def _of_tasks(name: str, meaning: str) -> Metric[ProcessorFacts]:
    def read(facts: ProcessorFacts) -> Reading:
        return facts.figures.of_tasks[name] if facts.figures else None

    return Metric(_TASK + name, "gauge", meaning, read, _BY_TASK)


def _of_job(name: str, meaning: str) -> Metric[ProcessorFacts]:
    return Metric(
        _JOB + name, "gauge", meaning, lambda facts: facts.figures.of_job.get(name) if facts.figures else None
    )


# fmt: off
METRICS: list[Metric[ProcessorFacts]] = [
    Metric(f"{_JOB}operator_coordinator_stream_type_rdiRecords", "gauge", "A table's records by outcome.",
           _counts(incoming="total", **{each: each for each in _OUTCOMES}), _BY_STREAM),
    Metric(f"{_JOB}operator_coordinator_enumerator_stream_type_rdiRecords", "gauge",
           "A stream's length, and its last arrival in epoch milliseconds.",
           _counts(pending="pending", lastArrival="last_arrival"), _BY_STREAM),
    Metric(f"{_TASK}operator_rdi_connected", "gauge",
           "1 if the RDI database, or the target, answered this scrape.", _connected, _BY_OPERATOR),
    Metric(f"{_TASK}operator_rdi_lastModified", "gauge", "A target's last write, in epoch milliseconds.",
           _last_modified, _BY_OPERATOR),
    Metric(f"{_TASK}operator_pendingAck", "gauge", "Records read and not yet acknowledged.",
           _pending, _BY_OPERATOR),
    Metric(f"{_TASK}operator_numRecordsInPerSecond", "gauge",
           "Records finished, or written to the target, a second over the last minute.",
           _rates, _BY_OPERATOR),
    _of_tasks(BUSY, "Milliseconds a second at work."),
    _of_tasks(IDLE, "Milliseconds a second waiting for input."),
    _of_tasks(BACK_PRESSURED, "Milliseconds a second waiting for the next task."),
    _of_job("lastCheckpointDuration", "Milliseconds that the last checkpoint took; -1 before the first."),
    _of_job("lastCheckpointSize", "Bytes in the last checkpoint; -1 before the first."),
    _of_job("numberOfCompletedCheckpoints", "Checkpoints completed."),
    _of_job("numberOfFailedCheckpoints", "Checkpoints failed."),
    _of_job("numRestarts", "Restarts of the job in this cluster."),
    *(_of_job(f"{state}Time", f"Milliseconds that the job has been {state}; 0 in another state.")
      for state in STATES),
]
# fmt: on
