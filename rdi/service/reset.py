"""Makes a pipeline, or one source of it, start again from a snapshot. The target is not touched."""

from typing import Any

from rdi.collector import kinds
from rdi.errors import RdiError
from rdi.store import cleanup
from rdi.store.stages import Deployment


def reset(client: Any, deployment: Deployment, only: str | None = None) -> None:
    """The processes concerned must have stopped."""
    keys, sources = deployment.keys, deployment.pipeline.config.sources
    names = [only] if only else list(sources)
    if client.exists(keys.lease, *(keys.of_source(name).lease for name in names)):
        raise RdiError(f"the pipeline {deployment.name} is running", "stop it, wait 5 s, and try again")
    for name in names:
        if sources[name].type != "external":
            state = client.hgetall(keys.of_source(name).state)
            kinds.module_for(name, sources[name]).forget(deployment.name, name, sources[name], state)
    if only:
        cleanup.remove_source(client, keys, only)
    else:
        cleanup.remove_pipeline(client, keys)
