"""The writer's part of a verification, on real Redis."""

import contextlib
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rdi.store.streams import tallies
from rdi.store.streams.keys import Keys
from rdi.transform.events.passes import Pass, Reading, Verification
from tests.transform.harness import Bench, block, create, delete, job, mark, read, update, write

KEYS, TABLE = Keys("rdi"), "pg.public.t"
NUMBERS = itertools.count()
scalars = (
    st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats(-1e300, 1e300) | st.text(max_size=4)
)
names = st.sampled_from(["a", "b", "é ", 'q"', "x.y"])
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=2)
)
rows = st.dictionaries(names, values, min_size=1).map(lambda row: row | {"id": 1})


@pytest.fixture
def bench(tmp_path, rdi_db, json_target):
    with contextlib.closing(Bench(tmp_path, rdi_db, json_target)) as made:
        yield made


def verification(bench, *rows, repairs=False):
    """Starts one, and returns its entries, with each row as a run."""
    of = Pass(f"pass{next(NUMBERS)}", "verify", verification=Verification(f"id{next(NUMBERS)}", repairs))
    bench.rdi.hset(KEYS.tallies, tallies.CURRENT, of.verification.id)
    runs = [read(row, Reading("verify", None, of.id, n, of.verification)) for n, row in enumerate(rows, 1)]
    return [mark("begin", of), *runs, mark("end", of, runs=len(runs))]


def tally(bench):
    return tallies.decode(*reversed(bench.rdi.hmget(KEYS.tallies, tallies.CURRENT, TABLE)))


@pytest.mark.parametrize(
    ("output", "lua"),
    [
        (write("hash"), False),
        (write("json"), False),
        *((write("json", on_update="merge"), lua) for lua in (0, 1)),
    ],
)
def test_what_was_written_is_what_is_expected(bench, output, lua):
    bench.configure(job(output), lua=lua)

    @settings(max_examples=25)
    @given(rows, rows)
    def check(earlier, row):
        earlier, row = dict.fromkeys(row) | earlier, dict.fromkeys(earlier) | row
        bench.apply(delete({"id": 1}), create(earlier), update(earlier, row), *verification(bench, row))
        assert (tally(bench).phase, tally(bench).rows, tally(bench).examples, bench.faults) == (
            "done",
            1,
            [],
            [],
        )

    check()


def test_a_run_that_is_read_again_after_later_changes_raises_no_alarm(bench):
    one, later, two = {"id": 1, "n": 0}, {"id": 1, "n": 1}, {"id": 2, "n": 0}
    bench.apply(create(one), create(two))
    bench.client.hset("t:id:2", "n", "edited")
    begin, first, second, end = verification(bench, one, two)
    entries = [begin, first, update(one, later), second]
    bench.apply(*entries)
    bench.apply(*entries, end)  # as by the next owner, after a crash before the acknowledgement
    found = tally(bench)
    assert (found.phase, found.rows, found.found) == ("done", 2, {"different": {"keys": 1}})
    assert found.examples[0].fields == [tallies.FieldExample("n", "0", "edited")]


def test_rows_that_come_and_go_during_it_are_not_extra(bench):
    bench.apply(*(create({"id": n}) for n in (1, 2, 3)))
    begin, first, end = verification(bench, {"id": 1}, repairs=True)
    assert set(bench.apply(begin, first, create({"id": 0}), delete({"id": 2}), end)) == {"t:id:0", "t:id:1"}
    assert (tally(bench).found, tally(bench).repaired) == ({"extra": {"keys": 1}}, 1)


def test_a_cancelled_one_changes_nothing_more(bench):
    bench.apply(create({"id": 1}), create({"id": 2}))
    begin, *rest = verification(bench, {"id": 1, "n": 5}, repairs=True)
    before = bench.apply(begin)
    bench.rdi.hdel(KEYS.tallies, tallies.CURRENT)
    assert bench.apply(*rest) == before


def test_it_removes_nothing_if_the_target_has_lost_a_part_of_it(bench):
    bench.apply(create({"id": 1}), create({"id": 2}))
    begin, first, _, end = verification(bench, {"id": 1}, {"id": 2}, repairs=True)
    assert len(bench.apply(begin, first, end)) == 2
    assert tally(bench).phase == "abandoned"


@pytest.mark.parametrize("output", [write("hash"), write("json", on_update="merge")])
def test_a_field_that_only_a_former_job_wrote_differs(bench, output):
    row = {"id": 1, "secret": "s"}
    bench.configure(job(output))
    before = bench.apply(create(row))
    bench.configure(job(block("remove_field", field="secret"), output))
    assert bench.apply(*verification(bench, row)) == before
    assert [field.field for field in tally(bench).examples[0].fields] == ["secret"]
    assert list(bench.apply(*verification(bench, row, repairs=True))["t:id:1"]) == ["id"]
    assert tally(bench).repaired == 1


def test_a_key_that_may_have_been_evicted_is_left_out(tmp_path, rdi_db, start_redis):
    target = start_redis("--maxmemory", "50mb", "--maxmemory-policy", "allkeys-lru")
    with contextlib.closing(Bench(tmp_path, rdi_db, target)) as bench:
        assert bench.apply(*verification(bench, {"id": 1}, repairs=True)) == {}
        assert (tally(bench).found, list(tally(bench).left_out.values())) == ({}, [1])
