"""A target that evicts takes only outputs whose keys are whole or absent."""

from dataclasses import replace

import pytest

from rdi.pipeline.problems import InvalidPipeline
from rdi.store.checks import check_targets
from rdi.store.target.router import evicting_policy
from scripts.harness.pipelines import connection_to
from tests.store.harness import Store
from tests.transform.harness import job, nest, write

MEMBER = {"args": {"member": "id"}}
BY_ID = "concat(['user:', id])"
REFUSED = {
    "a set": job(write("set", "'ids'", expire=60, **MEMBER), table="a"),
    "a sorted set": job(write("sorted_set", "'top'", args={"member": "id", "score": "id"}), table="b"),
    "a stream": job(write("stream"), table="c"),
    "a nest": nest(),
    "the parent of a nest": job(write("json")),
    "keys that another output or table writes too": job(write(key=BY_ID), table=["d", "e"]),
}
WHOLE = [
    job(write(key="concat(['app:order:', id])", expire=60), table="f"),
    job(write("json", BY_ID), write("string", "'latest'", args={"value": "id"}), table=["g"]),
    job(write(), write(key="concat([table, ':', key.id])"), table="*", full=True),
]


@pytest.fixture
async def store(tmp_path, rdi_db, json_target):
    client = json_target.client
    with Store(tmp_path, rdi_db, json_target) as store:
        store.configure(*REFUSED.values(), *WHOLE)
        client.config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
        yield store
    client.config_set("maxmemory", 0, "maxmemory-policy", "noeviction")
    client.acl_deluser("blind")


async def test_a_deploy_refuses_keys_of_several_parts_and_a_deployed_pipeline_is_warned(store):
    with pytest.raises(InvalidPipeline) as refusal:
        await check_targets(store.stages())
    for number, (what, problem) in enumerate(zip(REFUSED, refusal.value.problems, strict=True), start=1):
        assert problem.file == f"jobs/job{number}.yaml" and problem.line > 1
        assert f"job job{number}.yaml writes {what}, but the target target evicts" in problem.message

    stages = store.stages()
    deployed = stages.deployment.pipeline.model_copy(update={"deployed": True})
    stages.deployment = replace(stages.deployment, pipeline=deployed)
    await check_targets(stages)
    assert len(stages.warnings) == len(REFUSED)


async def test_a_volatile_policy_restricts_only_outputs_that_expire(store, json_target):
    json_target.client.config_set("maxmemory-policy", "volatile-lru")
    with pytest.raises(InvalidPipeline, match=r"(?s)1 problem:.*writes a set.*remove its `expire`"):
        await check_targets(store.stages())


async def test_nothing_is_refused_without_a_limit_or_the_right_to_ask(store, json_target):
    json_target.client.config_set("maxmemory", 0)
    await check_targets(store.stages())
    json_target.client.config_set("maxmemory", "1gb")
    json_target.client.execute_command("ACL", "SETUSER", "blind", "on", ">pw", "~*", "+@all", "-info")
    login = connection_to(json_target)["connection"] | {"user": "blind", "password": "pw"}
    store.configure(*REFUSED.values(), targets={"target": {"connection": login}})
    await check_targets(store.stages())


def test_a_server_that_hides_its_limit_may_evict():
    assert evicting_policy({"maxmemory_policy": "allkeys-lfu"}) == "allkeys-lfu"
    assert evicting_policy({}) is None
