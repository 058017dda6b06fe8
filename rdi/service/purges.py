"""Tells what a delete with a purge would remove."""

from pydantic import BaseModel, Field

from rdi.errors import RdiError
from rdi.service.service import Service
from rdi.service.tables import Message
from rdi.store.stages import Deployment
from rdi.store.target.markers import place_of
from rdi.supervisor import purge
from rdi.supervisor.status import View
from rdi.threads import in_thread


class Owned(BaseModel):
    """What the records in one target claim. The counts are missing if it cannot be asked."""

    keys: int | None = None
    members: int | None = Field(None, description="Of sets and sorted sets")
    children: int | None = Field(None, description="In nests")
    archived: int | None = Field(None, description="Those of all three that belong to archives")
    error: Message | None = None


class PurgePlan(BaseModel):
    targets: dict[str, Owned]
    unrecorded: list[str] = Field(description="Tables whose keys of release 0.1.0 are not on record yet")
    gives_up: bool = Field(description="A purge is stuck, so another delete gives up on what holds it")


def plan_of(service: Service, view: View) -> PurgePlan:
    deployment = service.deployment(view.name)
    servers: dict[str, str] = {}  # a server may have several names
    for name, target in deployment.pipeline.config.targets.items():
        servers.setdefault(place_of(target.connection), name)
    counting = {name: in_thread(_owned, deployment, name) for name in servers.values()}
    inherited = service.client.hgetall(view.keys.inherited)
    return PurgePlan(
        targets={name: each.result() for name, each in counting.items()},
        unrecorded=sorted(stream.removeprefix(view.keys.stream_prefix) for stream in inherited),
        gives_up=service.would_give_up(view.name, purges=True),
    )


def _owned(deployment: Deployment, target: str) -> Owned:
    try:
        counts = purge.count(deployment, target)
    except RdiError as error:
        return Owned(error=error.message)
    return Owned(
        keys=counts["key"], members=counts["member"], children=counts["child"], archived=counts["archived"]
    )
