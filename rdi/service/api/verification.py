"""The routes that verify a pipeline's targets, and wait for them. RDI has none of them."""

import asyncio
import time
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from rdi.service.api.context import Deployed, TheService
from rdi.service.api.models import Closed
from rdi.service.api.tables import TableNames
from rdi.service.service import Service
from rdi.service.waits import Waits, require_log, require_running
from rdi.supervisor.scope import Scope, scope_of
from rdi.supervisor.status import View
from rdi.supervisor.waiting import GivenUp

router = APIRouter(prefix="/api/v2/pipelines/{name}", tags=["verification"])

MOST_WAIT_SECONDS = 3600


class Selection(Closed):
    source: str | None = None
    tables: TableNames = None


class Wait(Selection):
    timeout_seconds: float = Field(30, gt=0, le=MOST_WAIT_SECONDS)


class Waited(BaseModel):
    waited_ms: float


def _scope(service: Service, view: View, command: str, selection: Selection) -> Scope:
    require_running(view, Scope((), None))
    assert view.pipeline
    scope = scope_of(
        service.client, view.keys, view.pipeline, command, selection.source, selection.tables or ()
    )
    require_running(view, scope)
    return scope


@router.post("/wait")
async def wait(
    view: Deployed,
    _: Annotated[Closed, Query()],
    service: TheService,
    request: Request,
    body: Wait | None = None,
) -> Waited:
    """Answers once the targets have all that the sources had committed at the call; else with 504."""
    body, began = body or Wait(), time.monotonic()
    scope = await run_in_threadpool(_scope, service, view, "wait", body)
    require_log(view, scope)
    waits: Waits = request.app.state.waits
    party = waits.join(view.name, scope, body.timeout_seconds)
    try:
        await asyncio.wait_for(asyncio.shield(asyncio.wrap_future(party.done)), body.timeout_seconds)
    except (TimeoutError, GivenUp):
        cause = f"it waits for {waits.waits_for(view.name, scope)}"
        raise HTTPException(504, f"the pipeline {view.name} has not caught up: {cause}") from None
    return Waited(waited_ms=round(1000 * (time.monotonic() - began), 1))
