"""Scrapes, metric collections and `describe` of a real service, from classic to Flink and on to a stop."""

import re
import subprocess
import time

import pytest

from rdi.service.metrics import classic, flink
from scripts.harness.processes import ROOT
from tests.service.test_metrics import ITEM, LAG, MONITORING, Scrape, collection, wait_for

JOB, TASK = "flink_jobmanager_job_", "flink_taskmanager_job_task_"
RECORDS = f"{JOB}operator_coordinator_stream_type_rdiRecords"
BACKLOG = f"{JOB}operator_coordinator_enumerator_stream_type_rdiRecords"
SOURCE, TARGET = {"operator_name": "Source:_source"}, {"operator_name": "target:target:_Writer"}
NAMES = {each.name for each in flink.METRICS}
PATH = "/processor/metrics"
ONLY_POSITIVE = {
    "source": {"table": "item"},
    "transform": [{"uses": "filter", "with": {"language": "sql", "expression": "id > 0"}}],
    "output": [{"uses": "redis.write", "with": {"data_type": "hash"}}],
}


def test_the_docs_and_the_dashboard_name_what_is_declared():
    section = (
        (ROOT / "docs/reference/metrics.md").read_text().split("\n## Flink processor\n")[1].split("\n## ")[0]
    )
    rows = re.findall(r"^\| `(\w+)` \| (\w+) \| (.*) \| (.*) \|$", section, re.MULTILINE)
    assert rows == [(each.name, each.type, ", ".join(each.labels), each.help) for each in flink.METRICS]
    assert set() < set(re.findall(r"flink_\w+", (MONITORING / "dashboard-flink.json").read_text())) <= NAMES


def replicas(service):
    components = service.api.get("/api/v2/pipelines/default").json()["components"]
    return {each["name"]: each["replicas"] for each in components}


@pytest.mark.flink
@pytest.mark.parametrize("processor", ["classic"])
def test_a_pipeline_that_moves_to_flink(service, pipeline):
    pipeline.configure(ONLY_POSITIVE)
    service.deploy(pipeline)
    pipeline.insert("item", {"id": 1})
    wait_for(service, "rdi_processed_batches_total", bool)
    assert not Scrape(service, PATH).names & NAMES

    pipeline.configure(ONLY_POSITIVE, type="flink")
    service.put(pipeline).raise_for_status()
    service.process.wait_until(lambda: len(replicas(service)) == 2, "both processors")
    both = {
        each["name"]: each["metrics"]
        for each in service.api.get("/api/v2/pipelines/default/metric-collections").json()
    }
    assert {name: each["type"] for name, each in both.items()} == {
        "processor": "classic",
        "flink-processor": "flink",
    }
    assert [each["streams"][ITEM]["inserted"] for each in both.values()] == [1, 1]
    handover = Scrape(service, PATH)
    assert handover("processed_records_total") == handover(RECORDS, type="inserted") == 1
    assert (handover("rdi_processed_batches_total"), handover(LAG) >= 0) == (1, True)

    service.wait_for_status("default", "started", 120)
    assert replicas(service) == {"flink-processor": 1}
    before = time.time() * 1000
    pipeline.insert("item", {"id": -1})
    pipeline.update("item", {"id": 1}, {"id": 1, "name": "a"})
    pipeline.rdi_db.client.xadd(f"data:{{rdi}}:{ITEM}", {"key": "{}", "value": "not JSON"})
    pipeline.wait_until_drained()
    pipeline.insert("item", {"id": 2}, ts_ms=int(before) - 3_600_000)
    pipeline.wait_until_drained()
    wait_for(service, f"{JOB}numberOfCompletedCheckpoints", bool, PATH)
    # Flink gathers its tasks' figures apart from its job's, and later.
    service.process.wait_until(lambda: Scrape(service, PATH).names >= NAMES, "all of Flink's metrics")

    scrape = Scrape(service, "/default" + PATH)
    timings = {each.name for each in classic.METRICS if re.search("batch|_ms_|_per_sec", each.name)}
    of_a_pass = {each.name for each in classic.METRICS if re.match("rdi_table_copy_|rdi_verify_", each.name)}
    assert scrape.names == NAMES | {each.name for each in classic.METRICS} - timings - of_a_pass
    lint = subprocess.run(["promtool", "check", "metrics"], input=scrape.text, capture_output=True, text=True)
    assert {line for line in lint.stderr.splitlines() if "camelCase" not in line} == {
        "rdi_stream_event_latency_ms metric names should not contain abbreviated units"
    }
    counts = {"incoming": 5, "inserted": 2, "updated": 1, "deleted": 0, "filtered": 1, "rejected": 1}
    assert {each: scrape(RECORDS, stream=ITEM, type=each) for each in counts} == counts
    assert (scrape("rejected_records_total"), scrape(BACKLOG, type="pending")) == (1, 0)
    assert scrape(LAG) >= 3600
    assert (
        scrape(f"{TASK}operator_rdi_lastModified", **TARGET)
        >= scrape(BACKLOG, type="lastArrival")
        >= int(before)
    )
    rate = f"{TASK}operator_numRecordsInPerSecond"
    assert scrape(rate, **SOURCE) == 2 * scrape(rate, **TARGET) == pytest.approx(4 / 60, rel=0.1)
    assert scrape(f"{JOB}runningTime") > scrape(f"{JOB}restartingTime") == scrape(f"{JOB}numRestarts") == 0

    def writer_spends(how):
        return Scrape(service, PATH)(f"{TASK}{how}TimeMsPerSecond", task_name="target", subtask_index="0")

    service.process.wait_until(lambda: writer_spends("idle") > writer_spends("busy"), "an idle writer", 90)

    metrics = collection(service, "flink-processor")
    assert (metrics["type"], metrics["streams"][ITEM]["total"]) == ("flink", 5)
    assert metrics["performance"]["completed_checkpoints"] >= 1
    described = service.cli("describe").stdout
    assert all(each in described for each in ("flink-processor", ITEM, "Completed Checkpoints", "ms/s"))
    assert metrics["traffic"]["records_per_sec"] == metrics["streams"][ITEM]["records_per_sec"] >= 0
    assert metrics["metrics_path"] == "/processor/metrics"
    assert ITEM in service.cli("list-dlqs").stdout

    pipeline.target.kill()
    pipeline.insert("item", {"id": 3})
    wait_for(service, f"{TASK}operator_pendingAck", lambda records: records == 1, PATH)
    stuck = Scrape(service, PATH)
    assert [stuck(f"{TASK}operator_rdi_connected", **each) for each in (SOURCE, TARGET)] == [1, 0]
    assert stuck("rdi_stream_lag_seconds") > 0
    pipeline.target.start()
    pipeline.wait_until_drained()

    service.api.post("/api/v2/pipelines/default/stop").raise_for_status()
    service.wait_for_status("default", "stopped", 60)
    stopped = Scrape(service, PATH)
    assert (stopped(RECORDS, type="inserted"), stopped(f"{JOB}runningTime")) == (3, None)
    assert replicas(service) == {"flink-processor": 0}
