"""How a verification's pass comes to its end. Time is the model's."""

import pytest

from rdi.store.streams.requests import Verify
from tests.collector.passes.test_scheduling import T, copied, rows_read

VERIFY = Verify("run", (f"pg.{T}",), is_urgent=True)


def modes(world):
    return [each.mode for _, each in world.processor.passes]


@pytest.mark.parametrize(("repairs", "abandoned"), [(2, []), (5, ["repairs of it keep starting"])])
def test_it_is_given_up_if_a_repair_is_always_ahead(world, repairs, abandoned):
    copied(world, t=1000)
    world.database.most_rows = 100
    world.passes.trigger(T, "a cascade", at_once=False)
    world.ask(VERIFY)
    for begun in range(1, repairs):
        world.run_until(lambda count=begun: world.processor.history.count((T, "begin", 0)) == count)
        world.passes.trigger(T, "a cascade", at_once=False)
    world.run(30)
    assert world.processor.abandoned == abandoned
    assert ("verify" in modes(world)) == (not abandoned)


@pytest.mark.parametrize("unordered", [set(), {T}], ids=["in chunks", "spooled"])
def test_an_unlogged_change_starts_it_over_before_it_ends(world, unordered):
    copied(world, t=1000)
    world.database.most_rows, world.database.unordered = 100, unordered
    world.ask(VERIFY)
    world.run_until(lambda: world.database.reads)
    world.database.shapes[T] += 1
    world.run(10)
    assert modes(world) == ["repair", "verify"]


def test_a_restart_before_its_end_reads_no_row_again(world):
    copied(world, t=10)
    world.ask(VERIFY)
    world.run_until(lambda: world.database.reads)
    world.passes.step()
    world.feed.flush()
    assert world.passes.needs_log_end
    world.start()
    world.run(5)
    assert (modes(world), rows_read(world)) == (["verify"], 10)


@pytest.mark.parametrize(("mode", "looks"), [("initial", 2), ("initial_only", 0)])
def test_small_tables_share_a_look_at_the_catalogs(world, mode, looks):
    world.configure(advanced={"snapshot.mode": mode})
    copied(world, **{f"t{number}": 5 for number in range(30)})
    world.ask(Verify("run", tuple(f"pg.{name}" for name in world.database.visible), is_urgent=True))
    world.run(0.5)
    assert (modes(world), world.looks) == (["verify"] * 30, looks)
