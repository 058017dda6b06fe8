"""`delete --purge` and `flush-target`, on a real service."""

import io
import json
import sys

import pytest

from scripts.harness import contents
from scripts.harness.cluster import RedisCluster
from scripts.harness.events import change_event
from scripts.harness.pipelines import connection_to
from scripts.harness.waiting import wait_until
from tests.migrate.standin import StandIn
from tests.store.harness import job, send_rows

NEST = {
    "parent": {"table": "orders"}, "parent_key": "id", "child_key": "of", "nesting_key": "id",
    "path": "$.lines",
}  # fmt: skip


def key(expression):
    return {"expression": expression, "language": "jmespath"}


JOBS = [
    job("orders", data_type="json", on_update="merge"),
    job("line", data_type="json", on_update="merge", nest=NEST),
    job("user", key=key("concat(['u:', id])")),
    job("profile", key=key("concat(['u:', of])"), mapping=["bio"]),
    job("tag", data_type="set", key=key("'tags'"), args={"member": "name"}),
    job("score", data_type="sorted_set", key=key("'scores'"), args={"member": "id", "score": "id"}),
    job("text", data_type="string", args={"value": "id"}, expire=600),
    job("document", data_type="json"),
    job("event", data_type="stream", key=key("'events'")),
    job("history", key=key("concat(['h:', opcode, ':', after.id])"))
    | {"source": {"table": "history", "row_format": "full"}},
]
ROWS = {
    "item": [{"id": 1, "n": 1}, {"id": 2, "n": 2}, {"id": 3, "n": 3}, {"id": 4}],
    "orders": [{"id": number, "sum": 5} for number in (1, 2, 3, 4)],
    "line": [{"id": number, "of": number} for number in (1, 2, 3, 4, 9)],  # the last has no parent
    "user": [{"id": 1}, {"id": 2}],
    "profile": [
        {"id": 1, "of": 1, "bio": "a"},
        {"id": 2, "of": 1, "bio": "b"},
        {"id": 3, "of": 3, "bio": "c"},
    ],
    "tag": [{"id": 1, "name": "red"}, {"id": 2, "name": "red"}],
    "text": [{"id": 1}, {"id": 2}],
    **{table: [{"id": 1}] for table in ("score", "document", "event", "history")},
}


def hidden_keys(client):
    return sorted(client.scan_iter("__rdi:*", count=10_000))


@pytest.fixture
def cluster():
    with RedisCluster(primaries=2) as nodes:
        yield nodes


def test_a_purge_removes_what_the_pipeline_wrote_and_nothing_else(
    cli, service, make_pipeline, rdi_db, json_target, monkeypatch
):
    pipeline, other = make_pipeline(rdi_db, json_target), make_pipeline(rdi_db, json_target)
    target = json_target.client
    pipeline.configure(*JOBS)
    target.set("u:3", "in the way")
    for table, rows in ROWS.items():
        send_rows(pipeline, rows, table)
    pipeline.delete("orders", {"id": 3})  # its child waits in a hidden key
    pipeline.delete("line", {"id": 4, "of": 4})  # its parent has an empty map
    pipeline.delete("item", {"id": 4})  # its value is held
    service.deploy(pipeline)
    service.deploy(other, "other")
    stream = f"data:{{{rdi_db.client.hget('openrdi:hash-tags', 'other')}}}:pg.public.item"
    rdi_db.client.xadd(stream, change_event("item", "c", {"id": 3}, after={"id": 3, "theirs": 1}))
    pipeline.wait_until_drained()
    target.hset("item:id:2", "app", "x")
    target.hset("item:id:4", "id", "4")
    target.hset("u:2", "app", "x")
    target.sadd("tags", "app")
    target.set("text:id:2", "in place of one that expired")
    target.execute_command("JSON.SET", "orders:id:2", "$.lines.app", json.dumps({"id": 0}))
    before = pipeline.dump()

    monkeypatch.setattr(sys, "stdin", io.StringIO("n\n"))
    question = cli("delete", "--purge", status=1).err
    assert "target: 13 keys, 3 members, 4 nested children; of these 1 in archives" in question
    assert service.api.delete("/api/v2/pipelines/default", params={"prge": True}).status_code == 422
    assert pipeline.dump() == before
    assert "deleted and purged" in cli("delete", "--purge", "--force").out

    left = {
        "item:id:2": {"app": "x"},
        "item:id:4": {"id": "4"},
        "u:2": {"app": "x"},
        "u:3": "in the way",
        "tags": {"app"},
        "text:id:2": "in place of one that expired",
        "orders:id:2": {"lines": {"app": {"id": 0}}},
        "events": before["events"],
    }
    assert pipeline.dump() == left | {"item:id:3": {"id": "3", "theirs": "1"}}
    cli("delete", "other", "--purge", "--force")
    assert pipeline.dump() == left
    assert hidden_keys(target) == [] and rdi_db.client.keys("*{rdi}*") == []


