"""The users of docs/how-to/redis.md can do everything, and a missing right is an outage that names it."""

import asyncio
import contextlib
import json
import re
from itertools import product
from unittest.mock import Mock

import pytest

from rdi.collector.sink.backpressure import Backpressure, Load
from rdi.collector.sink.writer import Sink, SinkSettings
from rdi.redis.resp import pack_command
from rdi.report import Collecting
from rdi.store.streams.lease import OwnershipLost
from scripts.harness import contents, mirror
from scripts.harness.cluster import RedisCluster
from scripts.harness.pipelines import REDIS_DI, connection_to
from scripts.harness.processes import ROOT
from tests.store.harness import KEYS, QUICK, Store, Term
from tests.support.processors import both_processors
from tests.transform.harness import UNSENT, block, jmes, job, nest, write

USER = {"user": "openrdi", "password": "PASSWORD"}
LOOKUP = block(
    "redis.lookup", connection="target", cmd="GET", args=["'rate'"], language="jmespath", field="rate"
)
JOBS = [
    job(write("json", on_update="merge")),
    nest(),
    job(write(expire=jmes("ttl")), write("json", "concat(['doc:', id])"), table="big"),
    job(
        LOOKUP,
        write("string", "concat(['name:', id])", args={"value": "rate"}),
        write("set", "'names'", args={"member": "name"}),
        write("sorted_set", "'ranks'", args={"member": "name", "score": "id"}),
        write("stream", "'log'"),
        table="user",
    ),
    job(
        write(),
        write("hash", "concat(['old:name:', name])"),
        write("set", "'old:ids'", args={"member": "id"}),
        table="old",
    ),
]


def documented(heading):
    page = (ROOT / "docs/how-to/redis.md").read_text()
    lines = page.partition(f"### {heading}\n")[2].split("```")[1].splitlines()
    return [line.split() for line in lines if line.startswith("ACL")]


TARGET, DATABASE = documented("The target's user"), documented("The RDI database's user")


def rights(lines):
    return {word[1:] for line in lines for word in line if word.startswith("+")}


def change_user(server, *rules):
    server.client.execute_command("ACL", "SETUSER", "openrdi", *rules)


def denied(server):
    """redis-py tells its version, and does not mind a refusal."""
    return {each["object"] for node in nodes(server) for each in node.client.acl_log(100)} - {
        "client|setinfo"
    }


def nodes(server):
    return getattr(server, "nodes", [server])


def with_users(rdi_db, target, target_lines=TARGET):
    for server, lines in ((rdi_db, DATABASE), (target, target_lines)):
        for node, line in product(nodes(server), lines):
            node.client.execute_command(*line)
    rdi_db.url = f"redis://openrdi:PASSWORD@{rdi_db.host}:{rdi_db.port}"
    return rdi_db, target


@pytest.fixture
def servers(start_redis):
    return with_users(start_redis(password="admin"), start_redis(json=True, password="admin"))


def send_every_kind_of_change(pipeline):
    target = pipeline.target.client
    target.set("rate", "7")
    pipeline.insert("old", {"id": 1, "name": "gone"})
    pipeline.send("old", "t", None)
    pipeline.insert("t", {"id": 1})
    for line in ({"id": 7, "t_id": 1}, {"id": 8, "t_id": 2}):
        pipeline.insert("line", line)
    pipeline.delete("line", {"id": 8, "t_id": 2})
    target.execute_command("JSON.SET", "t:id:3", "$", '{"id":3,"lines":{"9":{"id":9}}}')
    pipeline.delete("t", {"id": 3})
    pipeline.insert("t", {"id": 3})
    ann = {"id": 1, "name": "ann"}
    pipeline.insert("user", ann)
    pipeline.update("user", ann, ann | {"name": "bo"})
    pipeline.insert("big", {"id": 1, "ttl": 900, "text": "large", "note": "x"})
    pipeline.update("big", None, {"id": 1, "ttl": 900, "text": UNSENT, "note": None})
    pipeline.insert("big", {"id": 2, "ttl": 900, "text": "moved"})
    pipeline.insert("big", {"id": 4, "ttl": 900, "text": "joined"})
    target.hset("big:id:5", "theirs", "stays")
    for old, new in ((2, 3), (4, 5)):
        pipeline.send("big", "d", {"id": old}, before={"id": old}, lsn=10**7 + old)
        pipeline.insert("big", {"id": new, "ttl": 900, "text": UNSENT}, lsn=10**7 + old)


