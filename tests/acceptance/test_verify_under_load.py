"""verify raises no alarm while the source is busy and the pipeline's processes are killed."""

import itertools
import random
import time

import pytest

from rdi.threads import repeating
from tests.support import proof
from tests.support.processors import both_processors

ITEMS, ORDERS = 2000, 100
CHANGES_A_SECOND = 5000


class Trade:
    """A turn has about 250 changes: hot rows, key changes, a filter's edge, fetched columns and nests."""

    def __init__(self, connection):
        self.changes, self.began = 0, time.monotonic()
        self._connection = connection
        self._random = random.Random(16)

    def turn(self):
        if self.changes > CHANGES_A_SECOND * (time.monotonic() - self.began):
            return
        some = self._random.randrange
        item, order = some(1, ITEMS - 190), some(1, ORDERS + 1)
        for statement in (
            *["UPDATE item SET n = 1 - n WHERE id IN (1, 2)", "UPDATE stock SET n = 1 - n WHERE id = 1"] * 5,
            f"UPDATE price SET n = n + 1 WHERE id BETWEEN {item} AND {item + 190}",
            f"UPDATE stock SET n = n + 1 WHERE id BETWEEN {item} AND {item + 10}",
            f"UPDATE item SET n = n + 1 WHERE abs(id) BETWEEN {item} AND {item + 10}",
            f"UPDATE item SET id = -id WHERE abs(id) BETWEEN {item + 60} AND {item + 65}",
            f"UPDATE item SET country = 'c{some(9)}' WHERE abs(id) BETWEEN {item + 70} AND {item + 75}",
            f"UPDATE item SET is_listed = NOT is_listed WHERE abs(id) BETWEEN {item + 80} AND {item + 85}",
            f"UPDATE stock SET id = -id WHERE abs(id) = {item + 1}",
            f"UPDATE line SET order_id = {order}, n = n + 1 WHERE id % {ORDERS} = {some(ORDERS)}",
            f"UPDATE orders SET id = -id WHERE abs(id) = {order}",
            f"UPDATE orders SET note = note || '.' WHERE id = {some(ORDERS)}",
        ):
            self.changes += self._connection.execute(statement).rowcount


@pytest.mark.strain
@pytest.mark.timeout(500)
@both_processors
def test_twenty_runs_raise_no_alarm(service, pipeline, postgres, json_target, processor):
    proof.open_shop(service, pipeline, postgres, json_target, ITEMS, ORDERS)
    victims = itertools.cycle(["classic" if processor == "classic" else "rdi.collector", "rdi.collector"])
    runs = 20 if processor == "classic" else 4
    with postgres.connect() as connection:
        connection.execute("SET synchronous_commit = off")
        trade = Trade(connection)
        with repeating(trade.turn, 0.001) as trading:
            for number in range(runs):
                proof.start(service)
                if number % 7 == 1:
                    service.process.wait_until(lambda: proof.latest(service)["rows"], "the first rows")
                    service.process.kill_child(next(victims))
                found = proof.report(service)
                assert (found["status"], proof.findings(found)) == ("equal", {}), found
                assert found["rows"] > 2.5 * ITEMS
        trading.result()
    rate = trade.changes / (time.monotonic() - trade.began)
    print(f"{rate:,.0f} changes a second, for {time.monotonic() - trade.began:.0f} s")
    assert pipeline.rejected() == []
