"""The writer's part of a verification, on real Redis."""

import contextlib
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rdi.store.streams import tallies
from rdi.store.streams.keys import Keys
from rdi.transform.events.passes import Pass, Reading, Verification
from scripts.harness.pipelines import connection_to
from tests.transform.harness import (
    Bench,
    add,
    block,
    create,
    delete,
    jmes,
    job,
    keep,
    mark,
    read,
    update,
    write,
)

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


@pytest.mark.parametrize("output", [write("hash"), write("json", on_update="merge")])
def test_a_field_of_a_dropped_column_differs(bench, output):
    bench.configure(job(output))
    bench.apply(create({"id": 1, "secret": "s"}))
    bench.apply(*verification(bench, {"id": 1}))
    assert [field.field for field in tally(bench).examples[0].fields] == ["secret"]
    assert list(bench.apply(*verification(bench, {"id": 1}, repairs=True))["t:id:1"]) == ["id"]
    bench.apply(*verification(bench, {"id": 1}))
    assert tally(bench).found == {}


def test_a_row_that_does_not_expire_has_no_excuse(bench):
    bench.configure(job(write("hash", expire=jmes("ttl"))))
    rows = [{"id": 1, "ttl": None}, {"id": 2, "ttl": None}]
    bench.apply(*map(create, rows))
    bench.client.delete("t:id:1")
    bench.client.expire("t:id:2", 100)
    bench.apply(*verification(bench, *rows, repairs=True))
    assert tally(bench).found == {"missing": {"keys": 1}, "different": {"keys": 1}}
    assert [bench.client.ttl(f"t:id:{n}") for n in (1, 2)] == [-1, -1]


FIRST, SECOND = ({"id": n, "c": "x", "ok": True} for n in (1, 2))
POSTGRES = {"connection": {"type": "postgresql", "host": "db", "database": "shop", "user": "u"}}
SHARED = write("hash", "concat(['c:', c])")


def test_a_shared_key_that_a_filtered_row_wrote_last_is_left_out(bench):
    keeping, filtered = keep("ok"), SECOND | {"ok": False}
    keeping["with"]["keep_stored"] = True
    bench.configure(job(keeping, SHARED))
    bench.apply(create(FIRST), create(SECOND), update(SECOND, filtered))
    bench.apply(*verification(bench, FIRST, filtered))
    assert [("filters out" in reason, n) for reason, n in tally(bench).left_out.items()] == [(True, 1)]


def test_a_shared_key_whose_last_writer_has_left_is_not_passed(bench):
    bench.configure(job(SHARED), source=POSTGRES)
    bench.apply(create(FIRST), create(SECOND), delete(SECOND))
    bench.take_requests()
    bench.apply(*verification(bench, FIRST))
    assert ["has left" in reason for reason in tally(bench).left_out] == [True]
    bench.client.delete("c:x")
    assert bench.apply(*verification(bench, FIRST, repairs=True))["c:x"]["id"] == "1"
    assert tally(bench).found == {"missing": {"keys": 1}}


def test_a_shared_key_with_no_list_of_owners_raises_no_alarm(bench):
    bench.configure(job(SHARED))
    bench.apply(create(FIRST), create(SECOND))
    bench.client.delete(*bench.client.keys("__rdi:owners*"))
    bench.apply(*verification(bench, FIRST, SECOND))
    assert (tally(bench).found, list(tally(bench).left_out.values())) == ({}, [1])


def test_a_deploy_ends_it_without_an_alarm(bench):
    bench.apply(create({"id": 1}))
    begin, *rest = verification(bench, {"id": 1})
    bench.apply(begin)
    stored = bench.rdi.hgetall(KEYS.tallies)
    bench.configure(job(add("v", jmes("'1'")), write()))
    bench.rdi.hset(KEYS.tallies, mapping=stored)
    bench.apply(*rest)
    assert (tally(bench).phase, tally(bench).found, bench.condition("differs")) == ("abandoned", {}, None)


def test_two_connections_to_one_server_count_each_extra_key_once(bench, json_target):
    second = write("string", "concat(['s:', id])", args={"value": "id"}, connection="b")
    bench.configure(job(write("hash"), second), targets={"b": connection_to(json_target)})
    bench.apply(create({"id": 1}), create({"id": 2}))
    bench.apply(*verification(bench, {"id": 1}))
    assert tally(bench).found == {"extra": {"keys": 2}}


def test_a_removal_that_was_held_back_is_forgotten_once_all_is_equal(bench):
    rows = [{"id": n} for n in range(1100)]
    bench.apply(*map(create, rows))
    assert len(bench.apply(*verification(bench, rows[0], repairs=True))) == 1100
    assert "--force" in bench.condition("differs")
    bench.apply(*verification(bench, *rows))
    assert (bench.condition("differs"), bench.condition("stale")) == (None, None)


def test_a_forbidden_scan_ends_it(tmp_path, rdi_db, start_redis):
    target = start_redis()
    with contextlib.closing(Bench(tmp_path, rdi_db, target)) as bench:
        bench.configure(job(write("set", "'s'", args={"member": "id"})))
        bench.apply(create({"id": 1}), create({"id": 2}))
        target.client.execute_command("ACL", "SETUSER", "default", "-sscan", "-zscan")
        bench.write(*verification(bench, {"id": 1}))
        assert (tally(bench).phase, "NOPERM" in tally(bench).trouble.message) == ("abandoned", True)
