"""How many records a second a pipeline finishes, from the counters that both processors keep."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from rdi.store.streams.overview import Stream

_SAMPLES = 3
# Counters rise a batch at a time, so a short window gives a jumpy rate. A long one is no longer current.
_SHORTEST_SECONDS, _ENOUGH_SECONDS, _LONGEST_SECONDS = 1, 3, 15


class Rates(NamedTuple):
    seconds: float  # over which they were measured, up to now
    by_table: dict[str, float]


class _Sample(NamedTuple):
    taken_at: float
    totals: dict[str, int]


@dataclass(frozen=True)
class Traffic:
    """The latest readings of the counters, the newest first."""

    _samples: tuple[_Sample, ...] = ()

    def with_sample(self, streams: Mapping[str, Stream]) -> "Traffic":
        totals = {name: stream.counts.total for name, stream in streams.items()}
        return Traffic((_Sample(time.monotonic(), totals), *self._samples)[:_SAMPLES])

    def rates(self, streams: Mapping[str, Stream]) -> Rates | None:
        """Compares counters that were read just now with a sample. None if no sample has a fitting age."""
        now = time.monotonic()
        usable = [
            each for each in self._samples if _SHORTEST_SECONDS <= now - each.taken_at <= _LONGEST_SECONDS
        ]
        if not usable:
            return None
        sample = next((each for each in usable if now - each.taken_at >= _ENOUGH_SECONDS), usable[-1])
        seconds, by_table = now - sample.taken_at, {}
        for name, stream in streams.items():
            total, earlier = stream.counts.total, sample.totals.get(name, 0)
            by_table[name] = (total - earlier if total >= earlier else total) / seconds  # a reset clears it
        return Rates(seconds, by_table)
