"""The index of all pipelines' records in a target, and what can be done to a whole record."""

from collections import Counter

import msgspec

from rdi.redis.resp import Command
from rdi.store.target.record.table_record import REVIVE, Ask, Description, TableRecord, checked
from rdi.store.target.router import TargetRouter
from rdi.transform.batch import Subject
from rdi.transform.expressions.base import Path
from rdi.transform.outputs.locator import BOOKKEEPING_PREFIX

INDEX = f"{BOOKKEEPING_PREFIX}records"
DAMAGED = "damaged:"


class Listing(msgspec.Struct, frozen=True):
    """A record's field in the index."""

    subject: Subject
    descriptions: tuple[Description, ...]  # of all its editions
    fields: dict[str, tuple[Path, ...]]  # that each output's owners have in a key, by its tag


def record_key(record_id: str, table: str) -> str:
    return f"{BOOKKEEPING_PREFIX}record:{record_id}:{table}"


async def listings(ask: Ask) -> dict[str, Listing]:
    """The whole index, by record."""
    reply = checked(INDEX, (await ask([("HGETALL", INDEX)]))[0])
    pairs = zip(map(bytes.decode, reply[::2]), reply[1::2], strict=True)
    return {key: _decode_listing(text) for key, text in pairs if not key.startswith(DAMAGED)}


_decode_listing = msgspec.json.Decoder(Listing).decode


async def _call(router: TargetRouter, *words: str) -> object:
    return checked(words[1], (await router.ask([words]))[0])


async def _fields(router: TargetRouter, prefix: str) -> list[str]:
    names = await _call(router, "HKEYS", INDEX)
    assert isinstance(names, list)
    return [name for name in map(bytes.decode, names) if name.startswith(prefix)]


async def names_in(router: TargetRouter, record_id: str) -> list[str]:
    """The names of the tables that have a record."""
    prefix = record_key(record_id, "")
    return [key.removeprefix(prefix) for key in await _fields(router, prefix)]


async def tables_in(router: TargetRouter, record_id: str) -> dict[str, Subject]:
    """The tables that have a record, by name."""
    keys = await _fields(router, record_key(record_id, ""))
    texts = await router.ask([("HGET", INDEX, key) for key in keys]) if keys else []
    subjects = (_decode_listing(text).subject for text in texts if text)
    return {subject.table: subject for subject in subjects}


async def claim_counts(router: TargetRouter, record_id: str, table: str) -> dict[str, int]:
    """How many keys, members or children each recipe has recorded."""
    counts: Counter[str] = Counter()
    for edition in (await TableRecord(record_key(record_id, table), router.ask).load()).editions.values():
        if edition.is_claim and edition.placement.is_counted:
            counts[edition.placement.recipe] += edition.count
    return dict(counts)


async def drop_records(router: TargetRouter, record_id: str, source: str | None = None) -> None:
    """Forgets what a pipeline, or one of its sources, has written. No key is removed."""
    prefix = record_key(record_id, f"{source}." if source else "")
    keys, flags = await _fields(router, prefix), await _fields(router, DAMAGED + prefix)
    commands: list[Command] = [("UNLINK", key) for key in keys]
    if keys or flags:
        await router.ask(commands)
        await _call(router, "HDEL", INDEX, *keys, *flags)


async def revive(router: TargetRouter, record_id: str) -> None:
    """After a node of a sharded target went back in time: claims again the keys that were lately removed."""
    for key in await _fields(router, record_key(record_id, "")):
        while await _call(router, "EVAL", REVIVE.source, "1", key):
            pass


async def take_damaged(router: TargetRouter, record_id: str) -> list[str]:
    """The tables of which another table's sweep may have removed a key, as it was written just then."""
    prefix = DAMAGED + record_key(record_id, "")
    if flags := await _fields(router, prefix):
        await _call(router, "HDEL", INDEX, *flags)
    return [flag.removeprefix(prefix) for flag in flags]
