"""Which collector serves which kind of source. Each is loaded only when a pipeline uses it."""

import importlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Protocol, cast

from rdi.errors import ConfigurationError
from rdi.pipeline.model import Pipeline
from rdi.pipeline.sources import Source

if TYPE_CHECKING:
    from rdi.collector.feed import Feed
    from rdi.store.stages import Deployment

_MODULES = {"postgresql": "rdi.collector.postgres.collector"}


class Kind(Protocol):
    def check_before_start(self, pipeline_name: str, pipeline: Pipeline, sources: list[str]) -> None:
        """Refuses what no single source's own checks can see. A source that is down is left to them."""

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
    by_kind: dict[Kind, list[str]] = {}
    for name, source in pipeline.config.sources.items():
        if source.type != "external" and source.active:
            by_kind.setdefault(module_for(name, source), []).append(name)
    for kind, names in by_kind.items():
        kind.check_before_start(pipeline_name, pipeline, names)
