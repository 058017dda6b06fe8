"""The route that empties a target."""

import logging
from functools import partial

import redis
from fastapi import APIRouter, HTTPException, Request
from pydantic import BaseModel

from rdi.redis.client import connect
from rdi.redis.errors import without_arguments
from rdi.service.api.context import Deployed, TheService
from rdi.service.errors import NotFound, StandingBy
from rdi.store.streams.keys import PIPELINES

log = logging.getLogger(__name__)
router = APIRouter(prefix="/api/v2/pipelines/{name}", tags=["pipelines"])


class Flushed(BaseModel):
    success: bool
    message: str


@router.post("/flush-target/{target_name}")
def flush_target(view: Deployed, target_name: str, service: TheService, request: Request) -> Flushed:
    """Removes every key of the target's database, whoever wrote it. The processor notices, and refills it."""
    if not service.is_leader:
        raise StandingBy
    targets = service.resolve(view.name, view.document, deployed=True).config.targets
    if target_name not in targets:
        raise NotFound(f"the pipeline {view.name} has no target {target_name}")
    try:
        with connect(targets[target_name].connection) as client:
            # By a key, not by the address: one server can have many names.
            if client.exists(PIPELINES):
                raise HTTPException(
                    400, f"the target {target_name} is also an RDI database; it is not flushed"
                )
            # The fence goes too. The processor that owns the pipeline raises it again, and no other can.
            flush = partial(client.on_each_primary, "FLUSHDB", "ASYNC")
            if len(flush()) > 1:
                flush()  # a cluster may have moved keys to a node that was already empty
    except redis.RedisError as error:
        raise HTTPException(502, f"the target {target_name}: {without_arguments(error)}") from None
    request.app.state.waits.note_flush()
    log.warning("flushed the target %s of the pipeline %s", target_name, view.name)
    return Flushed(success=True, message=f"the target {target_name} is empty")
