"""Row images and envelopes, on a real server."""

import json
from functools import partial

import pymysql
import pytest

from rdi.collector.mysql.binlog.table_map import IncompleteRow
from rdi.collector.mysql.events import LoggedAt, Selected, truncation
from rdi.collector.mysql.types.charsets import Charsets
from rdi.errors import RdiError
from rdi.transform.events.decoder import decode
from rdi.transform.events.position import locate
from tests.collector.mysql.collecting import configure
from tests.collector.mysql.encoding import Feed, afters, both_ways, events_of
from tests.collector.postgres.encoding import summary


@pytest.fixture
def people(either_mysql):
    either_mysql.execute(
        "CREATE TABLE t (id int PRIMARY KEY, name varchar(9) DEFAULT 'new', photo blob);"
        "INSERT INTO t VALUES (1, 'a', NULL), (2, 'b', NULL)"
    )
    return either_mysql


def person(number, name):
    return {"id": number, "name": name, "photo": None}


def test_a_key_change_is_a_delete_and_a_create(people):
    feed = Feed(people)
    people.execute("UPDATE t SET name = 'c', id = IF(id = 2, 3, id); DELETE FROM t WHERE id = 1")
    events = feed.changes()
    assert [*map(summary, events)] == [
        ("u", {"id": 1}, person(1, "a"), person(1, "c")),
        ("d", {"id": 2}, person(2, "b"), None),
        ("c", {"id": 3}, None, person(3, "c")),
        ("d", {"id": 1}, person(1, "c"), None),
    ]
    records = [decode(0, *event) for event in events]
    assert [record.key_change for record in records] == [False, True, False, False]
    assert all(record.origin.full_identity for record in records)
    first, second, third, fourth = (locate(value).position for _, value in events)
    assert first < second == third < fourth


def test_a_value_that_cannot_be_decoded_faults_only_its_row(people, monkeypatch):
    monkeypatch.setattr(Charsets, "decoder", lambda *_: partial(bytes.decode, encoding="ascii"))
    feed = Feed(people)

    def outcomes(runs):
        rows = ((each, at, row) for each in runs for at, row in enumerate(each.new or each.old))
        return [(each.op, *row[:2], at in each.faults) for each, at, row in rows]

    people.execute("INSERT INTO t (id, name) VALUES (3, 'é'), (4, 'd')")
    assert outcomes(feed.logged_runs()) == [("c", 3, None, True), ("c", 4, "d", False)]
    assert outcomes(feed.read_runs())[1:] == [
        ("r", 2, "b", False),
        ("r", 3, None, True),
        ("r", 4, "d", False),
    ]
    people.execute("""UPDATE t SET name = IF(id = 2, 'é', 'c'), id = IF(id = 2, 0, id) WHERE id < 4;
                      DELETE FROM t WHERE id = 0""")
    assert outcomes(feed.logged_runs()) == [
        ("u", 1, "c", False), ("d", 2, "b", False), ("c", 0, None, True), ("u", 3, "c", False),
        ("d", 0, None, False),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("image", "statement"),
    [
        ("MINIMAL", "INSERT INTO t (id) VALUES (3)"),
        ("MINIMAL", "UPDATE t SET name = 'c'"),
        ("MINIMAL", "DELETE FROM t"),
        ("NOBLOB", "UPDATE t SET name = 'c'"),
    ],
)
def test_an_image_that_lacks_a_captured_column_is_refused(people, image, statement):
    feed = Feed(people)
    people.execute(f"SET binlog_row_image = {image}; {statement}")
    with pytest.raises(IncompleteRow, match=r"without its column .* binlog_row_image=FULL"):
        feed.changes()


def test_an_image_may_lack_columns_that_are_not_captured(people):
    feed = Feed(people, listed_columns=frozenset({"name"}))
    people.execute("SET binlog_row_image = NOBLOB; UPDATE t SET name = 'c' WHERE id = 1")
    assert [*map(summary, feed.changes())] == [("u", {"id": 1}, {"name": "a"}, {"name": "c"})]
    assert summary(feed.snapshot()[0]) == ("r", {"id": 1}, None, {"name": "c"})


@pytest.mark.sources
def test_a_partial_json_update_reaches_the_target_whole(mysql8, pipeline):
    mysql8.execute("CREATE TABLE item (id int PRIMARY KEY, doc json)")
    mysql8.execute("INSERT INTO item VALUES (1, JSON_OBJECT('a', 1, 'b', repeat('x', 99)))")
    run = configure(pipeline, mysql8).start()

    def has(number):
        return pipeline.target.client.hget("item:id:1", "doc") == json.dumps({"a": number, "b": "x" * 99})

    run.wait_until(lambda: has(1), "the snapshot", 90)
    mysql8.execute(
        "SET binlog_row_value_options = PARTIAL_JSON; UPDATE item SET doc = JSON_SET(doc, '$.a', 2)"
    )
    run.wait_until(lambda: has(2), "the update", 90)
    assert "binlog_row_value_options" in run.log


