"""What a former job wrote goes as its keys are written again, or when the pass has ended."""

import pytest

from rdi.store.streams.requests import Recopy
from rdi.store.target.record import records, sweep
from rdi.store.target.record.kept import Kept
from rdi.store.target.record_index import listings
from scripts.harness.events import change_event
from tests.transform.harness import a_pass, add, block, create, delete, jmes, job, keep, nest, update, write

ROW = {"id": 1, "name": "a", "password": "x"}
WITHDRAW = block("remove_field", field="password")


def test_old_keys_go_only_when_the_pass_has_ended(bench):
    bench.configure(job(write(key="concat(['old:', id])")))
    bench.apply(create(ROW))
    bench.configure(job(write(key="concat(['new:', id])")))
    *reading, end = a_pass(ROW)

    assert sorted(bench.apply(*reading)) == ["new:1", "old:1"]
    assert sorted(bench.apply(end)) == ["new:1"]


@pytest.mark.parametrize("column", ["id", "name"], ids=["unshared", "shared"])
@pytest.mark.parametrize("data_type", ["hash", "json"])
def test_a_key_that_a_job_gives_up_keeps_another_programs_fields(json_bench, data_type, column):
    bench, merge = json_bench, {"on_update": "merge"} if data_type == "json" else {}
    theirs, rows = f"session:{ROW[column]}", (ROW, {"id": 2, "name": "b", "password": "y"})
    if merge:
        bench.client.execute_command("JSON.SET", theirs, "$", '{"token":"t"}')
    else:
        bench.client.hset(theirs, "token", "t")
    bench.configure(job(write(data_type, key=f"concat(['session:', {column}])", **merge)))
    bench.apply(*map(create, rows))
    bench.configure(job(write()))

    stored = bench.apply(*a_pass(*rows))

    assert (sorted(stored), stored[theirs]) == ([theirs, "t:id:1", "t:id:2"], {"token": "t"})
    assert not bench.client.keys("__rdi:owners:*")


def test_another_programs_fields_stay_though_another_table_has_the_former_output(bench):
    bench.apply(create(ROW), create(ROW, "u"))
    bench.client.hset("t:id:1", "token", "t")
    bench.configure(job(write(key="concat(['new:', id])")))

    assert bench.apply(*a_pass(ROW))["t:id:1"] == {"token": "t"}


def test_another_programs_fields_stay_when_the_tables_key_changes(bench):
    bench.apply(change_event("t", "c", {"name": "a"}, None, ROW))
    bench.client.hset("t:name:a", "token", "t")

    assert bench.apply(*a_pass(ROW))["t:name:a"] == {"token": "t"}


def test_another_programs_fields_stay_though_the_next_pass_begins_before_the_sweep(bench, monkeypatch):
    monkeypatch.setattr(sweep, "_SLICE_SECONDS", 0)
    bench.apply(change_event("t", "c", {"name": "a"}, None, ROW))
    bench.client.hset("t:name:a", "token", "t")
    next_begin, *_ = a_pass()

    assert bench.apply(*a_pass(ROW), next_begin)["t:name:a"] == {"token": "t"}


def test_old_keys_go_whole_though_their_rows_had_different_columns(bench):
    rows = {"id": 1, "a": "x"}, {"id": 2, "b": "y"}
    bench.apply(*map(create, rows))
    bench.configure(job(write(key="concat(['new:', id])")))

    assert sorted(bench.apply(*a_pass(*rows))) == ["new:1", "new:2"]


def test_old_keys_that_are_kept_are_disowned(bench):
    bench.configure(job(write(key="concat(['old:', id])")))
    bench.apply(create(ROW))
    bench.configure(job(write()), deployment={"keeps_old_keys": True})
    bench.apply(*a_pass(ROW))
    bench.configure(job(write()))

    assert sorted(bench.apply(*a_pass())) == ["old:1"]


def test_a_kept_key_that_the_table_still_has_keeps_nothing(bench):
    bench.configure(job(write(key="concat(['old:', id])")))
    bench.apply(create(ROW))
    bench.configure(deployment={"kept": {"pg.public.t": Kept(table_keys={"": ("id",)})}})

    assert sorted(bench.apply(*a_pass(ROW))) == ["t:id:1"]


