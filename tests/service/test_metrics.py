"""Scrapes and metric collections of a real service."""

import json
import re
import subprocess
import time

import httpx
import yaml
from prometheus_client.parser import text_string_to_metric_families

from rdi.service.metrics import classic, collector, operator
from scripts.harness.processes import ROOT

MONITORING = ROOT / "config-examples" / "monitoring"
LAG, SLOT_LAG = "rdi_end_to_end_lag_seconds", "rdi_replication_slot_lag_bytes"
ITEM = "pg.public.item"
TIMES = ("read", "transform", "write", "process", "ack", "total")
# promtool's objections to names that are RDI's.
COPY_METRICS = "rdi_table_copy_rows", "rdi_table_copy_expected_rows", "rdi_table_copy_seconds_left"
STYLE_OF_RDI = {
    *(f"{each.name} metric names should be written in 'snake_case' not 'camelCase'"
      for each in collector.METRICS if re.match("debezium_.*[a-z][A-Z]", each.name)),
    *(f"{name} metric names should not contain abbreviated units" for name in (
        "rdi_stream_event_latency_ms", "rdi_processor_rec_per_sec_total", "rdi_processor_rec_per_sec_last",
        *(f"rdi_processor_{each}_time_ms_{kind}" for each in TIMES for kind in ("total", "last")),
    )),
    'rdi_processor_rec_per_sec_total non-counter metrics should not have "_total" suffix',
}  # fmt: skip


class Scrape:
    """Made without a token."""

    def __init__(self, service, *paths):
        replies = [
            httpx.get(service.url + path, timeout=10, trust_env=False) for path in paths or ["/metrics"]
        ]
        self.text = "".join(reply.raise_for_status().text for reply in replies)
        self.samples = [
            each for family in text_string_to_metric_families(self.text) for each in family.samples
        ]
        self.names = {sample.name for sample in self.samples}

    def __call__(self, metric, **labels):
        found = [
            each.value
            for each in self.samples
            if each.name == metric and labels.items() <= each.labels.items()
        ]
        assert len(found) <= 1
        return found[0] if found else None


def collection(service, name, pipeline="default"):
    reply = service.api.get(f"/api/v2/pipelines/{pipeline}/metric-collections/{name}")
    return reply.raise_for_status().json()["metrics"]


def wait_for(service, metric, holds, path="/metrics"):
    def is_there():
        value = Scrape(service, path)(metric)
        return value is not None and holds(value)

    service.process.wait_until(is_there, metric)


def names_in_examples():
    rules = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"][0]["rules"]
    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    queries = [
        each["expr"] for each in rules + [t for panel in dashboard["panels"] for t in panel["targets"]]
    ]
    queries.append(re.search(r"label_values\((\w+)", json.dumps(dashboard["templating"]))[1])
    bare = re.sub(r"\{.*?\}|\[.*?\]|(ignoring|\w+ by) \(.*?\)|\w+\(", " ", " ".join(queries))
    return set(re.findall(r"[A-Za-z_]\w*", bare)) - {
        "and",
        "unless",
        "group_left",
        "up",
    }  # `up` is Prometheus's own


def test_a_copy_shows_its_progress_and_an_estimate(service, pipeline, postgres):
    postgres.sql("CREATE TABLE item (id int PRIMARY KEY); INSERT INTO item SELECT generate_series(1, 20000)")
    postgres.sql("ANALYZE")
    slow = {"source": {"snapshot.max.rows.per.second": 200}}
    pipeline.configure(sources={"pg": postgres.source(advanced=slow)})
    service.deploy(pipeline)
    wait_for(service, "rdi_table_copy_seconds_left", bool)
    scrape = Scrape(service)
    rows, expected, _ = (scrape(each, data_source=ITEM) for each in COPY_METRICS)
    assert 0 < rows < expected == 20000
    assert scrape("rdi_table_state", data_source=ITEM, state="copying") == 1
    assert re.search(
        rf"{ITEM} +copying +[\d,]+ of about 20,000 rows, [\d:]+ to go", service.cli("describe").stdout
    )


