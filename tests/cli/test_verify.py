"""verify, on a real service."""

import json
import random
from collections import Counter

import pytest
import yaml

from scripts.harness import contents
from scripts.harness.cluster import RedisCluster
from scripts.harness.pipelines import connection_to
from tests.support import proof
from tests.support.processors import both_processors
from tests.support.proof import catch_up, findings, verified
from tests.transform.harness import add, block, jmes, job, keep, write

COUNTERS = "openrdi:{rdi}:counters:pg.public.item"
# Each is a command for the target or for `documents`, and what it amounts to. No two touch the same key.
DAMAGE = [
    ("DEL item:id:1", {("item", "missing", "keys"): 1}),
    ("HSET item:id:2 name edited", {("item", "different", "keys"): 1}),
    ("HSET item:id:3 name not-null", {("item", "different", "keys"): 1}),
    ("HDEL item:id:4 n", {("item", "different", "keys"): 1}),
    ("HSET stock:id:4 twice 0", {("stock", "different", "keys"): 1}),
    ("DEL name:5", {("item", "missing", "keys"): 1}),
    ("SET name:6 60", {("item", "different", "keys"): 1}),
    ("DEL latest:c1", {("item", "missing", "keys"): 1}),
    ("HSET latest:c2 name edited", {("item", "different", "keys"): 1}),
    ("SREM countries c3", {("item", "missing", "members"): 1}),
    ("SREM in:c4 9", {("item", "missing", "members"): 1}),
    ("DEL in:c0", {("item", "missing", "members"): 4}),
    ("ZREM ranks 7", {("item", "missing", "members"): 1}),
    ("ZADD ranks 8.5 8", {("item", "different", "members"): 1}),
    ("ZADD country-ranks -1 c1", {("item", "different", "members"): 1}),
    ("JSON.SET orders:id:1 $.note 7", {("orders", "different", "keys"): 1}),
    ("JSON.SET orders:id:2 $.extra.b 1", {("orders", "different", "keys"): 1}),
    ("JSON.SET copy:1 $.added true", {("orders", "different", "keys"): 1}),
    ("JSON.SET copy:2 $.extra.a[0] 1.25", {("orders", "different", "keys"): 1}),
    ("JSON.DEL copy:3", {("orders", "missing", "keys"): 1}),
    ("JSON.DEL orders:id:3 $.lines.2", {("line", "missing", "children"): 1}),
    ("JSON.SET orders:id:4 $.lines.3.n 0", {("line", "different", "children"): 1}),
]


def plant(command, *servers):
    words = command.split()
    servers[command.startswith("JSON")].client.execute_command(*words)


def everything(*servers):
    """With the lists of owners, as a repair must leave each row its part in a shared key."""
    client = servers[0].client
    owners = {key: client.zcard(key) for key in client.scan_iter("__rdi:owners:*countries")}
    return [contents.dump(each.client) for each in servers], owners


def table_states(service):
    found = service.api.get("/api/v2/pipelines/default/tables").json()
    return {name.rpartition(".")[2]: each["state"] for name, each in found.items()}


@both_processors
def test_planted_differences_are_found_and_repaired(service, pipeline, postgres, target, json_target):
    proof.open_shop(service, pipeline, postgres, json_target)
    target.client.hset("item:id:9", "of-another-program", "stays")
    target.client.sadd("countries", "of-another-program")
    others = {("item", "unrecorded", "members"): 1}
    whole, counters = everything(target, json_target), pipeline.rdi_db.client.hgetall(COUNTERS)
    first = verified(service)
    assert (first["status"], first["rows"], findings(first)) == ("equal", 75, others)

    shuffled = random.Random(16).sample(DAMAGE, len(DAMAGE))
    for damage in (shuffled[:7], shuffled[7:]):
        for command, _ in damage:
            plant(command, target, json_target)
        expected = sum((Counter(found) for _, found in damage), Counter(others))
        damaged = everything(target, json_target)
        found = verified(service)
        assert (found["status"], findings(found)) == ("differs", expected)
        assert everything(target, json_target) == damaged
        assert table_states(service)["item"] == "out_of_date"

        repaired = verified(service, repair=True)
        assert (repaired["status"], findings(repaired)) == ("repaired", expected)
        assert everything(target, json_target) == whole
        assert set(table_states(service).values()) == {"in_step"}

    json_target.client.delete("orders:id:5")
    assert findings(verified(service, tables=["orders"], repair=True)) == {("orders", "missing", "keys"): 1}
    assert everything(target, json_target) == whole
    assert verified(service)["status"] == "equal"
    counts = pipeline.rdi_db.client.hgetall(COUNTERS)
    assert (counts["total"], pipeline.rejected()) == (counters["total"], [])


