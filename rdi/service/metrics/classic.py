"""The classic processor's metrics. All but the batch timings are also given for a Flink pipeline."""

import time
from collections.abc import Callable
from importlib.metadata import version
from operator import attrgetter

from rdi.service.metrics.exposition import Metric, Reading
from rdi.service.metrics.facts import ProcessorFacts
from rdi.store.streams.overview import Stream
from rdi.supervisor.verification.state import Result

Read = Callable[[ProcessorFacts], Reading]

_VERSION = version("openrdi")
_STARTED_AT, _STARTED_TICK = time.time(), time.monotonic()
_OPERATIONS = ("pending", "inserted", "updated", "deleted", "filtered", "rejected", "deduplicated")
_TIMINGS = {
    "batch_size": "Records",
    "read_time_ms": "Milliseconds spent reading",
    "transform_time_ms": "Milliseconds spent transforming",
    "write_time_ms": "Milliseconds spent writing",
    "process_time_ms": "Transform and write time",
    "ack_time_ms": "Milliseconds spent acknowledging",
    "total_time_ms": "Read, process and acknowledge time",
    "rec_per_sec": "Records a second of total time",
}


def _sum_of(*counters: str) -> Read:
    def read(facts: ProcessorFacts) -> Reading:
        if facts.streams is None:
            return None
        return float(sum(getattr(each.counts, name) for each in facts.streams.values() for name in counters))

    return read


def _by_stream(value: Callable[[Stream], float]) -> Read:
    return lambda facts: {(name,): value(stream) for name, stream in (facts.streams or {}).items()}


def _entries(facts: ProcessorFacts) -> Reading:
    return {
        (name, operation): getattr(stream.counts, operation)
        for name, stream in (facts.streams or {}).items()
        for operation in _OPERATIONS
    }


def _table_states(facts: ProcessorFacts) -> Reading:
    return {(name, table.state): 1 for name, table in (facts.tables or {}).items()}


def _by_copy(figure: str) -> Read:
    def read(facts: ProcessorFacts) -> Reading:
        copies = {name: table.copy for name, table in (facts.tables or {}).items() if table.copy}
        return {
            (name,): value for name, copy in copies.items() if (value := getattr(copy, figure)) is not None
        }

    return read


def _by_result(value: Callable[[Result], float]) -> Read:
    def read(facts: ProcessorFacts) -> Reading:
        results = facts.verified.tables if facts.verified else {}
        return {(name,): value(each) for name, each in results.items() if name in (facts.tables or ())}

    return read


def _measured(path: str) -> Read:
    return lambda facts: attrgetter(path)(facts.processing) if facts.processing else None


def _engine_state(facts: ProcessorFacts) -> Reading:
    state = "running" if facts.view.status == "started" else facts.view.status
    return {(state.upper(), facts.sync_mode.upper()): 1}


def _lag(facts: ProcessorFacts) -> Reading:
    return None if (lag := facts.lag_ms) is None else lag / 1000


def _restarts(facts: ProcessorFacts) -> Reading:
    restarts = [each.restarts for each in facts.view.components if not each.source]
    return sum(restarts) if restarts else None


