import json

import pytest

from rdi.collector.mysql.browser import browse
from rdi.collector.tables.browsing import ColumnInfo, Search, Unsearchable, sample
from rdi.errors import RdiError
from rdi.pipeline.sources import Source
from scripts.harness.servers import free_port
from tests.collector.mysql.surveying import new_login

SHOP = """
CREATE TABLE items (id int PRIMARY KEY, code varchar(8) NOT NULL UNIQUE, price decimal(6, 2));
INSERT INTO items VALUES (1, 'a', 1.5), (2, 'it''s', 2);
CREATE TABLE log (line text) ENGINE = MyISAM;
CREATE VIEW cheap AS SELECT id FROM items
"""


def browser_of(server, **source):
    return browse("my", Source.model_validate(server.source(**source)))


def test_it_shows_every_table_whatever_is_selected(either_mysql):
    either_mysql.execute(SHOP)
    with browser_of(either_mysql, tables={"items": {"columns": ["id"]}}) as browser:
        assert browser.server_troubles() == []
        assert browser.schemas() == [either_mysql.database]
        assert browser.tables([]) == browser.tables(["absent"]) == []
        items, log = browser.tables(browser.schemas())
    assert (items.schema, items.name, items.key) == (either_mysql.database, "items", ("id",))
    assert items.columns == [
        ColumnInfo("id", "int", 10, primary_key=True, unique=True, nullable=False),
        ColumnInfo("code", "varchar", 8, primary_key=False, unique=True, nullable=False),
        ColumnInfo("price", "decimal", 6, primary_key=False, unique=False, nullable=True),
    ]
    assert (items.cdc_ready, log.cdc_ready, log.key) == (True, False, ())


def test_a_sample_is_a_snapshots_event(either_mysql):
    either_mysql.execute(SHOP)
    with browser_of(either_mysql, tables={"items": {"columns": ["id", "price"]}}) as browser:
        name, key, value = sample(browser, "ITEMS", {"id": "2"})
    assert (name, json.loads(key)) == (f"{either_mysql.database}.items", {"id": 2})
    assert json.loads(value)["after"] == {"id": 2, "price": "2.00"}


@pytest.mark.parametrize(
    ("table", "where", "words"),
    [
        ("items", {"code": "' OR ''='"}, "no such row"),
        ("items", {"no`such": "1"}, "no`such"),
        ("log", {}, "no rows"),
        ("itemz", {}, "captures no table"),
    ],
)
def test_a_sample_that_cannot_be_had(mariadb, table, where, words):
    mariadb.execute(SHOP)
    with browser_of(mariadb) as browser:
        with pytest.raises(RdiError, match=words):
            sample(browser, table, where)
        assert json.loads(sample(browser, "items", {"code": "it's"})[1]) == {"id": 2}


def test_troubles_come_with_their_remedy(mariadb):
    with browser_of(mariadb, connection=new_login(mariadb, "SELECT ON *.*")) as browser:
        [trouble] = browser.server_troubles()
        assert trouble.remedy.startswith("GRANT REPLICATION SLAVE")


def test_a_failure_to_connect_says_what_to_check(mariadb):
    mistakes = {"password": "hush-hush", "port": free_port(), "database": "absent"}
    for name, value in mistakes.items():
        with pytest.raises(RdiError) as failure, browser_of(mariadb, connection={name: value}):
            pass
        assert name in failure.value.remedy
        assert "hush" not in str(failure.value)


def test_a_sample_is_not_found_by_coercion(either_mysql):
    either_mysql.execute(SHOP)
    with browser_of(either_mysql) as browser:
        for column, value in {"id": "1abc", "price": "2x"}.items():
            with pytest.raises(RdiError, match=f"incorrect .* '{value}'"):
                sample(browser, "items", {column: value})
        assert json.loads(sample(browser, "items", {"price": "1.5"})[1]) == {"id": 1}


def test_rows_are_found_by_values_as_a_key_spells_them(mariadb):
    mariadb.execute("""
        CREATE TABLE days (day date, tag varbinary(4), ratio float, PRIMARY KEY (day, tag));
        INSERT INTO days
        VALUES ('1970-01-03', X'ff', 1), ('1970-01-03', X'00', 2), ('1970-01-04', X'ff', 3)""")
    with browser_of(mariadb) as browser:

        def found(limit=5, **where):
            search = Search(f"{mariadb.database}.days", where, limit, is_spelled_as_key=True)
            rows, is_all = browser.rows(search)
            return [json.loads(row.value)["after"]["ratio"] for row in rows], is_all

        assert found(day="2", tag="/w==") == ([1], True)
        assert found(day="2") == ([2, 1], True)
        assert found(limit=2) == ([2, 1], False)
        assert found(day="' OR ''='") == ([], True)
        with pytest.raises(Unsearchable, match="ratio"):
            found(ratio="1.0")