def test_a_row_has_the_columns_of_its_own_time(people):
    feed = Feed(people, removed=("photo",))
    people.execute(
        "INSERT INTO t VALUES (3, '7', NULL); DELETE FROM t WHERE id < 3;"
        "ALTER TABLE t DROP photo, MODIFY name int, ADD n int FIRST; INSERT INTO t VALUES (5, 4, 8)"
    )
    first, *_, last = feed.changes()
    assert afters([first, last]) == [person(3, "7"), {"n": 5, "id": 4, "name": 8}]
    assert decode(0, *last).removed == decode(0, *feed.snapshot()[0]).removed == ["photo"]


@pytest.mark.parametrize("is_nameless", [False, True])
def test_generated_and_invisible_columns_count_but_the_servers_own_do_not(either_mysql, is_nameless):
    index = "UNIQUE (text)" if either_mysql.flavor == "mariadb" else "INDEX ((id + 5))"
    either_mysql.execute(
        "CREATE TABLE t (id int PRIMARY KEY, text text, twice int AS (id * 2) VIRTUAL,"
        f" next int AS (id + 1) STORED, quiet int INVISIBLE DEFAULT 9, {index})"
    )
    feed = Feed(either_mysql, is_nameless=is_nameless)
    either_mysql.execute("INSERT INTO t (id, text) VALUES (4, 'a'); UPDATE t SET text = 'b'; DELETE FROM t")
    either_mysql.execute("INSERT INTO t (id, text) VALUES (4, 'a')")
    row = {"id": 4, "text": "a", "twice": 8, "next": 5, "quiet": 9}
    changed = row | {"text": "b"}
    found = [summary(event)[2:] for event in feed.changes() + feed.snapshot()]
    assert found == [(None, row), (row, changed), (changed, None), (None, row), (None, row)]


def test_many_columns_and_odd_names(mariadb):
    names = ['a"b', "100%s", "x`y", "é\\", *(f"c{number}" for number in range(300))]
    values = [None if number % 7 == 6 else number for number in range(len(names))]
    columns = ", ".join(f"`{name.replace('`', '``')}` int" for name in names)
    assert both_ways(mariadb, columns, [json.dumps(values)[1:-1]]) == [dict(zip(names, values, strict=True))]


def test_unusual_server_settings(start_mariadb):
    server = start_mariadb(default_time_zone="+05:30")
    assert both_ways(server, "at timestamp", ["'2024-01-02 03:04:05'"]) == [{"at": "2024-01-02T03:04:05Z"}]
    server.execute("SET GLOBAL mysql56_temporal_format = OFF")
    with pytest.raises(RdiError, match=r"'at' .* ALTER TABLE"):
        both_ways(server, "at datetime(3)", ["now()"])


@pytest.mark.parametrize("change", ["RENAME COLUMN id TO other", "MODIFY id char(36)"])
def test_a_column_whose_type_is_no_longer_known_is_refused(mariadb, change):
    mariadb.execute("CREATE TABLE t (id uuid PRIMARY KEY)")
    feed = Feed(mariadb)
    mariadb.execute(f"INSERT INTO t VALUES (uuid()); ALTER TABLE t {change}")
    with pytest.raises(IncompleteRow, match=r"'id' of \w+\.t has changed"):
        feed.changes()


def test_snapshot_sql_gives_the_tables_own_values(either_mysql):
    columns = "a float, b bit(9), c bit(1), d enum('é') CHARSET latin1, e datetime(6), f decimal(5,2), g year"
    rows = both_ways(either_mysql, columns, ["1.2345678, 258, 1, 'é', '2024-01-02', 1.5, 2024"])
    feed = Feed(either_mysql, snapshot_sql="SELECT DISTINCT * FROM t WHERE d LIKE '%' LIMIT 5 -- all")
    assert afters(feed.snapshot()) == [{"id": 0} | rows[0]]


def test_a_snapshot_comes_in_batches_and_can_be_left(mariadb):
    mariadb.execute("CREATE TABLE t (id int PRIMARY KEY) SELECT seq AS id FROM seq_1_to_20000")
    feed = Feed(mariadb)
    assert [row["id"] for row in afters(feed.snapshot())] == list(range(1, 20001))
    connection = feed.settings.connect()
    batches = Selected(connection, feed.settings, feed.table()).query.chunks()
    assert len(next(batches)) < 4000
    batches.close()
    assert not connection.open


def test_a_query_that_fails_among_its_rows_is_not_taken_for_finished(mariadb):
    mariadb.execute("CREATE TABLE t (id bigint PRIMARY KEY) SELECT seq AS id FROM seq_1_to_5000")
    feed = Feed(mariadb, snapshot_sql=f"SELECT id, id + {2**63 - 4000} AS sum FROM t")
    with pytest.raises(pymysql.OperationalError, match="out of range"):
        feed.snapshot()


def test_a_truncation_names_its_table(people):
    feed = Feed(people)
    [event] = events_of([truncation(feed.settings, feed.table(), LoggedAt("log.1", 4, "0-1-2", 1, 0))])
    record = decode(0, *event)
    assert (record.op, record.key, record.origin.db, record.origin.table) == ("t", None, people.database, "t")
