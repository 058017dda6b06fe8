"""`wait` and `verify` take in DDL, which is not in the log."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.proof import catch_up

HELD = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


def name_standbys(service, postgres, names):
    postgres.sql(f"ALTER SYSTEM SET synchronous_standby_names = '{names}'")
    postgres.sql("SELECT pg_reload_conf()")
    service.process.wait_until(
        lambda: postgres.sql("SHOW synchronous_standby_names") == [(names,)], "a reload"
    )


def test_a_look_between_a_commit_and_its_showing_does_not_count(service, pipeline, postgres, target):
    def create():
        with postgres.connect() as connection:
            connection.execute("SET synchronous_commit = on")
            connection.execute("CREATE TABLE fresh (id int PRIMARY KEY); INSERT INTO fresh VALUES (1)")

    postgres.sql("CREATE TABLE t (id int PRIMARY KEY)")
    pipeline.configure(sources={"pg": postgres.source()})
    service.deploy(pipeline)
    catch_up(service)
    with ThreadPoolExecutor() as pool:
        try:
            name_standbys(service, postgres, "absent")
            created = pool.submit(create)
            service.process.wait_until(lambda: postgres.sql(HELD), "the commit")
            catch_up(service)
        finally:
            name_standbys(service, postgres, "")
    created.result()
    catch_up(service)
    assert target.client.exists("fresh:id:1")