def test_a_kept_key_stays_though_an_output_that_is_not_read_still_has_it(bench):
    bench.configure(job(write(), write(key="concat(['other:', id])")))
    bench.apply(change_event("t", "c", {"name": "a"}, None, ROW))
    kept = {"pg.public.t": Kept(table_keys={"": ("name",)})}
    bench.configure(job(write(expire=1000), write(key="concat(['other:', id])")), deployment={"kept": kept})
    changed = bench.write(create(ROW)).actions[0].subject.recipes[0]

    assert sorted(bench.apply(*a_pass(ROW, recipes=(changed,)))) == ["other:1", "t:id:1", "t:name:a"]


def test_a_pass_of_one_output_leaves_the_others_alone(bench):
    bench.configure(job(write(), write(key="concat(['old:', id])")))
    bench.apply(create(ROW))
    bench.configure(job(write(), write(key="concat(['new:', id])")))
    new = bench.write(create(ROW | {"id": 2})).actions[0].subject.recipes[1]

    stored = bench.apply(*a_pass(ROW | {"name": "b"}, ROW | {"id": 2}, recipes=(new,)))

    assert {key: row["name"] for key, row in stored.items()} == {
        "t:id:1": "a",
        "t:id:2": "a",
        "new:1": "b",
        "new:2": "a",
    }


@pytest.mark.parametrize("entries", [a_pass(ROW), [update(None, ROW)]])
def test_a_withdrawn_field_and_ttl_go_and_another_programs_field_stays(bench, entries):
    bench.configure(job(write(expire=1000)))
    bench.apply(create(ROW))
    bench.client.hset("t:id:1", "by", "app")
    bench.configure(job(WITHDRAW, write()))

    assert bench.apply(*entries) == {"t:id:1": {"id": "1", "name": "a", "by": "app"}}
    assert bench.client.ttl("t:id:1") == -1
    bench.client.hset("t:id:1", "password", "the application's")
    assert "password" in bench.apply(*a_pass(ROW))["t:id:1"]


def test_a_dropped_column_goes_with_the_next_pass(bench):
    bench.apply(create(ROW))

    assert bench.apply(*a_pass({"id": 1})) == {"t:id:1": {"id": "1"}}


def test_a_row_that_was_rejected_in_the_pass_loses_the_field_when_it_is_written(bench):
    bench.apply(create(ROW))
    bench.configure(job(WITHDRAW, add("name", jmes("abs(name)")), write()))
    bench.apply(*a_pass(ROW))

    assert bench.apply(update(None, ROW | {"name": -1})) == {"t:id:1": {"id": "1", "name": "1"}}


def test_a_merge_loses_withdrawn_fields_at_any_depth(json_bench):
    merge = write("json", on_update="merge")
    json_bench.configure(job(add("a.b", jmes("id")), add("a.c", jmes("id")), add("d.e", jmes("id")), merge))
    json_bench.apply(create(ROW))
    json_bench.client.execute_command("JSON.SET", "t:id:1", "$.a.by", '"app"')
    json_bench.configure(job(WITHDRAW, add("a.b", jmes("id")), merge))

    assert json_bench.apply(*a_pass(ROW)) == {"t:id:1": {"id": 1, "name": "a", "a": {"b": 1, "by": "app"}}}


def test_a_nested_row_loses_a_withdrawn_field(json_bench):
    line = {"id": 7, "t_id": 1, "password": "x"}
    json_bench.configure(nest())
    json_bench.apply(create({"id": 1}), create(line, "line"))
    json_bench.configure(nest(mapping=["id"]))

    assert json_bench.apply(*a_pass(line, table="line")) == {"t:id:1": {"id": 1, "lines": {"7": {"id": 7}}}}


def test_a_key_changes_its_type_in_place(json_bench):
    json_bench.apply(create(ROW), create(ROW | {"id": 2}))
    json_bench.configure(target_data_type="json")

    assert json_bench.apply(*a_pass(ROW)) == {"t:id:1": ROW}
    assert not json_bench.faults


def test_a_key_that_another_pipeline_claims_keeps_its_type(bench):
    bench.configure(job(write(mapping=[{"name": "theirs"}])), deployment={"record_id": "other"})
    bench.apply(create(ROW))
    bench.configure()
    bench.apply(create(ROW), create(ROW | {"id": 2}))
    bench.configure(job(write("string", args={"value": "name"})))

    assert bench.apply(*a_pass(ROW, ROW | {"id": 2})) == {"t:id:1": {"theirs": "a"}, "t:id:2": "a"}
    assert bench.rejected_once("WRONGTYPE")


