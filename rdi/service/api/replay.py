"""The routes that replay and empty dead-letter queues. RDI has neither."""

import logging
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from rdi.service.api.context import Deployed, TheService
from rdi.service.api.models import Closed
from rdi.service.api.tables import TableNames
from rdi.service.errors import StandingBy
from rdi.service.tables import Problem
from rdi.store.streams import dlq, rejections
from rdi.supervisor.replay import pick_queues

log = logging.getLogger(__name__)
router = APIRouter(prefix="/api/v2/pipelines/{name}", tags=["inspection"])


class Queues(Closed):
    tables: TableNames = None


class QueuesToPurge(Queues):
    last_ids: dict[str, Annotated[str, Field(pattern=r"^[0-9]{1,19}-[0-9]{1,19}$")]] | None = Field(
        None, description="By full name, from a dry run. Later records stay, as do other queues"
    )


class PurgeQuery(Closed):
    dry_run: bool = False


class Replayed(BaseModel):
    records: int = Field(description="The rejections that are made up for")
    rows: int = Field(description="Their distinct rows, as far as they are known")
    pass_reason: str | None = Field(description="Why the whole table is read")
    removed: int = Field(description="Records taken from the queue")
    kept: int = Field(description="Records left in it, as the source cannot give them again")
    refusal: Problem | None


class Purged(BaseModel):
    removed: int
    last_id: str = Field(description="Of the newest record to go")
    out_of_date: bool = Field(description="Whether the table still has rejections to make up for")


@router.post("/replay-dlq", response_model_exclude_none=True)
def replay_dlq(
    name: str, _: Annotated[Closed, Query()], service: TheService, body: Queues | None = None
) -> dict[str, Replayed]:
    """Has the rejected rows read again and written. It does not wait: `/tables` tells the outcome."""
    replies = {}
    for table, each in service.replay(name, (body and body.tables) or []).items():
        why = each.refusal and each.refusal.naming(name, table)
        refusal = Problem(message=why.message, remediation=why.remedy) if why else None
        replies[table] = Replayed(**vars(each) | {"refusal": refusal})
        if each.records:
            log.info("replaying %d rejected records of %s in the pipeline %s", each.records, table, name)
    return replies


@router.post("/purge-dlq")
def purge_dlq(
    view: Deployed,
    query: Annotated[PurgeQuery, Query()],
    service: TheService,
    body: QueuesToPurge | None = None,
) -> dict[str, Purged]:
    """Empties the queues. A table that is out of date stays so, and its next replay reads all of its rows."""
    if not service.is_leader:
        raise StandingBy
    client, keys = service.client, view.keys
    tables = pick_queues(client, keys, (body and body.tables) or [])
    found = {table: rejections.with_last_id(client, keys, table) for table in tables}
    asked = body.last_ids if body else None
    last_ids = {
        table: (newest if asked is None else asked.get(table)) or "0-0"
        for table, (_, newest) in found.items()
    }
    removed = {table: each.queued for table, (each, _) in found.items()}
    if not query.dry_run:
        removed = dlq.purge(client, keys, last_ids)
        log.warning("purged %d rejected records of the pipeline %s", sum(removed.values()), view.name)
    return {
        table: Purged(removed=removed[table], last_id=last_ids[table], out_of_date=each.records > 0)
        for table, (each, _) in found.items()
    }
