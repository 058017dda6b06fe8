"""What is known of a pipeline's processor and collectors now. What is not known is None, never zero."""

import contextlib
from functools import partial

import redis

from rdi.collector.postgres.replication import slots
from rdi.collector.postgres.settings import Settings
from rdi.flink.metrics import ANY_TARGET, Figures, Tally, read_figures, read_tally
from rdi.pipeline.config import RedisConnection
from rdi.pipeline.sources import Source
from rdi.redis.client import Client, connect
from rdi.report import Collecting, Processing
from rdi.store.meter import now_ms
from rdi.store.streams import overview
from rdi.store.streams.keys import GROUP, Keys, is_text
from rdi.supervisor import table_states
from rdi.supervisor.monitors.traffic import Rates
from rdi.supervisor.probe import PROBE_TIMEOUT_SECONDS, Probe
from rdi.supervisor.processes.components import FLINK_PROCESSOR, PROCESSOR, collector_name
from rdi.supervisor.status import ComponentView, View
from rdi.supervisor.table_states import TableState
from rdi.supervisor.verification import state

# Streams can be empty while an external collector is far behind; then only the latest write shows the lag.
_RECENT_WRITE_MS = 30_000


class ProcessorFacts:
    def __init__(self, client: Client, view: View) -> None:
        self.view = view
        component = _component(view, PROCESSOR)
        self.processing: Processing | None = component.report.processing if component else None
        targets = view.pipeline.config.targets if view.pipeline else {}
        pings = {
            name: Probe((view.name, "target", name), partial(_ping, target.connection))
            for name, target in targets.items()
        }
        database = Probe((view.name, "streams"), partial(_read_tables, client, view))
        verified = Probe((view.name, "verification"), partial(state.results, client, view.keys))
        self.flink = _component(view, FLINK_PROCESSOR)
        self.figures: Figures | None = None
        self.tally: Tally | None = None
        self.unacknowledged: int | None = None
        if self.flink:
            progress = Probe((view.name, "tally"), partial(_read_progress, client, view.keys))
            if cluster := self.flink.report.flink:
                query = partial(read_figures, cluster.rest_url, PROBE_TIMEOUT_SECONDS)
                self.figures = Probe((view.name, "flink"), query).result()
            self.tally, self.unacknowledged = progress.result() or (None, None)
        found = database.result()
        self.streams = found[0] if found else None
        self.tables = found[1] if found else None
        self.rates = found[2] if found else None
        self.verified = verified.result()
        self.schedule = view.pipeline.config.verify if view.pipeline else None
        self.error = database.error
        self.connections = {name: bool(ping.result()) for name, ping in pings.items()}

    @property
    def _collectors(self) -> list[Collecting]:
        return [each.report.collecting or Collecting() for each in self.view.components if each.source]

    @property
    def sync_mode(self) -> str:
        modes = {collector.sync_mode for collector in self._collectors}
        return "snapshot" if "snapshot" in modes else "streaming" if "streaming" in modes else "unknown"

    @property
    def lag_ms(self) -> int | None:
        watermarks = self.view.watermarks
        lags = [watermarks.source_lag_ms(source) or 0 for source in watermarks.sources]
        if self.streams is None:
            return max([now_ms() - watermarks.streams, *lags])
        lags += [stream.lag_ms for stream in self.streams.values() if stream.counts.pending]
        if not lags and (self._collectors or not self.view.pipeline):
            return None  # no collector runs, and changes may be waiting in the source
        return max([self._recent_write_lag_ms, *lags])

    @property
    def _recent_write_lag_ms(self) -> int:
        writes = [(self.processing.written_ms, self.processing.lag_ms)] if self.processing else []
        if self.tally and self.tally.written_ms:
            writes.append((self.tally.written_ms[ANY_TARGET], self.tally.lag_ms))
        written_ms, lag_ms = max(writes, default=(0, 0))  # in a handover, either processor's
        return lag_ms if now_ms() - written_ms < _RECENT_WRITE_MS else 0


class CollectorFacts:
    def __init__(self, view: View, name: str) -> None:
        self.name = name
        component = _component(view, collector_name(name))
        self.is_active = component is not None and component.status not in ("stopped", "stopping")
        self.restarts = component.restarts if component else 0
        self.status = (component and component.report.collecting) or Collecting()
        self.lag_ms = view.watermarks.source_lag_ms(name)
        self._source = view.pipeline.config.sources.get(name) if view.pipeline else None
        self._slot: Probe[int | None] | None = None
        if self._source and self.plugin == "postgres":
            self._slot = Probe((view.name, "slot", name), partial(_slot_lag, view.name, name, self._source))

    @property
    def plugin(self) -> str:
        """Debezium's name for the kind of database."""
        kind = self._source.connection.type if self._source and self._source.connection else ""
        return "postgres" if kind == "postgresql" else kind

    @property
    def slot_lag_bytes(self) -> int | None:
        """Queried from the source, as a slot grows most while its collector is stopped or held up."""
        return self._slot.result() if self._slot else None

    @property
    def snapshot_status(self) -> str:
        status = self.status
        if status.sync_mode == "unknown":
            return "N/A"
        return "completed" if status.sync_mode == "streaming" or status.finished else "running"


def _component(view: View, name: str) -> ComponentView | None:
    return next((component for component in view.components if component.name == name), None)


def _read_tables(
    client: Client, view: View
) -> tuple[dict[str, overview.Stream], dict[str, TableState], Rates | None]:
    streams = overview.streams(client, view.keys)
    rates = view.traffic.rates(streams)  # at once, as other reads may keep us waiting
    counts = {name: each.counts for name, each in streams.items()}
    return streams, table_states.read(client, view, counts), rates


def _read_progress(client: Client, keys: Keys) -> tuple[Tally, int]:
    requests = client.pipeline()
    for stream in set(filter(is_text, client.find_keys(keys.stream_pattern, "stream"))):
        requests.xinfo_groups(stream)
    groups = (group for reply in requests.execute() for group in reply)
    return read_tally(client, keys), sum(group["pending"] for group in groups if group["name"] == GROUP)


def _ping(target: RedisConnection) -> bool:
    # A user who may not PING has still logged in.
    with connect(target) as client, contextlib.suppress(redis.exceptions.NoPermissionError):
        client.on_each_primary("PING")
    return True


def _slot_lag(pipeline: str, name: str, source: Source) -> int | None:
    settings = Settings.of(pipeline, name, source)
    with settings.connect() as connection:
        slot = slots.find(connection, settings.slot)
    return slot.lag_bytes if slot else None
