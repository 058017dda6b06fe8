"""Puts on record the keys, members and children that rejected deletes and updates would have removed.

A source's delete removes its key whoever wrote it, but a pass removes only what is on record. So without this
a replay would leave a key that RDI or release 0.1.0 wrote.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import partial
from typing import NamedTuple

from hiredis import ReplyError

from rdi.authoring.server_checks import impatient_stages
from rdi.errors import RdiError
from rdi.store.stages import Deployment
from rdi.store.streams.conditions import RESET_TABLE
from rdi.store.target.comparison import stored
from rdi.store.target.record.records import RecordReader
from rdi.store.target.record.table_record import Description
from rdi.store.target.router import TargetRouter
from rdi.store.target.verification.unrecorded import Pattern
from rdi.supervisor.targets import on_target
from rdi.transform.batch import IGNORED, Batch, Fault, Prepared, Writes
from rdi.transform.claims import Action, Destination, Placement
from rdi.transform.compiler import Compiler
from rdi.transform.events.decoder import Record
from rdi.transform.expected import Expected
from rdi.transform.outputs.owners import owner_of
from rdi.transform.plan import Plan
from rdi.transform.tables import Table
from rdi.transform.unwritten import shadow_of
from rdi.transform.values import UNAVAILABLE


class Change(NamedTuple):
    """A rejected delete or update."""

    record: Record
    leaves: bool  # it is a delete, or it changes a column that places the row


class _Left(NamedTuple):
    destination: Destination
    owner: bytes
    doubt: str  # why the job may never have written the row there


def unknown_key(why: str) -> RdiError:
    return RdiError(
        f"a rejected delete or update may have left a key that is in no record: {why}",
        "correct the cause and replay again; or else run `redis-di verify <pipeline> --table <table> "
        f"--repair --remove-unrecorded`, then {RESET_TABLE}",
    )


def claim_left_keys(deployment: Deployment, table: Table, changes: Sequence[Change]) -> None:
    """The pass that follows removes those that no row gives. Raises an RdiError if any may be missed."""
    for pattern, left in asyncio.run(_find(deployment, table, changes)).items() if changes else ():
        claim = partial(_claim, deployment.record_id, pattern, left)
        on_target(deployment.pipeline, pattern.connection, claim)


async def _find(
    deployment: Deployment, table: Table, changes: Sequence[Change]
) -> dict[Pattern, list[_Left]]:
    found = defaultdict[Pattern, list[_Left]](list)
    with impatient_stages(deployment) as stages:
        plan = Compiler(deployment.pipeline, {}, stages.ask).plan(table)
        for record, leaves in changes:
            prepared, doubt = await _run(plan, record), ""
            places = list(_places(prepared, "forget"))
            if prepared.faults and leaves:  # the old row alone may still tell where it was
                prepared = await _run(plan, shadow_of(record, "u"))
                doubt = "".join(
                    f"the job rejects its old row at {at.step}" for at in prepared.faults.values()
                )
                places += _places(prepared, "keep" if doubt else "claim")
                if doubt and _may_be_elsewhere(plan, record, {each.recipe for _, each, _ in places}):
                    raise unknown_key(doubt)
            for connection, placement, destination in places:
                owner = owner_of(placement.tag, record.key) if placement.tag else b""
                found[Pattern(str(table), connection, placement, True)].append(
                    _Left(destination, owner, doubt)
                )
    return found


async def _run(plan: Plan, record: Record) -> Prepared:
    """Nothing is written. The job gets copies, as it changes records in place."""
    prepared = Prepared(Batch("", "", "", [b""], [b""]), [IGNORED])

    def copy() -> Record:
        return deepcopy(record, {id(UNAVAILABLE): UNAVAILABLE})

    try:
        await plan.apply([copy()], prepared, lambda records: [copy() for _ in records])
    except RdiError:  # a lookup's target is down
        raise
    except Exception as error:  # as in the engine, a row can make a job raise anything
        prepared.faults[0] = Fault(plan.job, "transform", str(error))
    return prepared


def _places(prepared: Prepared, action: Action) -> Iterator[tuple[str, Placement, Destination]]:
    for writes in (each for each in prepared.actions if isinstance(each, Writes)):
        for claims in (each for each in writes.claims if not each.placement.is_archive):
            for at, destination in enumerate(claims.destinations):
                if claims.actions.get(at, "claim") == action and at not in claims.conditionals:
                    yield writes.connection, claims.placement, destination


def _may_be_elsewhere(plan: Plan, record: Record, placed: set[str]) -> bool:
    """A whole row that gives no key has never had one, unless a lookup goes into the key."""
    is_whole = not record.key_only and UNAVAILABLE not in (record.before or {}).values()
    return any(
        not (each.placement.recipe in placed or (is_whole and each.destinations_are_stable))
        for each in plan.outputs
        if not (each.accumulates or each.placement.is_archive)
    )


async def _claim(record_id: str, pattern: Pattern, left: list[_Left], router: TargetRouter) -> None:
    records, placement = RecordReader(router.ask, record_id), pattern.placement
    record = await records.of(pattern.table)
    await records.read_index()
    destinations = [each.destination for each in left]
    rows = [Expected(0, *each.destination, None, owner=each.owner) for each in left]
    claimed = await records.claimants(pattern.whole, destinations)
    present = await _are_stored(router, placement, rows)
    shared = await stored.have_owners(router, placement, destinations)
    standings = await stored.standings(router, placement, rows)
    # Where rows share the destination, only this row's part in it is claimed.
    owned = [
        each
        for each, is_shared, standing in zip(left, shared, standings, strict=True)
        if is_shared and each.owner and standing.is_listed
    ]
    whole = [
        each._replace(owner=b"")
        for each, is_present, is_shared in zip(left, present, shared, strict=True)
        if is_present and not is_shared and each.destination not in claimed
    ]
    fields = record.state.fields_of(placement.recipe)
    for like, parts in ((placement, owned), (pattern.whole, whole)):
        doubts = {like.fingerprint(each.destination, each.owner): each.doubt for each in parts}
        editions = await record.look_up(list(doubts))
        unrecorded = [each for each, edition in zip(doubts, editions, strict=True) if not edition]
        if doubt := next(filter(None, map(doubts.get, unrecorded)), None):
            raise unknown_key(doubt)
        await record.adopt(Description(like, fields, is_kept=True), unrecorded)


async def _are_stored(router: TargetRouter, placement: Placement, rows: list[Expected]) -> list[bool]:
    if placement.kind == "key":
        types = await router.ask([("TYPE", each.key) for each in rows])
        return [each == placement.redis_type.encode() for each in types]
    replies = await stored.values(router, placement, rows)
    return [each not in (None, 0) and not isinstance(each, ReplyError) for each in replies]
