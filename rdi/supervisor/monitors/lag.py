"""How far a pipeline's target is behind its sources, and which stage holds it up.

Each stage has a watermark: all that was committed before that time has passed the stage. Lag is the age of
the oldest watermark, so it grows by itself while a stage is frozen, dead or waiting.
"""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from rdi.errors import Trouble
from rdi.redis.client import Client
from rdi.report import Collecting, Report
from rdi.store.meter import now_ms
from rdi.store.streams import overview
from rdi.store.streams.keys import Keys
from rdi.supervisor.monitors.traffic import Traffic
from rdi.supervisor.probe import Probe
from rdi.supervisor.processes.components import Component
from rdi.supervisor.processes.supervisor import Supervised

log = logging.getLogger(__name__)

STALL_SECONDS = 30
_POLL_SECONDS = 5
# A collector asks its source once a second, and its report takes a moment to arrive.
_RESOLUTION_MS = 3000

_SOURCE_STALLED = Trouble(
    f"stalled: nothing has been read from the source for over {STALL_SECONDS} s",
    "check the source for a long transaction or lock, the network, and whether the process is suspended",
)
_PROCESSOR_STALLED = Trouble(
    f"stalled: changes are waiting, and none has been finished for over {STALL_SECONDS} s",
    "check the targets, the network, and whether the process is suspended",
)


@dataclass(frozen=True)
class Watermarks:
    """In epoch milliseconds."""

    # Of each source that is meant to be read; None if it has no more to send.
    sources: Mapping[str, int | None] = field(default_factory=dict)
    streams: int = field(default_factory=now_ms)  # as last seen, for while the RDI database is away
    stalls: Mapping[str, Trouble] = field(default_factory=dict)  # by component

    def source_lag_ms(self, source: str) -> int | None:
        if source not in self.sources:
            return None
        age = 0 if (watermark := self.sources[source]) is None else now_ms() - watermark
        return age if age > _RESOLUTION_MS else 0


@dataclass
class _Stage:
    watermark_ms: int = field(default_factory=now_ms)  # until the stage reports its own
    progress: object = None
    moved_at: float = field(default_factory=time.monotonic)

    def record(self, progress: object, is_idle_expected: bool) -> None:
        if is_idle_expected or progress != self.progress:
            self.progress, self.moved_at = progress, time.monotonic()

    @property
    def is_stalled(self) -> bool:
        return time.monotonic() > self.moved_at + STALL_SECONDS


class LagMonitor:
    """Tracks watermarks, stalls and traffic across restarts of the processes. It never waits for a server."""

    def __init__(self, name: str, client: Client, keys: Keys) -> None:
        self.watermarks = Watermarks()
        self.traffic = Traffic()
        self._read_streams = partial(overview.streams, client, keys)
        self._name = name
        self._collectors: dict[str, _Stage] = {}
        self._processor = _Stage()
        self._streams: dict[str, overview.Stream] | None = None
        self._poll: Probe[dict[str, overview.Stream]] | None = None
        self._poll_at = 0.0

    def step(self, desired: Mapping[str, Component], members: Mapping[str, Supervised]) -> None:
        reports = {name: members[name].report if name in members else Report() for name in desired}
        processors = [name for name, each in desired.items() if not each.source]
        self._poll_streams()
        self._follow_processor(any(reports[name].phase == "running" for name in processors))
        stalls = dict.fromkeys(processors, _PROCESSOR_STALLED) if self._processor.is_stalled else {}

        collectors = {name: each.source for name, each in desired.items() if each.source}
        self._collectors = {name: self._collectors.get(name) or _Stage() for name in collectors}
        sources = {}
        for name, stage in self._collectors.items():
            sources[collectors[name]] = self._follow_collector(stage, reports[name])
            if stage.is_stalled:
                stalls[name] = _SOURCE_STALLED
        for name in stalls.keys() - self.watermarks.stalls.keys():
            log.error("%s/%s is %s", self._name, name, stalls[name].message)
        self.watermarks = Watermarks(sources, self._processor.watermark_ms, stalls)

    def _poll_streams(self) -> None:
        if self._poll and self._poll.is_done:
            poll, self._poll = self._poll, None  # first, or an unexpected error would recur at each step
            self._streams = poll.result()
            if self._streams is not None:
                self.traffic = self.traffic.with_sample(self._streams)
                lags = (stream.lag_ms for stream in self._streams.values())
                self._processor.watermark_ms = now_ms() - max(lags, default=0)
        if not self._poll and time.monotonic() >= self._poll_at:
            self._poll_at = time.monotonic() + _POLL_SECONDS
            self._poll = Probe((self._name, "lag"), self._read_streams)

    @property
    def _has_backlog(self) -> bool:
        return any(stream.counts.pending for stream in (self._streams or {}).values())

    def _follow_processor(self, is_running: bool) -> None:
        finished = {
            name: (stream.counts.total, stream.counts.last_arrival)
            for name, stream in (self._streams or {}).items()
            if stream.counts.last_arrival
        }
        self._processor.record(finished, is_idle_expected=not (is_running and self._has_backlog))

    def _follow_collector(self, stage: _Stage, report: Report) -> int | None:
        status = report.collecting or Collecting()
        stage.watermark_ms = status.watermark_ms or stage.watermark_ms
        waits_for_processor = status.paused and self._has_backlog
        stage.record(
            (status.watermark_ms, sum(status.events.values())),
            is_idle_expected=report.phase != "running" or status.finished or waits_for_processor,
        )
        return None if status.finished else stage.watermark_ms