def test_a_postgresql_pipeline(service, pipeline, postgres):
    postgres.sql(
        "CREATE TABLE item (id int PRIMARY KEY, name text); INSERT INTO item VALUES (1, 'a'), (2, 'b')"
    )
    pipeline.configure(sources={"pg": postgres.source(tables={"public.item": None})})
    service.deploy(pipeline, "orders")
    service.process.wait_for_log("streaming from")
    postgres.sql(
        "INSERT INTO item VALUES (3, 'c'); UPDATE item SET name = 'z'; DELETE FROM item WHERE id < 3"
    )
    of_processor, of_collector = "/orders/processor/metrics", "/orders/collector-pg/metrics"
    wait_for(service, "rdi_processor_batch_size_total", lambda records: records == 8, of_processor)
    wait_for(service, "debezium_metrics_TotalNumberOfDeleteEventsSeen", bool, of_collector)

    scrape = Scrape(service, of_processor, of_collector, "/operator/metrics")
    declared = {each.name for each in classic.METRICS + collector.METRICS + operator.METRICS}
    assert scrape.names == {
        name for name in declared - set(COPY_METRICS) if not name.startswith("rdi_verify_")
    }
    assert {LAG, SLOT_LAG} <= names_in_examples() <= declared
    assert scrape("rdi_table_state", data_source=ITEM, state="in_step") == 1
    lint = subprocess.run(["promtool", "check", "metrics"], input=scrape.text, capture_output=True, text=True)
    assert set(lint.stderr.splitlines()) == STYLE_OF_RDI

    counts = {"inserted": 3, "updated": 3, "deleted": 2, "pending": 0, "rejected": 0}
    assert {
        each: scrape("rdi_incoming_entries", data_source=ITEM, operation=each) for each in counts
    } == counts
    assert scrape("incoming_records_total") == scrape("processed_records_total") == 8
    assert all(scrape(f"rdi_processor_{each}_time_ms_total") > 0 for each in TIMES)
    assert scrape("rdi_engine_state", state="RUNNING", sync_mode="STREAMING") == 1
    assert scrape("debezium_metrics_Connected", name="pg", plugin="postgres") == 1
    assert scrape("debezium_metrics_RowsScanned", table="public.item") == 2
    assert scrape("debezium_metrics_TotalNumberOfEventsSeen", context="streaming") == 6
    assert scrape("rdi_operator_pipeline_phase", name="orders", phase="Active") == 1
    assert scrape("rdi_operator_pipeline_phase", name="orders", phase="Error") == 0

    processor = collection(service, "processor", "orders")
    assert counts.items() <= processor["streams"][ITEM].items()
    assert processor["connections"] == {"target": {"connected": True}}
    assert processor["performance"]["total_batches"] == scrape("rdi_processed_batches_total")
    source = collection(service, "collector-pg", "orders")
    assert (source["snapshot_status"], source["events"]) == ("completed", {"r": 2, "c": 1, "u": 3, "d": 2})
    assert int(source["position"]) > 0

    assert Scrape(service, "/orders/metrics-exporter/metrics")("processed_records_total") == 8
    assert Scrape(service, "/orders/collector-source/metrics")("rdi_collector_active", name="pg") == 1
    for unknown in ("/metrics", "/other/processor/metrics", "/orders/collector-other/metrics"):
        assert service.api.get(unknown).status_code == 404

    service.api.post("/api/v2/pipelines/orders/stop").raise_for_status()
    service.wait_for_status("orders", "stopped")
    stopped = Scrape(service, of_processor, of_collector)
    assert (stopped("processed_records_total"), stopped("rdi_collector_active")) == (8, 0)
    assert stopped(LAG) is None
    postgres.sql("INSERT INTO item SELECT n, 'many' FROM generate_series(10, 2000) n")
    assert Scrape(service, of_collector)(SLOT_LAG) > stopped(SLOT_LAG) + 100_000


def test_lag_grows_while_the_target_is_down(service, pipeline):
    service.deploy(pipeline)
    assert Scrape(service)(LAG) == 0
    pipeline.target.kill()
    pipeline.insert("item", {"id": 1}, ts_ms=int(time.time() * 1000) - 3_600_000)
    stuck = Scrape(service)
    assert stuck(LAG) == stuck("rdi_stream_lag_seconds", data_source=ITEM) >= 3600
    assert stuck("rdi_stream_event_latency_ms", data_source=ITEM) < 3_600_000
    assert (stuck("rdi_target_up", target="target"), stuck("rdi_database_up")) == (0, 1)
    wait_for(service, LAG, lambda lag: lag > stuck(LAG))

    pipeline.target.start()
    wait_for(service, "rdi_processed_batches_total", bool)
    written = Scrape(service)
    assert (written("rdi_stream_lag_seconds", data_source=ITEM), written(LAG) >= 3600) == (0, True)
    pipeline.insert("item", {"id": 2})
    wait_for(service, LAG, lambda lag: lag < 3600)


def test_an_absent_database_is_told_and_a_standby_counts_nothing(service, start_service, pipeline, rdi_db):
    pipeline.insert("item", {"id": 1})
    service.deploy(pipeline)
    wait_for(service, "rdi_processed_batches_total", bool)
    standby = Scrape(start_service(rdi_db), "/metrics", "/operator/metrics")
    assert (standby.names, standby("rdi_operator_is_leader")) == ({"rdi_operator_is_leader"}, 0)

    for outage in (rdi_db.freeze, rdi_db.kill):
        outage()
        scrape = Scrape(service, "/metrics", "/operator/metrics")
        assert (scrape("rdi_database_up"), scrape("rdi_target_up")) == (0, 1)
        assert not scrape.names & {"rdi_incoming_entries", "rejected_records_total"}
        assert scrape(LAG) >= 3  # the scrape of the frozen server waited that long
    processor = collection(service, "processor")
    assert processor["streams"] is None
    assert processor["error"].startswith("the RDI database: ")
