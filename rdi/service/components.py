"""The processes that a pipeline consists of."""

import hashlib
from dataclasses import dataclass, field

import msgspec
from pydantic import BaseModel, SecretStr

from rdi.collector import kinds
from rdi.errors import ConfigurationError
from rdi.pipeline.model import Pipeline
from rdi.store.stages import Deployment

PROCESSOR = "processor"


@dataclass(frozen=True)
class Component:
    module: str
    order: object = field(repr=False)
    fingerprint: str  # of all that it depends on; another one means a restart


def collector_name(source: str) -> str:
    return f"collector-{source}"


def check_runnable(pipeline: Pipeline) -> None:
    if pipeline.config.processors.type != "classic":
        raise ConfigurationError(
            "this release has only the classic processor", "set processors.type to classic"
        )
    for name, source in pipeline.config.sources.items():
        if source.type != "external":
            kinds.module_for(name, source)


def components_of(deployment: Deployment) -> dict[str, Component]:
    config = deployment.pipeline.config
    processing = _fingerprint(
        config.targets, config.processors, deployment.pipeline.jobs, list(config.sources)
    )
    components = {PROCESSOR: Component("classic", deployment, processing)}
    for name, source in config.sources.items():
        if source.type != "external" and source.active:
            components[collector_name(name)] = Component(
                "rdi.collector", (deployment, name), _fingerprint(source)
            )
    return components


def _fingerprint(*parts: object) -> str:
    def plain(value: object) -> object:
        if isinstance(value, SecretStr):
            return value.get_secret_value()
        return [type(value).__name__, vars(value)] if isinstance(value, BaseModel) else str(value)

    return hashlib.sha256(msgspec.json.encode(parts, enc_hook=plain)).hexdigest()
