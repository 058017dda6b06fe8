"""A transaction that got no reply may still arrive, after its writer has gone on over a new connection."""

import anyio

from scripts.soak.proxy import Proxy
from tests.store.harness import QUICK, Store
from tests.support.pipelines import connection_to
from tests.support.waiting import wait_until


async def test_a_late_transaction_of_the_same_owner_changes_nothing(tmp_path, rdi_db, target):
    async def write(value):
        store.insert("item", {"id": 1, "v": value})
        await term.finish(await term.read())

    with Store(tmp_path, rdi_db, target) as store, Proxy(target.port) as proxy:
        store.configure(targets={"target": connection_to(target, port=proxy.port)}, **QUICK)
        term = await store.take_over()
        await write("first")

        with proxy.delaying() as delayed:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(write, "stale")
                while not (holding := [each for each in delayed if each.holds_request]):
                    await anyio.sleep(0.01)
                holding[0].drop_client()
            await write("newest")
        wait_until(lambda: holding[0] not in proxy.connections, "the late transaction")

        assert store.dump() == {"item:id:1": {"id": "1", "v": "newest"}}
        await write("last")
        assert store.dump() == {"item:id:1": {"id": "1", "v": "last"}}