@pytest.mark.parametrize("path", ["$.old", "$.deep.old", "$.own.old"])
def test_a_nest_that_moves_leaves_no_empty_map(json_bench, path):
    parents = [{"id": number, "own": {"a": 1}} for number in (1, 2, 3)]
    lines = [{"id": number + 6, "t_id": number} for number in (1, 2, 3)]
    json_bench.configure(nest(path))
    json_bench.apply(*map(create, parents), *(create(line, "line") for line in lines))
    json_bench.apply(delete(lines[1], "line"), delete(parents[2]))
    json_bench.client.execute_command("JSON.SET", "t:id:9", "$", '{"old": {}}')
    json_bench.configure(nest("$.new"))

    assert json_bench.apply(*a_pass(lines[0], lines[2], table="line"), create(parents[2])) == {
        "t:id:1": parents[0] | {"new": {"7": lines[0]}},
        "t:id:2": parents[1],
        "t:id:3": parents[2] | {"new": {"9": lines[2]}},
        "t:id:9": {"old": {}},
    }


def test_an_external_sources_children_wait_for_a_parent_that_is_still_a_hash(json_bench):
    before = json_bench.apply(create(ROW), create(ROW | {"id": 2}))
    json_bench.configure(nest())
    line, moved = {"id": 7, "t_id": 2}, {"id": 7, "t_id": 1}

    assert json_bench.apply(create(line, "line"), update(line, moved, "line")) == before
    assert json_bench.apply(*a_pass(ROW)) == {"t:id:1": ROW | {"lines": {"7": moved}}}
    assert not json_bench.faults


def sharing(data_type, **expiries):
    def options(name):
        return {"args": {"member": name}} if data_type == "set" else {"mapping": [name]}

    return [
        job(write(data_type, "concat(['m[:', id])", expire=expire, **options(name)), table=name)
        for name, expire in expiries.items()
    ]


@pytest.mark.parametrize("data_type", ["hash", "set"])
def test_a_shared_key_loses_its_ttl_with_the_last_output_that_gives_one(bench, data_type):
    both, alone = {"id": 1, "t": "a", "u": "b"}, {"id": 2, "t": "a"}
    bench.configure(*sharing(data_type, t=1000, u=1000))
    bench.apply(create(both), create(alone), create(both, "u"))

    bench.configure(*sharing(data_type, t=None, u=1000))
    bench.apply(*a_pass(both, alone))
    assert bench.client.ttl("m[:1") > 0
    assert data_type == "set" or bench.client.ttl("m[:2") == -1

    bench.configure(*sharing(data_type, t=None, u=None))
    bench.apply(*a_pass(both, table="u"))
    assert bench.client.ttl("m[:1") == -1


def test_a_part_that_leaves_a_shared_key_takes_its_ttl(bench):
    row = {"id": 1, "t": "a", "u": "b"}
    bench.configure(*sharing("hash", t=1000, u=None))

    assert bench.apply(create(row), create(row, "u"), delete(row)) == {"m[:1": {"u": "b"}}
    assert bench.client.ttl("m[:1") == -1


def test_a_job_that_gives_up_a_shared_key_takes_its_ttl(bench):
    row, jobs = {"id": 1, "t": "a", "u": "b"}, sharing("hash", t=1000, u=None)
    bench.configure(*jobs)
    bench.apply(create(row), create(row, "u"))
    bench.configure(jobs[1])

    assert bench.apply(*a_pass(row))["m[:1"] == {"u": "b"}
    assert bench.client.ttl("m[:1") == -1


def test_a_set_that_becomes_a_sorted_set_is_copied_again_once_it_is_gone(bench):
    source = {"type": "cdc", "connection": {"type": "postgresql", "host": "db", "database": "shop"}}
    bench.configure(job(write("set", key="'all'", args={"member": "id"})), source=source)
    bench.apply(create(ROW))
    bench.configure(
        job(write("sorted_set", key="'all'", args={"member": "id", "score": "id"})), source=source
    )

    assert bench.apply(*a_pass(ROW)) == {}
    assert [type(each) for each in bench.take_requests()] == [Recopy]
    assert bench.apply(*a_pass(ROW)) == {"all": {"1": 1}}
    assert not bench.take_requests()


def test_a_narrower_filter_removes_the_rows_that_it_keeps_out(bench):
    bench.apply(create(ROW), create(ROW | {"id": 2}))
    bench.configure(job(keep("id == `2`"), write()))

    assert sorted(bench.apply(*a_pass(ROW, ROW | {"id": 2}))) == ["t:id:2"]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("is_index_reversed", [False, True])
