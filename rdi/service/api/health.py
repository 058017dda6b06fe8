"""The routes for liveness and readiness probes.

They need no login, so they tell nothing of pipelines. They take no lock and no thread, and ask no server.
"""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel

from rdi.service.service import Service

router = APIRouter(tags=["health"])

Status = Literal["ok", "stalled", "database_unavailable", "standby"]


class Health(BaseModel):
    status: Status


_FAILING: dict[int | str, dict[str, Any]] = {503: {"model": Health}}


@router.head("/healthz", include_in_schema=False)
@router.get("/healthz", responses=_FAILING)
async def liveness(request: Request, response: Response) -> Health:
    """Whether the loop that supervises the pipelines runs. Only a restart mends a failure."""
    service: Service = request.app.state.service
    return _reply("ok" if service.is_supervising else "stalled", response)


@router.head("/readyz", include_in_schema=False)
@router.get("/readyz", responses=_FAILING)
async def readiness(
    request: Request,
    response: Response,
    standby_ok: Annotated[bool, Query(description="Count a service that stands by as ready")] = False,
) -> Health:
    """Whether this service can take a change: it is live, reaches the RDI database, and is the leader."""
    service: Service = request.app.state.service
    if not service.is_supervising:
        return _reply("stalled", response)
    if not service.reaches_database:
        return _reply("database_unavailable", response)
    return _reply("ok" if service.is_leader or standby_ok else "standby", response)


def _reply(status: Status, response: Response) -> Health:
    response.status_code = 200 if status == "ok" else 503
    return Health(status=status)
