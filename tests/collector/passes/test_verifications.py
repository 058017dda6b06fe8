"""How a verification's pass comes to its end. Time is the model's."""

import pytest

from rdi.store.streams.requests import Verify
from tests.collector.passes.test_scheduling import T, copied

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
