"""replay-dlq and purge-dlq, on a real service."""

import contextlib
import io
import json
import os
import shlex
import signal

import pytest

from rdi.errors import Trouble
from rdi.supervisor.run_remedies import RunRemedies
from tests.store.harness import KEYS, job

NAMES = ("plain", "gone", "moved", "filtered", "keyless", "flood", "purged", "timed", "logged", "parent")
INHERITED = "old", "shared"
TABLES = "".join(
    f"""CREATE TABLE {name} (id int {"" if name == "keyless" else "PRIMARY KEY"}, n text);
        ALTER TABLE {name} REPLICA IDENTITY FULL; INSERT INTO {name} VALUES (1, 'a'), (2, 'b');"""
    for name in NAMES + INHERITED
)
CHILD = """CREATE TABLE child (id int PRIMARY KEY, parent int); ALTER TABLE child REPLICA IDENTITY FULL;
           INSERT INTO child VALUES (5, 1)"""
NEST = {"parent": {"table": "parent"}, "nesting_key": "id", "parent_key": "id", "child_key": "parent"}
# A job with this step rejects every row while the target's key `gate` is no hash.
LOOKUP = {"connection": "target", "cmd": "HGET", "args": ["'gate'", "'x'"], "language": "jmespath"}
GATE = {"uses": "redis.lookup", "with": LOOKUP | {"field": "x"}}


def jmespath(expression):
    return {"expression": expression, "language": "jmespath"}


def gated(table, *steps, **write):
    return job(table, [GATE, *steps], **write)


def jobs():
    logged = gated("logged")
    logged["output"] += job(data_type="stream", key=jmespath("'log'"))["output"]
    return [
        *map(gated, ("plain", "gone", "flood", "purged", "old")),
        gated("shared", key=jmespath("concat(['shared:', n])")),
        gated("moved", key=jmespath("concat(['moved:', n])")),
        gated("filtered", {"uses": "filter", "with": jmespath("n != 'out'")}),
        gated("keyless", key=jmespath("concat(['keyless:', id])")),
        gated("timed", expire=900),
        gated("parent", data_type="json"),
        job("child", data_type="json", on_update="merge", nest=NEST | {"path": "$.children"}),
        logged,
    ]


def tables(service):
    found = service.api.get("/api/v2/pipelines/default/tables").raise_for_status().json()
    return {name.rpartition(".")[2]: each for name, each in found.items()}


def replayed(cli, *arguments, status=0):
    found = json.loads(cli("replay-dlq", *arguments, "-o", "json", status=status).out)
    return {name.rpartition(".")[2]: each for name, each in found.items()}


@contextlib.contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def rows(target, table):
    return {key: target.hget(key, "n") for key in target.keys(f"{table}:*")}