def assert_every_change_arrived(pipeline, but=()):
    stored = {key: value for key, value in pipeline.dump().items() if key not in but}
    assert stored.pop("log")[-1]["name"] == "bo"  # a retry repeats entries
    assert stored == {
        "rate": "7",
        "t:id:1": {"id": 1, "lines": {"7": {"id": 7, "t_id": 1}}},
        "t:id:3": {"id": 3, "lines": {"9": {"id": 9}}},
        "name:1": "7",
        "names": {"bo"},
        "ranks": {"bo": 1},
        "big:id:1": {"id": "1", "ttl": "900", "text": "large"},
        "big:id:3": {"id": "3", "ttl": "900", "text": "moved"},
        "big:id:5": {"id": "5", "ttl": "900", "text": "joined", "theirs": "stays"},
        "doc:1": {"id": 1, "ttl": 900, "text": "large", "note": None},
        "doc:3": {"id": 3, "ttl": 900, "text": "moved"},
        "doc:5": {"id": 5, "ttl": 900, "text": "joined"},
    }
    assert pipeline.target.client.ttl("big:id:3") > 0


@pytest.mark.strain
@both_processors
@pytest.mark.redis_versions
def test_the_documented_users_are_refused_nothing(servers, start_service, make_pipeline, postgres):
    rdi_db, target = servers
    postgres.sql("CREATE TABLE item (id int PRIMARY KEY); INSERT INTO item VALUES (1), (2)")
    service, pipeline = start_service(rdi_db), make_pipeline(rdi_db, target)
    sources = {"pg": {"type": "external"}, "shop": postgres.source()}
    jobs = [each | {"source": each["source"] | {"server_name": "pg"}} for each in JOBS]
    targets = {"target": connection_to(target, **USER)}
    settings = {"wait_enabled": True, "wait_timeout": 1, "retry_on_replica_failure": False}
    pipeline.configure(*jobs, sources=sources, targets=targets, **settings, **QUICK)
    target.client.set("item:id:2", "not a hash")
    service.deploy(pipeline, seconds=180)
    send_every_kind_of_change(pipeline)
    mirror.wait_until_caught_up(postgres, pipeline, source="shop")
    assert_every_change_arrived(pipeline, but=["item:id:1", "item:id:2"])

    one = "/api/v2/pipelines/default"
    (rejected,) = service.api.get(f"{one}/dlqs/shop.public.item/records").json()["records"]
    assert "WRONGTYPE" in rejected["reason_rejected"]
    for path in ("processor", "collector-shop"):
        service.api.get(f"/default/{path}/metrics").raise_for_status()
    for name in ("flink-processor" if pipeline.processor == "flink" else "processor", "collector-shop"):
        service.api.get(f"{one}/metric-collections/{name}").raise_for_status()
    service.cli("describe")
    check = service.cli("drain-check", "--json", program=REDIS_DI.with_name("rdi-migrate"))
    assert json.loads(check.stdout)["outcome"] == "drained"
    service.cli("reset")
    service.cli("delete", "--force")
    assert (denied(rdi_db), denied(target)) == (set(), set())


@pytest.mark.strain
def test_on_clusters_too(make_pipeline, postgres):
    postgres.sql("""CREATE TABLE item (id int PRIMARY KEY, text text);
        ALTER TABLE item ALTER text SET STORAGE EXTERNAL; INSERT INTO item VALUES (1, 'gone')""")
    with (
        RedisCluster(primaries=2, password="admin") as rdi_db,
        RedisCluster(primaries=2, password="admin") as target,
    ):
        pipeline = make_pipeline(
            *with_users(rdi_db, target, [each for each in TARGET if "+json.set" not in each])
        )
        pipeline.configure(
            sources={"pg": postgres.source()}, targets={"target": connection_to(target, **USER)}
        )
        run = pipeline.start()
        run.wait_until(target.dump, "the snapshot")
        postgres.sql("TRUNCATE item; INSERT INTO item VALUES (2, repeat('x', 9000)); UPDATE item SET id = 3")
        run.wait_until(lambda: target.dump() == {"item:id:3": {"id": "3", "text": "x" * 9000}}, "the changes")
        assert (denied(rdi_db), denied(target)) == (set(), set())


