"""reset, acknowledge, a deploy's options and delete, on a real service."""

import pytest

from scripts.harness.pipelines import connection_to
from scripts.harness.waiting import wait_until
from tests.store.harness import job

ITEM, TAG = "pg.public.item", "pg.public.tag"
TABLES = """CREATE TABLE item (id int PRIMARY KEY, n text); INSERT INTO item VALUES (1, 'a'), (2, 'b');
            CREATE TABLE tag (id int PRIMARY KEY); INSERT INTO tag VALUES (7); ANALYZE"""


def tables(service):
    return service.api.get("/api/v2/pipelines/default/tables").raise_for_status().json()


def settled(service, *out_of_date, names=(ITEM, TAG)):
    wanted = {name: "out_of_date" if name in out_of_date else "in_step" for name in names}

    def is_there():
        found = tables(service)
        states = {name: each["state"] for name, each in found.items()}
        return states == wanted and not any("copying" in each for each in found.values())

    service.process.wait_until(is_there, f"the states {wanted}")


def keyed(prefix):
    return job(key={"expression": f"concat(['{prefix}:', id])", "language": "jmespath"})


def processes(service):
    return [service.process.child(module) for module in ("classic", "rdi.collector")]


@pytest.fixture
def source(postgres):
    postgres.sql(TABLES)
    return postgres.source()


@pytest.mark.strain
def test_a_reset_stops_nothing_and_a_delete_leaves_only_the_rows(cli, service, pipeline, postgres, source):
    target = pipeline.target.client
    pipeline.configure(sources={"pg": source})
    service.deploy(pipeline)
    settled(service)
    before, expected = processes(service), pipeline.dump()
    assert [ITEM, "in", "step", "-", "-"] in cli("describe").rows
    assert f"did you mean {ITEM}?" in cli("reset", "--table", "itme", status=2).err

    target.delete("item:id:1", "tag:id:7")
    cli("reset", "--table", "item")
    settled(service)
    assert set(pipeline.dump()) == {"item:id:1", "item:id:2"}

    target.set("item:id:3", "of another type")
    postgres.sql("INSERT INTO item VALUES (3, 'c')")
    settled(service, ITEM)
    described = cli("describe")
    assert f"Out of date:\n  {ITEM}: 1 record was rejected" in described.out
    reason = "1 record was rejected, so the keys of 1 row may be out of date"
    assert f"{ITEM} out of date - {reason}".split() in described.rows
    assert (
        f'rdi_table_state{{data_source="{ITEM}",state="out_of_date"}} 1' in service.api.get("/metrics").text
    )
    target.delete("item:id:3")
    cli("reset", "--table", ITEM)
    settled(service)
    assert len(pipeline.rejected()) == 1
    cli("reset")
    settled(service)
    assert pipeline.rejected() == []
    expected["item:id:3"] = {"id": "3", "n": "c"}
    assert pipeline.dump() == expected

    service.api.post("/api/v2/pipelines/default/flush-target/target").raise_for_status()
    service.process.wait_until(lambda: pipeline.dump() == expected, "the target to be filled again")
    assert processes(service) == before

    cli("stop")
    cli("reset", "--table", "tag")
    assert "the pipeline is stopped" in tables(service)[TAG]["problems"][0]["message"]
    cli("delete", "--force")
    assert set(target.keys()) == set(expected)