def test_rows_that_left_with_no_trace_are_extra(cli, service, pipeline, mariadb, target, json_target):
    mariadb.query(
        """CREATE TABLE item (id int PRIMARY KEY, n int, country char(2), is_listed bool DEFAULT 1);
           CREATE TABLE orders (id int PRIMARY KEY); CREATE TABLE line (id int PRIMARY KEY, order_id int);
           CREATE TABLE many (id int PRIMARY KEY); INSERT INTO many SELECT seq FROM seq_1_to_1200;
           INSERT INTO item (id, n, country) VALUES (1, 1, 'NO'), (2, 2, 'NO'), (3, 3, 'SE'), (4, 4, 'DK');
           INSERT INTO orders VALUES (1), (2); INSERT INTO line VALUES (1, 1), (2, 1), (3, 2)"""
    )
    targets = {"documents": connection_to(json_target)}
    pipeline.configure(*proof.jobs(), sources={"my": mariadb.source()}, targets=targets)
    service.deploy(pipeline)
    cli("wait")
    mariadb.query(
        """SET sql_log_bin = 0; DELETE FROM item WHERE id IN (2, 3);
           UPDATE item SET is_listed = 0 WHERE id = 4;
           DELETE FROM orders WHERE id = 2; DELETE FROM line WHERE id = 2; SET sql_log_bin = 1"""
    )
    target.client.hset("item:id:77", mapping={"id": 77, "n": 1})
    target.client.hset("item:id:1:cart", mapping={"id": 1, "sku": 5, "count": 2})
    target.client.mset({"name:lock": 1, "name:1:draft": 1})
    before = everything(target, json_target)
    shown = cli("verify", status=1).out
    for words in ("item:id:3", '"2" in orders:id:1', "1 key: item:id:77", "--repair"):
        assert words in shown, shown
    assert "cart" not in shown
    expected = {
        ("item", "extra", "keys"): 9,
        ("item", "extra", "members"): 12,
        ("item", "unrecorded", "keys"): 1,
        ("orders", "extra", "keys"): 2,
        ("line", "extra", "children"): 1,
    }
    assert findings(json.loads(cli("verify", "--last", "-o", "json", status=1).out)) == expected
    assert everything(target, json_target) == before

    assert "Found and repaired 24 differences" in cli("verify", "--repair").out
    kept = {key: value for key, value in pipeline.dump().items() if not key.startswith("many")}
    row = {"id": "1", "n": "1", "country": "NO", "is_listed": "1"}
    assert kept == {
        **{"item:id:1": row, "latest:NO": row, "name:1": "1", "countries": {"NO"}, "in:NO": {"1"}},
        **{"ranks": {"1": 1}, "country-ranks": {"NO": 1}},
        **{key: before[0][0][key] for key in ("item:id:77", "item:id:1:cart", "name:lock", "name:1:draft")},
    }
    order = {"id": 1, "lines": {"1": {"id": 1, "order_id": 1}}}
    assert contents.dump(json_target.client) == {"orders:id:1": order, "copy:1": {"id": 1}}

    assert "--repair too" in cli("verify", "--remove-unrecorded", status=2).err
    cli("verify", "--table", "item", "--repair", "--remove-unrecorded", "--force")
    assert kept.keys() - pipeline.dump().keys() == {"item:id:77"}

    mariadb.query("SET sql_log_bin = 0; DELETE FROM many WHERE id > 100; SET sql_log_bin = 1")
    assert "--force" in cli("verify", "--table", "many", "--repair", status=1).out
    assert target.client.exists("many:id:1200")


def test_what_has_no_one_right_value_is_left_out(cli, service, pipeline, postgres, target):
    names = ("stamped", "timed", "logged", "archive", "random", "keyless", "bad", "blocked", "queried")
    for name in names:
        postgres.sql(
            f"""CREATE TABLE {name} (id int {"" if name == "keyless" else "PRIMARY KEY"}, n text);
                ALTER TABLE {name} REPLICA IDENTITY FULL; INSERT INTO {name} VALUES (1, 'a'), (2, 'b')"""
        )
    lookup = block(
        "redis.lookup", connection="target", cmd="GET", args=["'k'"], language="jmespath", field="k"
    )
    jobs = [
        job(add("id2", jmes("uuid()")), add("after.op", jmes("opcode")), write(), table="stamped", full=True),
        job(lookup, add("token", jmes("uuid()")), write(expire=900), table="timed"),
        job(write("stream", "'log'"), table="logged"),
        job(keep("opcode != 'd'"), write(), table="archive", full=True),
        job(write(key="concat(['random:', uuid()])"), table="random"),
        job(write(key="'keyless'"), table="keyless"),
        job(write("sorted_set", "'bad'", args={"member": "id", "score": "n"}), table="bad"),
    ]
    tables = {f"public.{name}": {} for name in names}
    tables["public.queried"] = {"snapshot_sql": "SELECT id, upper(n) AS n FROM queried"}
    pipeline.configure(*jobs, sources={"pg": postgres.source(tables=tables)})
    service.deploy(pipeline)
    postgres.sql("UPDATE stamped SET n = 'c'; UPDATE queried SET n = 'c'; DELETE FROM archive WHERE id = 1")
    catch_up(service)
    client = target.client
    client.set("k", "changed")
    client.delete("timed:id:1", "blocked:id:1")
    client.persist("timed:id:2")
    client.set("blocked:id:1", "of another program")
    before, queued = pipeline.dump(), pipeline.rejected()

    found = verified(service, repair=True)
    expected = {("timed", "different", "keys"): 1, ("bad", "rejected", "rows"): 2}
    assert findings(found) == expected | {("blocked", "different", "keys"): 1}
    assert (found["status"], found["repaired"]) == ("differs", 1)
    assert client.ttl("timed:id:2") > 0
    assert (pipeline.dump() | {"timed:id:2": 0}, pipeline.rejected()) == (before | {"timed:id:2": 0}, queued)
    shown = cli("verify", "--last", status=1).out
    for table, words in {
        "stamped": "output[0]: the field op, as it depends on the kind of change",
        "timed": "output[0]: absent, and may have expired (1)",
        "logged": "output[0]: it is a stream",
        "archive": "output[0]: it is an archive",
        "random": "output[0]: its key depends on",
        "keyless": "output[0]: the values, as the table has no key",
        "queried": "all of it, as its snapshot_sql",
    }.items():
        assert f"pg.public.{table}: {words}" in shown
    assert ["pg.public.logged", "left", "out"] in [line.split()[:3] for line in shown.splitlines()]
    assert all(words in shown for words in ("field k, as", "field token, as", "is a string", "not a number"))


