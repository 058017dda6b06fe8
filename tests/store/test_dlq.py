"""The limits of a pipeline's dead-letter queues."""

import random

import pytest

from rdi.store.streams import dlq, rejections
from rdi.store.streams.lease import OwnershipLost
from scripts.harness.events import change_event, stream_name
from tests.store.harness import KEYS, QUICK, Store, counters, read
from tests.support.processors import both_processors


def queue(table):
    return KEYS.dlq(stream_name(table))


def send_junk(store, table, *sizes):
    for size in sizes:
        store.rdi_db.client.xadd(stream_name(table), {"key": str(size), "value": "x" * size})


def kept(store, table):
    return [int(fields["key"]) for _, fields in store.rdi_db.client.xrange(queue(table))]


def total_bytes(store):
    client = store.rdi_db.client
    records = (fields for name in client.keys("dlq:*") for _, fields in client.xrange(name))
    return sum(len(text.encode()) for fields in records for pair in fields.items() for text in pair)


def dropped(store):
    found = read(dlq.dropped, store.rdi_db.url)
    return {name.removeprefix("pg.public."): count for name, count in found.items()}


async def drain(store, term):
    while store.backlog():
        await term.finish(await term.read())


async def test_large_rejected_rows_leave_room_in_a_database_of_100_mb(tmp_path, start_redis, target):
    rdi_db = start_redis("--maxmemory", "100mb")
    with Store(tmp_path, rdi_db, target) as store:
        store.configure(**QUICK)
        term = await store.take_over()
        for number in range(200):
            target.client.set(f"t{number % 50}:id:{number}", "not a hash")
            store.insert(f"t{number % 50}", {"id": number, "body": "x" * 2**18})
            if number % 50 == 49:
                await drain(store, term)
        assert rdi_db.client.info("memory")["used_memory"] < 30 * 2**20
        lengths = read(dlq.counts, rdi_db.url).values()
        assert (sum(lengths), sum(dropped(store).values())) == (31, 169)


@pytest.mark.redis_versions
async def test_the_largest_queue_gives_up_its_oldest_records(store):
    store.configure(dlq_max_bytes=35_000, **QUICK)
    term = await store.take_over()
    send_junk(store, "quiet", 10)
    await drain(store, term)
    send_junk(store, "noisy", *range(10_000, 10_008))
    await drain(store, term)
    assert (kept(store, "quiet"), kept(store, "noisy")) == ([10], [10_005, 10_006, 10_007])
    assert (dropped(store), counters(store, "noisy").total) == ({"noisy": 5}, 8)


@pytest.mark.redis_versions
async def test_records_past_the_length_are_counted_too(store):
    store.configure(dlq_max_messages=3, **QUICK)
    term = await store.take_over()
    for sizes in ((1, 2, 3, 4, 5), (6, 7)):
        send_junk(store, "item", *sizes)
        await drain(store, term)
    assert (kept(store, "item"), dropped(store)) == ([5, 6, 7], {"item": 4})


async def reject(store, term, table, operations, size=0):
    store.target.client.set(f"{table}:id:1", "not a hash")
    for operation in operations:
        event = change_event(table, operation, {"id": 1}, after={"id": 1, "body": "x" * size})
        store.rdi_db.client.xadd(stream_name(table), event)
    await drain(store, term)
    return "".join(fields["opcode"] for _, fields in store.rdi_db.client.xrange(queue(table)))


@pytest.mark.redis_versions
async def test_rows_that_were_read_push_out_no_change(store):
    store.configure(dlq_max_messages=3, dlq_max_bytes=50_000, **QUICK)
    term = await store.take_over()
    assert await reject(store, term, "item", "crrrr", 5000) == "crr"
    assert await reject(store, term, "item", "uu", 5000) == "cuu"
    assert await reject(store, term, "other", "rr", 5000) == "r"

    # The queue is long enough for the one new rejection, but does not hold it.
    store.rdi_db.client.execute_command(*rejections.settling(KEYS, stream_name("item"), 7))
    assert await reject(store, term, "item", "r") == "cuu"
    found, _ = read(lambda *where: rejections.with_last_id(*where, "pg.public.item"), store.rdi_db.url)
    assert (found.records, found.why_unqueued) == (1, "the dead-letter queue has overflowed")


async def test_a_record_past_the_limit_keeps_its_reason_and_pushes_out_no_other(store):
    store.configure(dlq_max_bytes=10_000, **QUICK)
    send_junk(store, "item", 1, 20_000)
    await drain(store, await store.take_over())
    assert (kept(store, "item"), dropped(store)) == ([1, 20_000], {})
    assert "the event is left out" in store.rejected()[1]["reason_rejected"]


@pytest.mark.redis_versions
async def test_queues_without_a_stored_size_are_bounded_at_the_start_of_a_full_database(
    tmp_path, start_redis, target
):
    """As release 0.1.0 leaves them."""
    rdi_db = start_redis()
    for number in range(60):
        rdi_db.client.xadd(queue(f"t{number % 2}"), {"key": number, "value": "x" * 2**19})
    rdi_db.client.config_set("maxmemory", "25mb")
    with Store(tmp_path, rdi_db, target) as store:
        await (await store.take_over()).acknowledger.adopt_dlqs()
        assert sorted(kept(store, "t0") + kept(store, "t1"))[-30:] == list(range(30, 60))
        assert (total_bytes(store) <= 2**24, sum(dropped(store).values())) == (True, 29)


@both_processors
def test_a_processor_bounds_old_queues_though_nothing_is_rejected(pipeline):
    pipeline.configure(dlq_max_bytes=2500)
    for number in range(5):
        pipeline.rdi_db.client.xadd(queue("item"), {"key": number, "value": "x" * 1000})
    pipeline.start().wait_until(lambda: kept(pipeline, "item") == [3, 4], "the bounded queue")


async def test_a_former_owner_drops_nothing(store):
    store.configure(dlq_max_messages=1, **QUICK)
    former = await store.take_over()
    await store.take_over()
    for number in range(2):
        store.rdi_db.client.xadd(queue("item"), {"key": number})
    with pytest.raises(OwnershipLost):
        await former.acknowledger.adopt_dlqs()
    assert kept(store, "item") == [0, 1]


@pytest.mark.parametrize("seed", range(3))
async def test_the_limits_hold_with_several_writers_and_records_removed_by_hand(store, seed):
    chance, client, limit = random.Random(seed), store.rdi_db.client, 40_000
    store.configure(dlq_max_bytes=limit, dlq_max_messages=8, **QUICK)
    term = await store.take_over()
    acknowledgers = {table: term.stages.acknowledger(term.ownership) for table in "abcd"}
    sent = removed = 0
    for _ in range(40):
        victim = queue(chance.choice("abcd"))
        if chance.random() < 0.3 and (records := client.xrange(victim)):
            if chance.random() < 0.5:
                removed += client.xdel(victim, chance.choice(records)[0])
            else:
                removed += len(records) * client.delete(victim)
        table, sizes = chance.choice("abcd"), [chance.randint(1, 5000) for _ in range(chance.randint(1, 4))]
        before = dropped(store), total_bytes(store), client.xlen(queue(table))
        send_junk(store, table, *sizes)
        sent += len(sizes)
        term.acknowledger = acknowledgers[table]
        await drain(store, term)
        assert total_bytes(store) <= limit
        assert client.xlen(queue(table)) <= 8
        if before[1] + sum(sizes) + 2000 < limit and before[2] + len(sizes) <= 8:
            assert dropped(store) == before[0]
        assert (
            sum(read(dlq.counts, store.rdi_db.url).values()) + sum(dropped(store).values()) + removed == sent
        )
