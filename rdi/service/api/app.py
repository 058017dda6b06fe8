"""Builds the FastAPI application."""

from fastapi import APIRouter, Depends, FastAPI
from fastapi.responses import RedirectResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline

from rdi.service.api import (
    dry_run,
    errors,
    explain,
    health,
    inspection,
    login,
    pipelines,
    reference,
    replay,
    secrets,
    sources,
    tables,
    targets,
    verification,
)
from rdi.service.api.gate import Gate
from rdi.service.api.models import VERSION, ErrorReply
from rdi.service.api.throttle import Throttle
from rdi.service.metrics import routes as metrics
from rdi.service.service import Service
from rdi.service.waits import Waits


def create_app(service: Service) -> FastAPI:
    app = FastAPIOffline(
        title="OpenRDI", version=VERSION, redoc_url=None, swagger_ui_parameters={"validatorUrl": None},
        description="Get a token from `/api/v1/login`, and give it to **Authorize**.",
        responses={"4XX": {"model": ErrorReply}},
    )  # fmt: skip
    app.state.service = service
    app.state.tokens = tokens = login.Tokens()
    app.state.waits = Waits(service)
    app.state.throttle = Throttle()
    app.add_middleware(Gate, tokens=tokens, has_password=bool(service.database.password))
    errors.install(app)

    # The gate checks tokens. This only marks, in the OpenAPI description, where one is needed.
    guarded = APIRouter(dependencies=[Depends(HTTPBearer(auto_error=False))])
    of_pipelines = pipelines, tables, verification, explain, secrets, replay, inspection, sources, targets
    for module in (*of_pipelines, reference, dry_run):
        guarded.include_router(module.router)
    for router in (login.router, health.router, guarded, metrics.router(service)):
        app.include_router(router)
    app.add_api_route("/", lambda: RedirectResponse("/docs"), include_in_schema=False)
    return app
