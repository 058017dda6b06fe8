"""The routes that verify a pipeline's targets, and wait for them. RDI has none of them."""

import asyncio
import time
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from rdi.errors import ConfigurationError
from rdi.service.api.context import Deployed, TheService
from rdi.service.api.models import Closed
from rdi.service.api.tables import TableNames
from rdi.service.errors import Conflict, NotFound, StandingBy
from rdi.service.service import Service
from rdi.service.verifications import Report, report_of
from rdi.service.waits import Waits, require_log, require_running
from rdi.supervisor.scope import Scope, scope_of
from rdi.supervisor.status import View
from rdi.supervisor.verification import state
from rdi.supervisor.verification.monitor import UnderWay
from rdi.supervisor.verification.state import Options
from rdi.supervisor.waiting import GivenUp

router = APIRouter(prefix="/api/v2/pipelines/{name}", tags=["verification"])

MOST_WAIT_SECONDS = 3600

Id = Annotated[str | None, Query(alias="id", description="Answer 404 unless the latest has this id")]


class Selection(Closed):
    source: str | None = None
    tables: TableNames = None


class Verify(Selection):
    repair: bool = Field(False, description="Write what differs, and remove what is extra")
    remove_unrecorded: bool = Field(False, description="Count what looks like ours as ours, and so as extra")
    rate: int | None = Field(None, gt=0, lt=2**31, description="The most rows a second, for each source")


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


@router.post("/verification", status_code=202)
def start_verification(
    view: Deployed, _: Annotated[Closed, Query()], service: TheService, body: Verify | None = None
) -> Report:
    """Starts to compare the targets with what the jobs give. Poll until its status is no longer `running`."""
    body = body or Verify()
    if body.remove_unrecorded and not body.repair:
        raise ConfigurationError("only a repair removes unrecorded keys", "ask for one too")
    scope = _scope(service, view, "verify", body)
    try:
        run = service.verifications(view.name).start(
            Options(*scope, body.repair, body.remove_unrecorded, body.rate)
        )
    except UnderWay as error:
        raise Conflict(error.message, error.remedy) from None
    return report_of(service.client, view, run, service.verifications(view.name).failure)


@router.get("/verification")
def get_verification(view: Deployed, service: TheService, wanted: Id = None) -> Report:
    """The latest verification, under way or over."""
    run = state.latest(service.client, view.keys)
    if wanted and not (run and run.id == wanted):
        raise NotFound("the verification has given way to another, or to a reset")
    if not run:
        raise NotFound(f"the pipeline {view.name} has not been verified")
    return report_of(service.client, view, run, service.verifications(view.name).failure)


@router.delete("/verification")
def cancel_verification(view: Deployed, service: TheService, wanted: Id = None) -> Report:
    """Cancels the verification that is under way, if any. What it has repaired stays so."""
    if not service.is_leader:
        raise StandingBy
    service.verifications(view.name).cancel(wanted)
    return get_verification(view, service, wanted)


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
    done = asyncio.wrap_future(party.done)
    done.add_done_callback(
        lambda each: each.exception()
    )  # or asyncio logs a failure that comes after we left
    try:
        await asyncio.wait_for(asyncio.shield(done), body.timeout_seconds)
    except (TimeoutError, GivenUp):
        cause = f"it waits for {waits.waits_for(view.name, scope, party)}"
        raise HTTPException(504, f"the pipeline {view.name} has not caught up: {cause}") from None
    return Waited(waited_ms=round(1000 * (time.monotonic() - began), 1))