# fmt: off
METRICS: list[Metric[ProcessorFacts]] = [
    Metric("incoming_records_total", "counter", "Records that the processor has finished with, in any way.",
           _sum_of("total")),
    Metric("processed_records_total", "counter", "Records written to a target.",
           _sum_of("inserted", "updated", "deleted")),
    Metric("rejected_records_total", "counter", "Records rejected.", _sum_of("rejected")),
    Metric("filtered_records_total", "counter", "Records dropped by a filter.", _sum_of("filtered")),
    Metric("monitor_time_elapsed_total", "counter", "Seconds since the service started.",
           lambda _: time.monotonic() - _STARTED_TICK),
    Metric("monitor_time_elapsed_created", "gauge", "When the service started, in epoch seconds.",
           lambda _: _STARTED_AT),
    Metric("rdi_engine_state", "gauge", "1 for the pipeline's present state and sync mode.",
           _engine_state, ("state", "sync_mode")),
    Metric("rdi_version_info", "gauge", "1 for OpenRDI's version.",
           lambda _: {(_VERSION, _VERSION): 1}, ("cli", "engine")),
    Metric("rdi_incoming_entries", "gauge", "A table's records by outcome, and those pending now.",
           _entries, ("data_source", "operation")),
    Metric("rdi_stream_event_latency_ms", "gauge", "Age of a stream's oldest entry; 0 if it is empty.",
           _by_stream(lambda stream: stream.wait_ms), ("data_source",)),
    Metric("rdi_processed_batches_total", "counter", "Batches finished.", _measured("batches")),
    *(Metric(f"rdi_processor_{name}_total", "gauge" if name == "rec_per_sec" else "counter",
             f"{meaning}, over all batches.", _measured(f"total.{name}"))
      for name, meaning in _TIMINGS.items()),
    *(Metric(f"rdi_processor_{name}_last", "gauge", f"{meaning}, in the last batch.",
             _measured(f"last.{name}"))
      for name, meaning in _TIMINGS.items()),
    Metric("rdi_end_to_end_lag_seconds", "gauge", "How far the target is behind the sources.", _lag),
    Metric("rdi_stream_lag_seconds", "gauge", "Since the commit of a stream's oldest entry; 0 if empty.",
           _by_stream(lambda stream: stream.lag_ms / 1000), ("data_source",)),
    Metric("rdi_dlq_dropped_total", "counter", "Rejected records that the DLQ's limits have dropped.",
           _by_stream(lambda stream: stream.counts.dlq_dropped), ("data_source",)),
    Metric("rdi_table_state", "gauge", "1 for a table's present state: in_step, copying or out_of_date.",
           _table_states, ("data_source", "state")),
    Metric("rdi_table_copy_rows", "gauge", "Rows that the copy of a table has read so far.",
           _by_copy("rows"), ("data_source",)),
    Metric("rdi_table_copy_expected_rows", "gauge", "The source's estimate of a copy's rows.",
           _by_copy("expected_rows"), ("data_source",)),
    Metric("rdi_table_copy_seconds_left", "gauge", "How long a copy will go on reading, at its rate now.",
           _by_copy("seconds_left"), ("data_source",)),
    Metric("rdi_verify_differences", "gauge", "Differences that a table's last verification found.",
           _by_result(lambda result: result.differences), ("data_source",)),
    Metric("rdi_verify_repaired", "gauge", "How many of them it repaired.",
           _by_result(lambda result: result.repaired), ("data_source",)),
    Metric("rdi_verify_unrecorded", "gauge", "Keys that it found to look like the table's, in no record.",
           _by_result(lambda result: result.unrecorded), ("data_source",)),
    Metric("rdi_verify_age_seconds", "gauge", "Since a table was last verified to its end.",
           _by_result(lambda result: max(0, time.time() - result.ended_ms / 1000)), ("data_source",)),
    Metric("rdi_verify_interval_seconds", "gauge", "How often the pipeline is set to verify itself.",
           lambda facts: facts.schedule.seconds if facts.schedule else None),
    Metric("rdi_pipeline_warnings", "gauge", "Mistakes that do not stop the pipeline; `describe` lists them.",
           lambda facts: len(facts.view.warnings)),
    Metric("rdi_database_up", "gauge", "1 if the RDI database answered this scrape.",
           lambda facts: facts.streams is not None),
    Metric("rdi_target_up", "gauge", "1 if the target answered this scrape.",
           lambda facts: {(name,): answers for name, answers in facts.connections.items()}, ("target",)),
    Metric("rdi_processor_restarts_total", "counter", "Times that the processor ended unasked.", _restarts),
]
# fmt: on
