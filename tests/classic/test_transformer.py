"""Snapshot processes."""

import contextlib
import multiprocessing

import pytest

from classic import transformer
from tests.store.harness import Store, job, send_rows
from tests.support.waiting import wait_until

LOOKUP = {"connection": "target", "cmd": "GET", "args": ["'name'"], "language": "jmespath", "field": "name"}


@pytest.mark.parametrize(
    ("op", "wanted", "cores", "transform", "processes"),
    [
        ("r", 4, 2, [], 2),
        ("r", 1, 8, [], 0),
        ("r", 4, 0, [], 0),
        ("c", 4, 8, [], 0),
        ("r", 4, 8, [{"uses": "redis.lookup", "with": LOOKUP}], 0),
    ],
    ids=["snapshot", "one process asked for", "no spare core", "changes", "lookups"],
)
async def test_processes_share_snapshots_and_keep_the_order(
    tmp_path, rdi_db, target, monkeypatch, op, wanted, cores, transform, processes
):
    monkeypatch.setattr(transformer, "spare_cores", lambda: cores)
    with Store(tmp_path, rdi_db, target) as store:
        store.configure(job(transform=transform), initial_sync_processes=wanted, read_batch_size=500)
        send_rows(store, [{"id": number % 10, "v": number} for number in range(1500)], op=op)
        term = await store.take_over()
        with contextlib.closing(transformer.Transformer(term.stages, ())) as stage:
            results = [await stage.begin((await term.reader.read())[0]) for _ in range(3)]
            for result in results:
                await term.finish([await result])
            assert len(multiprocessing.active_children()) == processes

        assert [row["v"] for row in store.dump().values()] == [str(number) for number in range(1490, 1500)]
        assert (store.backlog(), store.rejected()) == (0, [])
    wait_until(lambda: not multiprocessing.active_children(), "the processes to end")
