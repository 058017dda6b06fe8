"""The count of a table's rejected rows, and what removing records does to it and to the DLQ's limits."""

import pytest

from rdi.store.streams import dlq, rejections
from rdi.supervisor.repairs import send
from tests.store.harness import KEYS, QUICK, STREAM, read
from tests.store.test_dlq import drain, kept, send_junk

ITEM = "pg.public.item"


async def reject(store, term, *ids):
    for number in ids:
        store.target.client.set(f"item:id:{number}", "not a hash")
        store.insert("item", {"id": number})
    await drain(store, term)


def rejected(store):
    return read(lambda client, keys: rejections.with_last_id(client, keys, ITEM), store.rdi_db.url)


def counted(store):
    found, _ = rejected(store)
    return found.records, found.rows, found.is_exact, found.why_unqueued


def settle(store, found, last_id):
    commands = [rejections.settling(KEYS, STREAM, found.ever), dlq.removing(KEYS, ITEM, last_id)]
    read(lambda client, keys: send(client, keys, commands), store.rdi_db.url)


@pytest.mark.redis_versions
async def test_rows_count_once_until_they_are_made_up_for(store):
    store.configure(dlq_max_messages=4, **QUICK)
    term = await store.take_over()
    await reject(store, term, 1, 2, 1)
    await reject(store, term, 2)
    assert counted(store) == (4, 2, True, "")
    await reject(store, term, 3)
    assert counted(store) == (5, 3, True, "the dead-letter queue has overflowed or was purged")
    await reject(store, term, 4, 5)
    assert counted(store)[:3] == (7, 4, False)

    settle(store, *rejected(store))
    await reject(store, term, 1)
    assert counted(store) == (1, 1, True, "")

    earlier = rejected(store)
    await reject(store, term, 8, 9)
    settle(store, *earlier)
    assert [each["key"] for each in store.rejected()] == ['{"id":8}', '{"id":9}']
    assert counted(store) == (2, 1, False, "")


async def test_older_records_do_not_pass_for_ignored_ones(store):
    term = await store.take_over()
    await reject(store, term, 1, 2)
    store.rdi_db.client.execute_command(*rejections.settling(KEYS, STREAM, 2))
    store.configure(error_handling="ignore", **QUICK)
    await reject(store, await store.take_over(), 3, 3)
    assert counted(store) == (2, 1, True, "`error_handling: ignore` keeps no records")


@pytest.mark.redis_versions
async def test_removed_records_give_their_room_back(store):
    store.configure(dlq_max_bytes=35_000, **QUICK)
    term = await store.take_over()
    send_junk(store, "item", 10_000, 10_001)
    send_junk(store, "other", 10_002)
    await drain(store, term)
    settle(store, *rejected(store))
    assert read(
        lambda client, keys: dlq.purge(client, keys, {"pg.public.other": f"{2**62}-0"}), store.rdi_db.url
    ) == {"pg.public.other": 1}
    send_junk(store, "item", *range(10_003, 10_007))
    await drain(store, term)
    assert kept(store, "item") == [10_004, 10_005, 10_006]