def test_a_key_stays_right_when_a_second_job_comes_to_share_it_or_leaves(
    bench, monkeypatch, order, is_index_reversed
):
    async def in_order(ask):
        return dict(sorted((await listings(ask)).items(), reverse=is_index_reversed))

    monkeypatch.setattr(records, "listings", in_order)
    member = job(write(key="concat(['member:', id])", mapping=["name"]))
    locker = job(write(key="concat(['member:', member_id])", mapping=["zone"]), table="locker")
    passes = [a_pass(ROW), a_pass({"id": 9, "member_id": 1, "zone": "north"}, table="locker")][::order]
    bench.configure(member)
    bench.apply(create(ROW))

    bench.configure(member, locker)
    assert bench.apply(*passes[0], *passes[1]) == {"member:1": {"name": "a", "zone": "north"}}
    bench.configure(member, job(write(key="concat(['locker:', id])", mapping=["zone"]), table="locker"))
    assert bench.apply(*passes[0], *passes[1]) == {"member:1": {"name": "a"}, "locker:9": {"zone": "north"}}


def test_a_field_that_both_sharing_jobs_withdraw_goes(bench):
    def jobs(*fields):
        return [job(write(key="concat(['m:', id])", mapping=[name, *fields]), table=name) for name in "tu"]

    row = {"id": 1, "t": 1, "u": 2, "password": "x"}
    bench.configure(*jobs("password"))
    bench.apply(create(row), create(row, "u"))
    bench.configure(*jobs())

    assert bench.apply(*a_pass(row), *a_pass(row, table="u")) == {"m:1": {"t": "1", "u": "2"}}


def test_a_pass_of_one_output_removes_nothing_that_an_interrupted_pass_had_yet_to_read(bench):
    bench.configure(job(write(), write(key="concat(['new:', id])")))
    rows = ROW, ROW | {"id": 2}
    recipes = bench.write(*map(create, rows)).actions[0].subject.recipes
    before = bench.apply(*a_pass(*rows, mode="repair")[:2])

    assert bench.apply(*a_pass(*rows, recipes=recipes[1:], is_requested=True)) == before


def test_a_pass_that_a_second_deploy_has_overtaken_leaves_the_old_keys_to_the_next(bench):
    before = bench.apply(*a_pass(ROW))
    bench.configure(job(write(key="concat(['new:', id])")))
    recipes = bench.write(a_pass()[0]).actions[0].subject.recipes

    assert bench.apply(*a_pass(ROW, recipes=("between",))) == before
    assert list(bench.apply(*a_pass(ROW, recipes=("between", *recipes)))) == ["new:1"]


def test_the_keys_of_an_output_that_was_taken_out_during_its_pass_go(bench):
    before = bench.apply(*a_pass(ROW))
    bench.configure(job(write(), write(key="concat(['new:', id])")))
    recipes = bench.write(create(ROW)).actions[0].subject.recipes
    bench.configure()

    assert bench.apply(*a_pass(ROW, recipes=recipes[1:])) == before


def test_an_output_still_owns_its_keys_when_the_one_before_it_goes(bench):
    first, second = (write(key=f"concat(['{prefix}:', name])") for prefix in ("first", "second"))
    bench.configure(job(first, second))
    bench.apply(create(ROW))
    bench.configure(job(second))

    assert bench.apply(*a_pass(recipes=()), delete(ROW)) == {}


def test_a_key_that_was_shared_survives_its_former_owners_in_its_new_type(json_bench):
    def to_member(data_type, table="t"):
        return job(write(data_type, key="concat(['member:', id])"), table=table)

    json_bench.configure(to_member("hash"), to_member("hash", "locker"))
    json_bench.apply(create(ROW))
    json_bench.configure(to_member("json"))

    assert json_bench.apply(*a_pass(ROW)) == {"member:1": ROW}
    assert json_bench.apply(*a_pass()) == {}


def test_a_keys_owners_lose_their_ttl_with_it(bench):
    bench.configure(job(write(key="name", expire=1000)))
    bench.apply(create(ROW))
    bench.configure(job(write(key="name")))
    bench.apply(*a_pass(ROW))

    assert [bench.client.ttl(key) for key in ("a", *bench.client.keys("__rdi:owners:*"))] == [-1, -1]
