"""rdi-migrate on a real service, with PostgreSQL, Redis and Flink, under pgbench writes."""

import contextlib
import json
import os
import signal
from pathlib import Path

import pytest

from rdi.flink.local import installation
from rdi.store.streams.keys import Keys
from scripts.harness import bank, contents, mirror, process_tree
from scripts.harness.pipelines import REDIS_DI
from scripts.harness.processes import Process

pytestmark = [pytest.mark.flink, pytest.mark.timeout(600)]

RDI_MIGRATE = REDIS_DI.with_name("rdi-migrate")
SECONDS = 120
RATE = 100


def migrate(service, pipeline, command, *flags, check=True):
    arguments = (command, "--dir", pipeline.folder, "--yes", "--json", "--timeout", "3m", *flags)
    return json.loads(service.cli(*arguments, program=RDI_MIGRATE, check=check).stdout)


def journal(service):
    return json.loads(service.cli("status", "--json", program=RDI_MIGRATE).stdout)


def running(service):
    return {each["name"] for each in service.status()["components"] if each["status"] != "stopped"}


def python_processes(service):
    modules = ("classic", "rdi.flink", "rdi.collector")
    return {pid for module in modules for pid in service.process.children(module)}


def deploy_bank(service, pipeline, database, more_sources=None, **settings):
    """Gives the config as it was deployed."""
    bank.create(database)
    pipeline.configure(sources={"pg": database.source()} | (more_sources or {}), **settings)
    file = pipeline.folder / "config.yaml"
    file.write_bytes(b"# The bank's cache.\r\n" + file.read_bytes().replace(b"\n", b"\r\n"))
    service.deploy(pipeline, seconds=SECONDS)
    mirror.wait_until_caught_up(database, pipeline, SECONDS)
    return config(pipeline)


def config(pipeline):
    return (pipeline.folder / "config.yaml").read_bytes()


def passes(pipeline):
    """Each table's latest pass."""
    stored = pipeline.rdi_db.client.hgetall(Keys("rdi").conditions)
    return {name: json.loads(text)["pass_id"] for name, text in stored.items() if name.startswith("pass:")}


def database_with(server, table):
    database = server.create_database()
    database.sql(f"CREATE TABLE {table} (id int PRIMARY KEY); INSERT INTO {table} VALUES (1)")
    return database


def insert_and_await(database, pipeline, table, row_id):
    database.sql(f"INSERT INTO {table} VALUES ({row_id})")
    key = f"{table}:id:{row_id}"
    pipeline.runs[-1].wait_until(lambda: pipeline.target.client.exists(key), key, SECONDS)


def assert_target_equals_the_bank(database, pipeline):
    mirror.wait_until_caught_up(database, pipeline, SECONDS)
    mirror.assert_target_equals_tables(database, pipeline.target, bank.TABLES)
    assert pipeline.rejected() == []


def test_by_the_guide_and_back_with_several_sources_beside_another_pipeline(
    service, pipeline, start_postgres, start_redis, make_pipeline, tmp_path
):
    postgres = start_postgres()
    crm, archive, shop = (database_with(postgres.server, table) for table in ("people", "files", "goods"))
    other = make_pipeline(pipeline.rdi_db, start_redis())
    other.configure(sources={"pg": shop.source()})
    service.deploy(other, "shop", SECONDS)
    others_processes = python_processes(service)
    sources = {"crm": crm.source(), "archive": archive.source(active=False)}
    original = deploy_bank(
        service, pipeline, postgres, sources, idle_streams_check_interval_ms=500, duration=77
    )
    insert_and_await(crm, pipeline, "people", 2)
    collectors = {"collector-pg", "collector-crm"}
    first_passes = passes(pipeline)

    with bank.load(postgres, RATE):
        argv = [RDI_MIGRATE, "classic-to-flink", "--dir", pipeline.folder, "--yes"]
        with Process(argv, tmp_path / "migrate.log", service.env) as run:
            run.wait_for_log("[drain]")
            assert running(service) == {"processor"}
            crm.sql("INSERT INTO people VALUES (3); DELETE FROM people WHERE id = 1")
            insert_and_await(shop, other, "goods", 2)
            run.require_success(3 * SECONDS)
        assert "The cache was stale for" in run.log and "Not verified" not in run.log, run.log
        assert all(f"Verified: {name} resumed from its saved position" in run.log for name in collectors)
        assert all(f"Verified: the target equals the source {name}." in run.log for name in ("pg", "crm"))
        assert running(service) == {"flink-processor", *collectors}
        rewritten = config(pipeline)
        assert b"discovery.interval.ms: 500\r\n" in rewritten and b"duration" not in rewritten

        before = journal(service), python_processes(service)
        assert migrate(service, pipeline, "classic-to-flink")["outcome"] == "unchanged"
        assert (journal(service), python_processes(service), config(pipeline)) == (*before, rewritten)
        bank.wait_for_new_writes(postgres, pipeline)

        assert migrate(service, pipeline, "rollback")["outcome"] == "rolled back"
        assert (config(pipeline), running(service)) == (original, {"processor", *collectors})
        bank.wait_for_new_writes(postgres, pipeline)

    insert_and_await(crm, pipeline, "people", 4)
    insert_and_await(shop, other, "goods", 3)
    mirror.wait_until_caught_up(postgres, pipeline, SECONDS)
    expected = mirror.expected_hashes(postgres, bank.TABLES) | mirror.expected_hashes(crm, ["people"])
    assert dict(contents.hashes(pipeline.target.client)) == expected
    mirror.assert_target_equals_tables(shop, other.target, ["goods"])
    assert (pipeline.rejected(), archive.slots()) == ([], [])
    assert passes(pipeline) == first_passes != {}
    assert len(others_processes) >= 2 and others_processes <= python_processes(service)


