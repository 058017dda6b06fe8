"""wait, on a real service."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.proof import catch_up

WAIT = "/api/v2/pipelines/default/wait"


def test_each_kind_of_commit_is_in_the_target_when_it_returns(cli, service, pipeline, postgres, target):
    postgres.sql(
        """CREATE TABLE t (id int PRIMARY KEY, n int);
           INSERT INTO t SELECT n, 0 FROM generate_series(1, 9000) n;
           CREATE TABLE stock (id int PRIMARY KEY, n int, twice int GENERATED ALWAYS AS (2 * n) STORED);
           INSERT INTO stock VALUES (1, 1)"""
    )
    client = target.client
    pipeline.configure(sources={"pg": postgres.source()})
    service.put(pipeline)
    catch_up(service)
    assert len(client.keys("t:*")) == 9000

    def read_own_writes(row):
        with postgres.connect() as connection:
            connection.execute(f"SET synchronous_commit = {'on' if row > 1 else 'off'}")
            for value in range(1, 4):
                connection.execute(f"UPDATE t SET n = {value} WHERE id = {row}")
                catch_up(service)
                assert client.hget(f"t:id:{row}", "n") == str(value)

    with ThreadPoolExecutor(6) as callers:
        list(callers.map(read_own_writes, range(1, 7)))

    for statement, key, field, value in [
        ("UPDATE stock SET n = 4", "stock:id:1", "twice", "8"),  # which is fetched
        ("ALTER TABLE stock ADD c int DEFAULT 5", "stock:id:1", "c", "5"),  # which is not in the log
        ("CREATE TABLE new (id int PRIMARY KEY); INSERT INTO new VALUES (1)", "new:id:1", "id", "1"),
    ]:
        postgres.sql(statement)
        catch_up(service)
        assert client.hget(key, field) == value
    postgres.sql("TRUNCATE t")
    cli("wait")
    assert client.keys("t:*") == []
    service.api.post("/api/v2/pipelines/default/flush-target/target").raise_for_status()
    catch_up(service)
    assert set(pipeline.dump()) == {"stock:id:1", "new:id:1"}


def test_it_says_what_it_waits_for(cli, service, pipeline, mariadb, target):
    mariadb.query("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (id int PRIMARY KEY)")
    pipeline.configure(sources={"my": mariadb.source()})
    service.deploy(pipeline)
    mariadb.query("INSERT INTO u VALUES (1)")
    cli("wait")
    assert pipeline.dump() == {"u:id:1": {"id": "1"}}

    target.client.execute_command("CLIENT", "PAUSE", 20_000, "WRITE")
    mariadb.query("INSERT INTO t VALUES (1)")
    assert f"or its target, at my.{mariadb.database}.t" in cli("wait", "--timeout", "500ms", status=1).err
    assert service.api.post(WAIT, json={"timeout_seconds": 0.1}).status_code == 504
    cli("wait", "--table", "u")
    target.client.execute_command("CLIENT", "UNPAUSE")

    mariadb.query("ALTER TABLE t DROP PRIMARY KEY")
    assert "t is not being followed" in cli("wait", status=1).err
    cli("stop", "--source", "my", "--wait=false")
    assert "my is not active" in cli("wait", status=1).err