def test_a_replay_makes_up_for_each_kind_of_rejection(cli, service, json_pipeline, postgres, monkeypatch):
    pipeline, target = json_pipeline, json_pipeline.target.client
    postgres.sql(TABLES + CHILD)
    pipeline.configure(*jobs(), sources={"pg": postgres.source()}, dlq_max_messages=4)
    service.deploy(pipeline)
    cli("wait")
    assert cli("replay-dlq").out == "There is nothing to replay.\n"
    assert "did you mean pg.public.plain?" in cli("replay-dlq", "plian", status=2).err

    # Keys in no record, as RDI leaves them: their rows are rejected, so we never write them.
    target.mset({"gate": "shut", "old:id:4": "of an application"})
    for key in ("old:id:3", "old:id:5", "shared:c", "shared:d"):
        target.hset(key, "n", "inherited")
    postgres.sql("""
        INSERT INTO old VALUES (3, 'c'), (4, 'd'); DELETE FROM old WHERE id > 2;
        INSERT INTO shared VALUES (3, 'c'), (4, 'd');
        DELETE FROM shared WHERE id = 3; UPDATE shared SET n = 'e' WHERE id = 4""")
    cli("wait")
    assert "in DLQ:    delete of" in cli("explain", "old:id:3").out
    assert "in no record" in replayed(cli, "old", status=1)["old"]["refusal"]["message"]
    assert (len(pipeline.rejected("*.old")), tables(service)["old"]["state"]) == (4, "out_of_date")

    target.delete("parent:id:1")
    postgres.sql("""
        UPDATE plain SET n = 'old'; UPDATE plain SET n = 'older' WHERE id = 1;
        INSERT INTO plain VALUES (3, 'c');
        DELETE FROM gone WHERE id = 1; UPDATE moved SET n = 'z' WHERE id = 1;
        UPDATE filtered SET n = 'out' WHERE id = 1; UPDATE keyless SET n = 'new';
        INSERT INTO flood SELECT generate_series(3, 8), 'new'; UPDATE purged SET n = 'new';
        INSERT INTO timed VALUES (3, 'c'); DELETE FROM timed WHERE id = 1;
        UPDATE logged SET n = 'new' WHERE id = 1; UPDATE parent SET n = 'new' WHERE id = 1""")
    cli("wait")
    [problem] = tables(service)["plain"]["problems"]
    assert problem["message"] == "4 records were rejected, so the keys of 3 rows may be out of date"
    assert problem["remediation"].endswith("run `redis-di replay-dlq pg.public.plain -p default`")
    assert tables(service)["flood"]["rejected"] == {"records": 6, "rows": 4, "exact": False}

    monkeypatch.setattr("sys.stdin", io.StringIO("n\ny\n"))
    assert "nothing was deleted" in cli("purge-dlq", "purged", status=1).err
    assert ["pg.public.purged", "2", "yes"] in cli("purge-dlq", "purged").rows
    assert (pipeline.rejected("*.purged"), tables(service)["purged"]["state"]) == ([], "out_of_date")

    # The cause is still there, so the rows come back: from a fetch, and from a pass.
    for name, again in [("plain", 3), ("purged", 2)]:
        [(table, replay)] = replayed(cli, name, status=1).items()
        assert (table, replay["rejected_again"], replay["state"]) == (name, again, "out_of_date")
        assert len(pipeline.rejected(f"*.{name}")) == again
    cli("purge-dlq", "purged", "--force")

    target.delete("gate")
    postgres.sql("UPDATE plain SET n = 'new' WHERE id = 1; DELETE FROM plain WHERE id = 3")
    cli("wait")
    processor = service.process.child("classic")
    with frozen(processor):
        assert "is not over after 300ms" in cli("replay-dlq", "plain", "--timeout=300ms", status=1).err
        service.process.wait_until(pipeline.backlog, "the fetched rows")
        assert tables(service)["plain"]["copying"]["reason"] == "its rejected rows are replayed"
    replays = replayed(cli, status=1)
    passed = {name for name, each in replays.items() if "pass_reason" in each}
    assert passed == {"gone", "moved", "keyless", "flood", "purged", "timed", *INHERITED}
    assert sorted(target.keys("old:*")) == [f"old:id:{number}" for number in (1, 2, 4, 5)]
    assert rows(target, "shared") == {"shared:a": "a", "shared:b": "b", "shared:e": "e"}
    assert {each["rejected_again"] for each in replays.values()} == {0}
    assert rows(target, "plain") == {"plain:id:1": "new", "plain:id:2": "old"}
    assert rows(target, "gone") == {"gone:id:2": "b"}
    assert rows(target, "moved") == {"moved:z": "z", "moved:b": "b"}
    assert rows(target, "filtered") == {"filtered:id:2": "b"}
    assert rows(target, "keyless") == {"keyless:1": "new", "keyless:2": "new"}
    assert len(rows(target, "flood")) == 8
    assert set(rows(target, "purged").values()) == {"new"}
    assert (set(rows(target, "timed")), target.ttl("timed:id:3") > 0) == ({"timed:id:2", "timed:id:3"}, True)
    parent = pipeline.dump()["parent:id:1"]
    assert (parent["n"], list(parent["children"])) == ("new", ["5"])

    # The hash is mended. The event that the stream has missed is kept, also by a second replay.
    assert (target.hget("logged:id:1", "n"), target.xlen("log")) == ("new", 2)
    assert [name for name, each in tables(service).items() if each["state"] != "in_step"] == ["logged"]
    assert "has missed 1 rejected event" in cli("replay-dlq", status=1).err
    cli("acknowledge")
    assert replayed(cli)["logged"]["kept"] == len(pipeline.rejected()) == 1
    assert ["pg.public.logged", "1", "no"] in cli("purge-dlq", "--force").rows

    # The cause is still there, so the pass rejects more rows than the queue holds. Its events stay.
    postgres.sql("INSERT INTO logged SELECT generate_series(3, 9)")
    cli("wait")
    target.set("gate", "shut")
    postgres.sql("UPDATE logged SET n = 'only copy' WHERE id = 2; DELETE FROM logged WHERE id = 1")
    cli("wait")
    assert "pass_reason" in replayed(cli, status=1)["logged"]
    cli("wait")
    assert [each["opcode"] for each in pipeline.rejected()] == ["u", "d", "r", "r"]

    # A record that arrives during the question was not confirmed.
    def answer_late(*_):
        postgres.sql("INSERT INTO logged VALUES (10)")
        service.process.wait_until(lambda: pipeline.rejected()[-1]["opcode"] == "c", "the rejection")

    monkeypatch.setattr("rdi.cli.commands.dlqs.confirm", answer_late)
    cli("purge-dlq")
    assert [each["opcode"] for each in pipeline.rejected()] == ["c"]