def test_live_killed_and_resumed_then_back_with_flink_dead_and_no_journal(
    start_service, pipeline, postgres, tmp_path
):
    java_home = tmp_path / "java"
    java_home.symlink_to(Path(installation.java()).resolve().parents[1])
    service = start_service(pipeline.rdi_db, JAVA_HOME=java_home)
    original = deploy_bank(service, pipeline, postgres)
    collector = service.process.child("rdi.collector")

    with bank.load(postgres, RATE):
        argv = [RDI_MIGRATE, "classic-to-flink", "--dir", pipeline.folder, "--yes", "--live"]
        with Process(argv, tmp_path / "migrate.log", service.env) as run:
            run.wait_for_log("[switch]")
        assert journal(service)["outcome"] == "migrating"
        result = migrate(service, pipeline, "classic-to-flink")
        assert (result["outcome"], result["unverified"]) == ("migrated", [])
        assert running(service) == {"flink-processor", "collector-pg"}

        # Without Java the service cannot bring Flink back.
        java_home.unlink()
        for pid in process_tree.family(service.process.child("rdi.flink")):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        service.wait_for_status("default", "error", SECONDS)
        service.process.wait_until(pipeline.backlog, "a backlog")
        assert pipeline.rdi_db.client.delete("openrdi:migration:{default}:journal")

        assert migrate(service, pipeline, "rollback")["outcome"] == "rolled back"
        assert (config(pipeline), running(service)) == (original, {"processor", "collector-pg"})
        bank.wait_for_new_writes(postgres, pipeline)

    assert_target_equals_the_bank(postgres, pipeline)
    assert service.process.children("rdi.collector") == [collector]


def test_a_flink_that_fails_to_start_ends_on_classic_with_the_sources_running(service, pipeline, postgres):
    too_small = {"flink": {"taskmanager.memory.process.size": "64m"}}
    original = deploy_bank(service, pipeline, postgres, advanced=too_small)

    with bank.load(postgres, RATE):
        result = migrate(service, pipeline, "classic-to-flink", check=False)
        assert result["outcome"] == "failed"
        assert all(part in result["error"] for part in ("at switch", "Flink refuses", "is on classic"))
        assert (config(pipeline), running(service)) == (original, {"processor", "collector-pg"})
        assert journal(service)["outcome"] == "rolled back"
        bank.wait_for_new_writes(postgres, pipeline)

    assert_target_equals_the_bank(postgres, pipeline)


def test_neither_a_resume_nor_a_rollback_undoes_what_an_operator_did_meanwhile(
    service, pipeline, postgres, make_pipeline, tmp_path
):
    postgres.sql("CREATE TABLE item (id int PRIMARY KEY); INSERT INTO item VALUES (1)")
    sources = {"pg": postgres.source()}
    pipeline.configure(sources=sources, idle_sleep_time_ms=50)
    service.deploy(pipeline, seconds=SECONDS)
    mirror.wait_until_caught_up(postgres, pipeline, SECONDS)
    argv = [RDI_MIGRATE, "classic-to-flink", "--dir", pipeline.folder, "--yes"]
    with Process(argv, tmp_path / "migrate.log", service.env) as run:
        run.wait_for_log("[drain]")

    pipeline.configure(sources=sources, idle_sleep_time_ms=50, read_batch_size=70)
    service.deploy(pipeline, seconds=SECONDS)
    assert "resuming would undo" in migrate(service, pipeline, "classic-to-flink", check=False)["error"]
    assert migrate(service, pipeline, "rollback")["outcome"] == "unchanged"

    other = make_pipeline(pipeline.rdi_db, pipeline.target)
    other.configure(sources={"pg": postgres.source({"database": "another"})})
    assert "names other servers" in migrate(service, other, "rollback", check=False)["error"]

    pipeline.configure(sources=sources)
    edited = config(pipeline)
    service.deploy(pipeline, seconds=SECONDS)
    service.cli("stop", "--source", "pg")
    service.wait_for_status("default", "started", SECONDS)
    assert migrate(service, pipeline, "rollback")["outcome"] == "unchanged"
    assert (config(pipeline), running(service)) == (edited, {"processor"})