@pytest.mark.strain
def test_a_deploy_names_its_copies_and_takes_options(cli, service, pipeline, postgres, source):
    def deploy(prefix, *flags, source=source):
        pipeline.configure(keyed(prefix), sources={"pg": source})
        return cli("deploy", "--dir", pipeline.folder, *flags)

    def prefixes():
        return {key.partition(":")[0] for key in pipeline.dump()} - {"tag"}

    assert "copied" not in deploy("a").out
    service.process.wait_until(lambda: len(pipeline.dump()) == 3, "the first copy")
    settled(service)
    before = processes(service)
    assert "copied" not in deploy("a", "--recopy=false").out
    assert processes(service) == before

    changed = [ITEM, "output[0]", "2", "2", "an", "output", "has", "changed"]
    assert deploy("b", "--dry-run").rows[-1] == changed
    narrowed = source | {"tables": {"public.item": {"columns": ["id"]}, "public.tag": None}}
    assert deploy("a", "--dry-run", source=narrowed).rows[-1][:4] == [ITEM, "all", "2", "2"]
    postgres.sql("UPDATE pg_class SET reltuples = -1 WHERE relname = 'item'")  # as if never analyzed
    assert deploy("b", "--dry-run").rows[-1][2] == "unknown"
    postgres.sql("ANALYZE")

    pipeline.target.client.set("a:3", "of another type")
    postgres.sql("INSERT INTO item VALUES (3, 'c')")
    settled(service, ITEM)  # until a copy of all outputs makes up for the rejected row
    pipeline.target.client.delete("a:3")
    assert changed in deploy("b").rows
    settled(service)
    assert prefixes() == {"b"}

    assert "until they are reset" in deploy("c", "--recopy=false", "--keep-old-keys").out
    settled(service, ITEM)
    assert prefixes() == {"b"}
    cli("stop", "--source", "pg")  # no deploy, so the options stay
    cli("stop")
    cli("start", "--source", "pg")
    cli("start")
    cli("reset", "--table", "item")
    settled(service)
    assert prefixes() == {"b", "c"}

    cli("stop", "--source", "pg")  # so that the next deploy comes before the copy
    postgres.sql("ALTER TABLE tag ADD code int NOT NULL DEFAULT 3, REPLICA IDENTITY FULL")
    rekeyed = source | {"tables": {"public.item": None, "public.tag": {"keys": ["code"]}}}
    deploy("d", "--keep-old-keys", source=rekeyed | {"active": False})
    deploy("e", source=rekeyed)
    service.process.wait_until(lambda: {"e:1", "tag:code:3"} <= pipeline.dump().keys(), "the copies")
    settled(service)
    assert prefixes() == {"b", "c", "e"}
    assert "tag:id:7" in pipeline.dump()


@pytest.mark.strain
def test_an_external_table_waits_for_its_rows_and_a_gap_for_its_user(cli, service, pipeline, monkeypatch):
    target, names = pipeline.target.client, [ITEM, TAG]
    pipeline.configure(job("tag", data_type="stream"))
    service.deploy(pipeline)
    for table, number in (("item", 1), ("item", 2), ("tag", 7)):
        pipeline.insert(table, {"id": number})
    pipeline.wait_until_drained()
    assert "does not wait" in cli("acknowledge", "--snapshot-sent", "--table", "item", status=2).err

    cli("stop")
    pipeline.insert("tag", {"id": 8})  # which the reset discards
    cli("reset")
    cli("start")
    service.process.wait_until(lambda: len(tables(service)[TAG]["problems"]) == 2, "the gap")
    assert f"acknowledge default --snapshot-sent --table {TAG}" in cli("describe").out
    pipeline.send("item", "r", {"id": 1}, after={"id": 1})
    cli("acknowledge", "--snapshot-sent", "--table", "item")
    settled(service, TAG, names=names)
    assert (target.exists("item:id:1"), target.exists("item:id:2")) == (1, 0)

    cli("reset")
    assert len(tables(service)[TAG]["problems"]) == 2
    monkeypatch.setenv("RDI_REDIS_URL", service.rdi_db.url)  # as for `run`
    assert f"The gap in {TAG} is acknowledged" in cli("acknowledge").out
    assert len(tables(service)[TAG]["problems"]) == 1
    assert "nothing to acknowledge" in cli("acknowledge").out


def test_a_removal_drops_the_record_and_a_delete_waits_for_a_target(cli, service, pipeline, start_redis):
    target, other, external = pipeline.target.client, start_redis(), {"type": "external"}
    pipeline.configure(sources={"pg": external, "old": external})
    service.deploy(pipeline)
    pipeline.insert("item", {"id": 1})
    pipeline.insert("tag", {"id": 7}, source="old")
    rows = pipeline.wait_until_drained()
    assert len(target.keys("__rdi:record:*")) == 2

    pipeline.configure(targets={"other": connection_to(other)})
    service.deploy(pipeline)
    assert [key.rpartition(":")[2] for key in target.keys("__rdi:record:*")] == [ITEM]
    assert list(tables(service)) == [ITEM]

    other.stop()
    refusal = cli("delete", "--force", status=1).err
    assert "the target 'other'" in refusal and "once more" in refusal
    cli("delete", "--force", "--wait=false")
    wait_until(lambda: not service.api.get("/api/v2/pipelines").json(), "the deletion")
    assert set(target.keys()) == set(rows)