@pytest.mark.strain
def test_a_purge_waits_for_a_target_outlasts_a_restart_and_spares_kept_keys(
    cli, service, pipeline, start_redis
):
    second, target = start_redis("--appendonly", "yes"), pipeline.target.client

    def deploy(prefix, *flags):
        jobs = job(key=key(f"concat(['{prefix}:', id])")), job("tag", connection="second")
        pipeline.configure(*jobs, targets={"second": connection_to(second)})
        cli("deploy", "--dir", pipeline.folder, *flags)

    send_rows(pipeline, [{"id": 1}])
    send_rows(pipeline, [{"id": number} for number in range(5000)], "tag")
    deploy("old")
    wait_until(lambda: pipeline.backlog() == 0, "empty streams")
    deploy("new", "--keep-old-keys")
    pipeline.insert("item", {"id": 2})
    wait_until(lambda: target.exists("new:2"), "the new key")

    second.stop()
    assert "once more" in cli("delete", "--force", status=1).err
    refusal = cli("delete", "--force", "--purge", status=1).err  # which is no second delete
    assert "target: 1 key\n  second: an unknown number" in refusal and "leave its keys" in refusal
    second.start()
    whole = second.client.dbsize()
    wait_until(lambda: second.client.dbsize() < whole, "the purge")
    cli("delete", "--force", "--wait=false")  # which does not take the purge back
    service.process.stop()
    service.start()
    wait_until(lambda: not service.api.get("/api/v2/pipelines").json(), "the deletion")
    assert (target.keys(), second.client.keys()) == (["old:1"], [])


@pytest.mark.strain
def test_a_target_is_flushed_after_a_warning_and_a_purge_can_be_given_up(
    cli, service, make_pipeline, rdi_db, cluster, start_redis, monkeypatch
):
    pipeline, second = make_pipeline(rdi_db, cluster), start_redis()
    pipeline.configure(job("tag", connection="second"), targets={"second": connection_to(second)})
    send_rows(pipeline, [{"id": number} for number in range(20)])
    service.deploy(pipeline)
    pipeline.wait_until_drained()
    second.client.set("app", 1)
    for names in ((), ("absent",)):
        assert "it has: target, second" in cli("flush-target", *names, "--force", status=2).err
    monkeypatch.setattr(sys, "stdin", io.StringIO("n\ny\n"))
    question = cli("flush-target", "second", status=1).err
    assert "EVERY key" in question and "whoever wrote it" in question and str(second.port) in question
    assert second.client.exists("app")
    cli("flush-target", "second")
    assert not contents.user_keys(second.client) and pipeline.dump()

    second.stop()
    cli("delete", "--force", "--purge", status=1)
    given_up = cli("delete", "--force", "--purge")
    assert "purged" not in given_up.out and "its keys stay" in given_up.err
    assert [node.client.dbsize() for node in cluster.nodes] == [0, 0]


def test_rdi_is_not_asked_to_purge(start_redis, redis_di, monkeypatch):
    with StandIn(start_redis(password="secret")) as api:
        api.answer = lambda *_: (200, {"access_token": "any"})
        monkeypatch.setenv("RDI_PASSWORD", "secret")
        refusal = redis_di("delete", "--purge", "--force", "--api-url", api.url, status=2).err
    assert "only OpenRDI's service takes --purge" in refusal
