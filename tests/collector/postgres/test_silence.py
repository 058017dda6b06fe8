"""No call waits for ever on a server that has gone silent, and none gives up on one that is at work."""

import threading

import psycopg
import pytest
from psycopg import sql

from rdi.collector.postgres import collector, connection
from rdi.collector.postgres.publication.upkeep import ensure_publication
from rdi.collector.postgres.replication import slots
from rdi.collector.postgres.replication.wire import Copy
from rdi.collector.tables.browsing import sample
from rdi.errors import RdiError
from scripts.harness.proxy import Proxy
from scripts.harness.waiting import wait_until
from tests.collector.postgres.items import ITEMS, wait_for
from tests.collector.postgres.surveying import Surveyor, new_login

SILENT = "stopped answering"


@pytest.fixture
def proxy(postgres):
    postgres.sql(ITEMS)
    with Proxy(postgres.port) as proxy:
        yield proxy


@pytest.fixture
def behind_proxy(postgres, proxy):
    return Surveyor(postgres, connection={"port": proxy.port})


@pytest.fixture
def hurry(monkeypatch):
    """Call it once the connections are made, which a busy machine may be slow at."""
    return lambda seconds=0.3: monkeypatch.setattr(connection, "SILENCE_SECONDS", seconds)


def read_all(copy):
    rows = []
    while not copy.is_over:
        copy.wait(0.05)
        rows += map(bytes, copy.received())
    return rows


def test_a_query(behind_proxy, proxy, hurry):
    with behind_proxy.settings.connect() as catalog, proxy.delaying():
        hurry()
        with pytest.raises(psycopg.OperationalError, match=SILENT):
            ensure_publication(catalog, behind_proxy.settings, [])


@pytest.mark.postgres_versions
def test_a_copy_and_the_lock_that_it_leaves(behind_proxy, proxy, postgres, hurry):
    reader = behind_proxy.settings.connect()
    copy = Copy(reader, sql.SQL("COPY (SELECT generate_series(1, 1e9) FROM item) TO STDOUT"))
    with proxy.delaying():
        hurry()
        with pytest.raises(psycopg.OperationalError, match=SILENT):
            read_all(copy)
        hurry(10)
        with behind_proxy.settings.connect() as catalog:
            catalog.factory.end_leftovers(catalog)
        postgres.sql("SET lock_timeout = '10s'; DROP TABLE item")


def test_making_a_slot(behind_proxy, proxy, hurry):
    with behind_proxy.settings.connect(replication=True) as exporter, proxy.delaying():
        hurry()
        with pytest.raises(psycopg.OperationalError, match=SILENT):
            slots.create(exporter, "unmade")


@pytest.mark.strain
def test_browsing_surveying_and_forgetting(behind_proxy, proxy, hurry):
    source = behind_proxy.pipeline.config.sources["pg"]
    hurry(2)
    with pytest.raises(RdiError, match=SILENT), collector.browse("pg", source) as browser, proxy.stalled():
        sample(browser, "item", {})
    with proxy.stalled():
        (finding,) = collector.survey("default", behind_proxy.pipeline, "pg")[1]
        assert finding.is_outage and "timeout expired" in finding.message
        with pytest.raises(RdiError, match="timeout expired"):
            collector.forget("default", "pg", source, {})


@pytest.mark.postgres_versions
@pytest.mark.strain
def test_long_waits_outlast_the_silence_and_the_servers_timeouts(postgres, hurry):
    postgres.sql(f"{ITEMS}; ALTER DATABASE {postgres.name} SET lock_timeout = 100")
    settings = Surveyor(postgres).settings
    with postgres.connect(autocommit=False) as user, settings.connect(replication=True) as exporter:
        hurry(1)
        user.execute("DELETE FROM item")
        threading.Timer(3, user.commit).start()
        assert slots.create(exporter, "patient")


@pytest.mark.strain
@pytest.mark.parametrize("limit", [1, 2])
def test_a_slow_query_goes_on_even_if_no_second_connection_is_let_in(postgres, hurry, limit):
    login = new_login(postgres, f"CONNECTION LIMIT {limit}")
    with Surveyor(postgres, connection=login).settings.connect() as reader:
        hurry(1)
        assert read_all(Copy(reader, sql.SQL("COPY (SELECT 7 FROM pg_sleep(3)) TO STDOUT"))) == [b"7\n"]


@pytest.mark.postgres_versions
@pytest.mark.parametrize(("servers", "ours"), [("5s", "1min"), ("2h", "2h"), ("0", "0")])
def test_a_longer_wal_sender_timeout_is_kept(postgres, servers, ours):
    postgres.sql(f"ALTER DATABASE {postgres.name} SET wal_sender_timeout = '{servers}'")
    with Surveyor(postgres).settings.connect(replication=True) as sender:
        assert sender.execute("SHOW wal_sender_timeout").fetchall() == [(ours,)]


@pytest.mark.strain
def test_a_stream_goes_on_although_the_stuck_one_holds_the_slot(pipeline, postgres, proxy):
    postgres.sql(f"ALTER DATABASE {postgres.name} SET wal_sender_timeout = 0")
    pipeline.configure(sources={"pg": postgres.source({"port": proxy.port})}, retry_max_delay_ms=100)
    run = pipeline.start()
    wait_for(pipeline, "item:id:1", {"id": "1", "name": "one"})
    wait_until(lambda: postgres.sql("SELECT 1 FROM pg_stat_replication WHERE state = 'streaming'"))
    with proxy.delaying():
        postgres.sql("UPDATE item SET name = 'uno' WHERE id = 1")
        run.wait_for_log(SILENT, seconds=30)
        wait_for(pipeline, "item:id:1", {"id": "1", "name": "uno"})


def test_a_login_that_takes_another_role_still_sees_its_sessions(postgres):
    login, group = new_login(postgres), new_login(postgres)["user"]
    postgres.sql(f'GRANT "{group}" TO "{login["user"]}"; ALTER ROLE "{login["user"]}" SET role = "{group}"')
    settings = Surveyor(postgres, connection=login).settings
    reader = settings.connect()
    assert reader.execute("SELECT current_user").fetchall() == [(group,)]
    reader.pgconn.send_query(b"SELECT pg_sleep(600)")
    wait_until(lambda: reader.factory.is_working(reader.backend), "the query to be seen", 10)
    reader.close()
    with settings.connect() as catalog:
        catalog.factory.end_leftovers(catalog)
    wait_until(lambda: not postgres.sql("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))