def test_a_replay_waits_for_the_start_and_leaves_out_what_it_cannot_read(cli, service, pipeline, mariadb):
    target = pipeline.target.client
    mariadb.query("CREATE TABLE t (day date, code varbinary(4), n text, PRIMARY KEY (day, code))")
    unread = mariadb.source(advanced={"source": {"snapshot.mode": "no_data"}})
    of_t = gated("t", key=jmespath("'t'")) | {"source": {"server_name": "my", "table": "t"}}
    pipeline.configure(of_t, sources={"my": unread, "pg": {"type": "external"}})
    service.deploy(pipeline)
    target.mset({"gate": "shut", "item:id:1": "not a hash"})
    mariadb.query("INSERT INTO t VALUES ('2026-03-04', x'00ff', 'a')")
    pipeline.insert("item", {"id": 1})
    service.process.wait_until(lambda: len(pipeline.rejected()) == 2, "two rejections")
    assert "`redis-di reset default --table pg.public.item`" in cli("replay-dlq", "item", status=2).err
    assert "replay-dlq" not in tables(service)["item"]["problems"][0]["remediation"]

    target.delete("gate")
    cli("stop")
    replays = replayed(cli, status=1)
    assert "the pipeline is stopped" in replays["t"]["problems"][0]["message"]
    assert ("refusal" in replays["item"], replays["item"]["kept"]) == (True, 1)
    assert ["pg.public.item", "1", "yes"] in cli("purge-dlq", "--force").rows
    cli("start")
    service.process.wait_until(lambda: tables(service)["t"]["state"] == "in_step", "the replay")
    assert target.hget("t", "n") == "a"

    # Only a pass can remove the key, and under no_data none does.
    target.set("gate", "shut")
    mariadb.query("DELETE FROM t")
    service.process.wait_until(pipeline.rejected, "the delete's rejection")
    target.delete("gate")
    replay = replayed(cli, "t", status=1)["t"]
    assert (replay["kept"], "no_data" in replay["problems"][0]["message"]) == (1, True)


@pytest.mark.parametrize("table", ["pg.public.item", "pg.public.it's odd"])
def test_run_has_a_reset_in_place_of_a_replay(table):
    remedy = "`redis-di list-dlq-records <table> -p <pipeline>`, `redis-di replay-dlq <table> -p <pipeline>`"
    quoted = RunRemedies(KEYS, None).reword(Trouble("", remedy).naming("default", table)).remedy.split("`")
    assert quoted[1] == KEYS.dlq(KEYS.stream_prefix + table)
    assert shlex.split(quoted[-2]) == ["--reset", "--table", table]
