"""How a metric is declared, and how declarations become Prometheus's text format."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Generic, Literal, TypeVar

from prometheus_client import Metric as Family
from prometheus_client import generate_latest
from prometheus_client.registry import Collector

Facts = TypeVar("Facts")
# One value, or one for each tuple of label values. None leaves the metric out.
Reading = float | Mapping[tuple[str, ...], float] | None


@dataclass(frozen=True)
class Metric(Generic[Facts]):
    name: str
    type: Literal["counter", "gauge", "untyped"]
    help: str
    read: Callable[[Facts], Reading]
    labels: tuple[str, ...] = ()


@dataclass
class Page(Collector):
    families: list[Family] = field(default_factory=list)

    def add(self, metrics: Iterable[Metric[Facts]], facts: Facts, **common_labels: str) -> "Page":
        for metric in metrics:
            if (reading := metric.read(facts)) is None:
                continue
            # prometheus_client adds a counter's suffix, and has OpenMetrics's word for untyped.
            name = metric.name.removesuffix("_total") if metric.type == "counter" else metric.name
            family = Family(name, metric.help, "unknown" if metric.type == "untyped" else metric.type)
            for values, value in (reading if isinstance(reading, Mapping) else {(): reading}).items():
                labels = dict(zip(metric.labels, values, strict=True))
                family.add_sample(metric.name, common_labels | labels, value)
            self.families.append(family)
        return self

    def collect(self) -> Iterator[Family]:
        return (family for family in self.families if family.samples)

    def text(self) -> bytes:
        return generate_latest(self)