async def collect_and_process(store, stages):
    """A collector's batch, and one term of a processor."""
    lease, settings = stages.lease(), SinkSettings(2**30, 0.85, 0, True)
    ownership = await lease.acquire()
    sink = Sink(stages.database_link(), ownership, stages.retry, settings)
    await sink.open()
    room = Backpressure(
        stages.database_link(), KEYS, KEYS.stream_prefix, stages.retry, settings, Collecting()
    )
    await room.admit({f"{KEYS.stream_prefix}pg.public.t": Load(1, 1, 100)})
    await sink.write([pack_command(("XADD", KEYS.news, "*", "new", "stream"))], {"position": "1"})
    term = Term(stages, lease, ownership)
    while store.backlog():
        await term.finish(await term.read())


async def outage_without(right, server, store):
    """Gives what the status said while the right was missing; nothing if the work did not need it."""
    for each in (store.rdi_db, store.target):
        each.client.flushall()
    send_every_kind_of_change(store)
    change_user(server, f"-{right}")
    told = []

    def grant_when_told(link, problem, attempts):
        told.append(problem)
        assert attempts < 5, told
        change_user(server, f"+{right}")

    with contextlib.closing(store.stages()) as stages:
        stages.retry.report = grant_when_told
        while store.backlog():
            with contextlib.suppress(OwnershipLost):  # a reader that reconnects starts a new term
                await asyncio.wait_for(collect_and_process(store, stages), 60)
            store.rdi_db.client.delete(KEYS.lease)
    change_user(server, f"+{right}")
    assert contents.rejected(store.rdi_db.client) == [], right
    assert_every_change_arrived(store)
    return " ".join(told).lower()


@pytest.mark.strain
@pytest.mark.parametrize(
    ("name", "lines", "needed_elsewhere"),
    [
        ("target", TARGET, "info json.type command|info scard sismember zcard zscore wait select ping"),
        ("rdi_db", DATABASE, "get del info xdel hkeys unlink xrevrange xinfo ping pexpire wait select"),
    ],
    ids=["target", "rdi_db"],
)
async def test_each_missing_right_is_an_outage_that_names_it(
    servers, tmp_path, name, lines, needed_elsewhere
):
    """The last line is for clusters."""
    with Store(tmp_path, *servers) as store:
        store.configure(*JOBS, targets={"target": connection_to(store.target, **USER)}, **QUICK)
        told = {
            right: await outage_without(right, getattr(store, name), store)
            for right in sorted(rights(lines[:-1]))
        }
    assert {right: text for right, text in told.items() if text and right not in text} == {}
    assert {right for right, text in told.items() if not text} == set(needed_elsewhere.split())


@pytest.mark.redis_versions
async def test_a_script_that_lacks_a_right_holds_back_only_its_own_batch_and_all_of_it(servers, tmp_path):
    with Store(tmp_path, *servers) as store:
        store.configure(*JOBS, targets={"target": connection_to(store.target, **USER)})
        change_user(store.target, "-expire")
        store.insert("plain", {"id": 1})
        term = await store.take_over()
        await term.finish(await term.read())
        store.insert("big", {"id": 1, "ttl": 900})
        term = await store.take_over()
        term.stages.retry.report = Mock(side_effect=InterruptedError)
        with pytest.raises(InterruptedError):
            await term.finish(await term.read())
        assert list(store.dump()) == ["plain:id:1"]


def test_every_command_of_a_script_is_documented():
    in_target = ["rdi/transform", "rdi/store/target", "classic"]
    for folders, lines in ((in_target, TARGET), (["rdi/store/streams"], DATABASE)):
        scripts = "".join(file.read_text() for each in folders for file in (ROOT / each).rglob("*.lua"))
        commands = {name.lower() for name in re.findall(r"redis\.p?call\('([A-Z.]+)'", scripts)}
        assert commands and commands <= rights(lines)
        assert not re.search(r"redis\.call\((?!')", scripts)  # the check of rights reads the names