def test_a_schedule_a_rate_and_the_refusals(cli, service, pipeline, postgres, target, start_redis):
    postgres.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 300); ANALYZE")
    pipeline.configure(sources={"pg": postgres.source(), "other": {"type": "external"}})
    service.deploy(pipeline)
    assert "other is external" in cli("verify", status=2).err
    assert "did you mean pg.public.t?" in cli("verify", "--table", "tt", status=2).err
    assert "has not been verified" in cli("verify", "--last", status=1).err
    assert "was cancelled" in cli("verify", "--source", "pg", "--rate", 20, "--timeout", "1s", status=1).out

    proof.start(service, source="pg", rate=20)
    assert "--cancel" in cli("verify", "--source", "pg", status=1).err
    assert "is cancelled" in cli("verify", "--cancel").out

    proof.start(service, source="pg", rate=200)
    service.process.wait_until(lambda: proof.latest(service)["rows"], "the first rows")
    cli("reset", "--table", "t")
    assert [(found := proof.report(service))["status"], found["rows"]] == ["equal", 300]

    config = pipeline.folder / "config.yaml"
    settings, processor = yaml.safe_load(config.read_text()), service.process.child("classic")
    config.write_text(yaml.safe_dump(settings | {"verify": {"every": "soon"}}, sort_keys=False))
    assert "verify.every" in cli("deploy", "--dir", pipeline.folder, status=2).err
    config.write_text(
        yaml.safe_dump(settings | {"verify": {"every": "1h", "repair": True, "rate": 5000}}, sort_keys=False)
    )
    target.client.delete("t:id:5")
    cli("deploy", "--dir", pipeline.folder)
    service.process.wait_until(lambda: proof.latest(service)["scheduled"], "the scheduled one")
    assert (proof.report(service)["status"], target.client.exists("t:id:5")) == ("repaired", 1)
    assert service.process.child("classic") == processor
    [line] = (line for line in cli("describe").out.splitlines() if line.startswith("Verified:"))
    assert "repaired, 1 difference in 300 rows of 1 table" in line
    assert line.endswith("ago; every 1h, with repair")
    metrics = service.api.get("/metrics").text
    assert 'rdi_verify_differences{data_source="pg.public.t"} 1.0' in metrics
    assert "rdi_verify_age_seconds{" in metrics

    cli("stop")
    assert "is stopped" in cli("verify", "--source", "pg", status=1).err


@pytest.mark.strain
def test_a_missing_right_ends_the_comparison_and_holds_up_no_change(
    cli, service, make_pipeline, rdi_db, postgres, start_redis
):
    target = start_redis()
    pipeline = make_pipeline(rdi_db, target)
    postgres.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    pipeline.configure(job(write("set", "'s'", args={"member": "id"})), sources={"pg": postgres.source()})
    service.deploy(pipeline)
    target.client.execute_command("ACL", "SETUSER", "default", "-sismember")
    assert "sismember" in cli("verify", status=1).out
    postgres.sql("INSERT INTO t VALUES (2)")
    cli("wait")
    assert pipeline.dump() == {"s": {"1", "2"}}


@pytest.mark.strain
def test_a_cluster_is_verified_and_repaired(service, make_pipeline, rdi_db, postgres, json_target):
    with RedisCluster(primaries=2) as nodes:
        proof.open_shop(service, make_pipeline(rdi_db, nodes), postgres, json_target)
        assert verified(service)["status"] == "equal"
        planted = Counter()
        for command, amount in (each for each in DAMAGE if not each[0].startswith("JSON")):
            plant(command, nodes, json_target)
            planted.update(amount)
        assert findings(verified(service)) == planted
        assert [verified(service, repair=True)["status"], verified(service)["status"]] == [
            "repaired",
            "equal",
        ]
