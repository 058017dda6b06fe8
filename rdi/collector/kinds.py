"""Which collector serves which kind of source. Each is loaded only when a pipeline uses it."""

import importlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Protocol, cast

from rdi.errors import ConfigurationError
from rdi.pipeline.model import Pipeline
from rdi.pipeline.sources import Source
from rdi.report import Trouble

if TYPE_CHECKING:
    from rdi.collector.feed import Feed
    from rdi.store.stages import Deployment

_MODULES = {"postgresql": "rdi.collector.postgres.collector"}


class Kind(Protocol):
    def check_before_start(self, pipeline_name: str, pipeline: Pipeline, sources: list[str]) -> None:
        """Refuses what no single source's own checks can see. A source that is down is left to them."""

    def check_settings(self, pipeline_name: str, source_name: str, source: Source) -> None:
        """Refuses what can be refused without connecting."""

    def validate(self, pipeline_name: str, pipeline: Pipeline, sources: list[str]) -> list[Trouble]:
        """All that stands in the way of collecting from these sources. Changes nothing."""

    def collect(self, deployment: "Deployment", source_name: str, feed: "Feed") -> None:
        """Runs in a thread until the process ends, and waits out the source's outages."""

    def forget(self, pipeline_name: str, source_name: str, source: Source, state: Mapping[str, str]) -> None:
        """Removes what we made in the source database."""


def module_for(name: str, source: Source) -> Kind:
    kind = source.connection.type if source.connection else source.type
    if source.type != "cdc" or kind not in _MODULES:
        raise ConfigurationError(
            f"source {name} is {kind}, and this release collects only from {', '.join(_MODULES)}",
            "set its type to external and let Debezium write the streams",
        )
    return cast(Kind, importlib.import_module(_MODULES[kind]))


def check_before_start(pipeline_name: str, pipeline: Pipeline) -> None:
    for kind, names in _active_by_kind(pipeline).items():
        kind.check_before_start(pipeline_name, pipeline, names)


def validate(pipeline_name: str, pipeline: Pipeline) -> list[Trouble]:
    by_kind = _active_by_kind(pipeline).items()
    return [each for kind, names in by_kind for each in kind.validate(pipeline_name, pipeline, names)]


def _active_by_kind(pipeline: Pipeline) -> dict[Kind, list[str]]:
    by_kind: dict[Kind, list[str]] = {}
    for name, source in pipeline.config.sources.items():
        if source.type != "external" and source.active:
            by_kind.setdefault(module_for(name, source), []).append(name)
    return by_kind
