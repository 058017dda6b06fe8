"""Finds the outputs that an evicting target would leave partial: the next change would begin a key anew."""

from collections.abc import Iterator, Mapping

from rdi.pipeline import jobs
from rdi.pipeline.model import Pipeline
from rdi.pipeline.problems import Problem
from rdi.store.stages import Stages
from rdi.transform.outputs.key_patterns import KeySharing
from rdi.transform.selectable import SelectableTables
from rdi.transform.tables import Table

_OF_MANY_ROWS = {"set": "a set", "sorted_set": "a sorted set", "stream": "a stream"}


async def eviction_problems(stages: Stages) -> list[Problem]:
    pipeline, policies = stages.deployment.pipeline, {}
    for name in {spec.connection for job in pipeline.jobs for spec in job.output}:
        router = stages.lookup_routers[name]
        if policy := await stages.retry(router.informant, router.evicting_policy):
            policies[name] = policy
    return list(_problems(pipeline, policies)) if policies else []


def _problems(pipeline: Pipeline, policies: Mapping[str, str]) -> Iterator[Problem]:
    # A table that may never exist is no reason to refuse a job.
    sharing, selectable = KeySharing(pipeline, counts_unnamed=False), SelectableTables(pipeline)
    numbers = {id(job): number for number, job in enumerate(pipeline.jobs)}
    refused = set()
    for each in selectable:
        if (job := each.job) is None:
            continue  # it has a default key, and what nests in that or shares it is refused
        table = selectable.as_table(each._replace(name=each.name or "*"))
        for index, spec in enumerate(job.output):
            place = ("jobs", numbers[id(job)], "output", index)
            policy = policies.get(spec.connection)
            if not policy or place in refused or (policy.startswith("volatile-") and spec.expire is None):
                continue
            if what := _of_several_parts(sharing, job, spec, table):
                refused.add(place)
                yield pipeline.problem(
                    place,
                    f"of job {job.label} writes {what}, but the target {spec.connection} evicts keys "
                    f"({policy}), and an evicted key would come back with only a part of its data",
                    _remedy(policy, spec),
                )


def _of_several_parts(sharing: KeySharing, job: jobs.Job, spec: jobs.Write, table: Table) -> str | None:
    data_type = sharing.data_type(spec, table)
    if spec.nest:
        return "a nest"
    if sharing.children(spec, table):
        return "the parent of a nest"
    if data_type in ("hash", "json") and sharing.meets_others(job, spec, table):
        return "keys that another output or table writes too"
    return _OF_MANY_ROWS.get(data_type)


def _remedy(policy: str, spec: jobs.Write) -> str:
    if policy.startswith("volatile-"):
        return "remove its `expire`, or write it to a target whose maxmemory-policy is noeviction"
    policies = "noeviction or volatile-lru" if spec.expire is None else "noeviction"
    return f"set the target's maxmemory-policy to {policies}, or write this output to a target that has it"
