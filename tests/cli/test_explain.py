"""explain, on one service whose pipeline has a job of each kind. Each test has rows of its own."""

import itertools
import json
import os
import shlex
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace

import pytest

from rdi.authoring.server_checks import impatient_stages
from rdi.pipeline.load import load_pipeline
from rdi.service.explain.sources import Sources
from rdi.service.explain.steps import Tracer
from rdi.service.explain.stored import Stored
from rdi.service.explain.tracking import Tracking
from rdi.store.stages import Deployment
from rdi.transform.expressions.compiler import check_expression
from scripts.harness.events import change_event
from scripts.harness.pipelines import Pipeline, connection_to
from scripts.harness.service import Service
from tests.store.harness import KEYS

TABLES = """
CREATE TABLE item (id int PRIMARY KEY, v text);
INSERT INTO item SELECT n, 'v' || n FROM generate_series(1, 1200) n;
CREATE TABLE visit (day date, page text, hits int, PRIMARY KEY (day, page));
INSERT INTO visit VALUES ('2024-02-29', 'a:page:b *[x]', 1);
CREATE TABLE person (id int PRIMARY KEY, name text, age int, pin text);
INSERT INTO person VALUES (1, 'Ada', 36, 'x'), (2, 'Bo', 9, 'y'), (3, NULL, 40, 'z'), (4, 'Cy', 50, 'w');
CREATE TABLE login (id int PRIMARY KEY, mail text, n int);
INSERT INTO login VALUES (1, 'A@x', 1);
INSERT INTO login SELECT n, 'M' || n, n FROM generate_series(10, 1200) n;
CREATE TABLE score (id int PRIMARY KEY, game text, points int);
INSERT INTO score VALUES (1, 'go', 5), (2, 'go', 7), (3, 'go', 9);
INSERT INTO score SELECT n, 'big', n FROM generate_series(10, 1209) n;
CREATE TABLE cart (id int PRIMARY KEY, note text);
CREATE TABLE line (id int PRIMARY KEY, cart int, amount int);
INSERT INTO cart VALUES (1, 'n'); INSERT INTO line VALUES (1, 1, 10), (2, 1, 20), (3, 1, 30);
CREATE TABLE tag (code text PRIMARY KEY, n int); INSERT INTO tag VALUES ('A''1', 1), ('NULL', 2);
CREATE TABLE note (name text, body text); INSERT INTO note VALUES ('a', 'b');
CREATE TABLE guest (id int PRIMARY KEY); INSERT INTO guest VALUES (2);
CREATE TABLE audit (id int PRIMARY KEY); INSERT INTO audit VALUES (1);
"""
ROUTE = "/api/v2/pipelines/default/explain"
FULL = "person", "login", "score", "line", "note"


def jmes(expression):
    return {"expression": expression, "language": "jmespath"}


def job(table, *writes, transform=(), source="pg"):
    return {
        "name": table,
        "source": {"server_name": source, "table": table},
        "transform": [{"uses": uses, "with": settings} for uses, settings in transform],
        "output": [{"uses": "redis.write", "with": each} for each in writes],
    }


BY_ID = {"key": jmes("concat(['p:', id])")}
JOBS = [
    job(
        "person",
        BY_ID,
        BY_ID | {"connection": "second", "data_type": "string", "args": {"value": "age"}},
        transform=[
            ("add_field", {"field": "loud", **jmes("to_string(length(name))")}),
            ("remove_field", {"field": "pin"}),
            ("filter", {"expression": "age >= 18", "language": "sql"}),
        ],
    ),
    job("guest", BY_ID),
    job(
        "login",
        {"key": jmes("concat(['mail:', lower(mail)])")},
        transform=[("filter", {"expression": "n <> 1199", "language": "sql"})],
    ),
    job("note", {"key": jmes("concat(['note:', name])")}),
    job(
        "score",
        {
            "key": jmes("concat(['top:', game])"),
            "data_type": "sorted_set",
            "args": {"member": "id", "score": "points"},
        },
        {"key": jmes("'games'"), "data_type": "set", "args": {"member": "game"}},
    ),
    job("cart", {"data_type": "json"}),
    job(
        "line",
        {
            "data_type": "json",
            "on_update": "merge",
            "nest": {
                "parent": {"table": "cart"},
                "nesting_key": "id",
                "parent_key": "id",
                "child_key": "cart",
                "path": "$.lines",
            },
        },
    ),
    job("audit", {"key": jmes("'audit-log'"), "data_type": "stream"}),
    job("tally", {}, transform=[("filter", {"expression": "n > 0", "language": "sql"})], source="my"),
    job("pair", {}, {"key": jmes("concat(['pair-of:', name])")}, source="my"),
    job("badge", {"key": jmes("concat(['badge:', kind])")}, source="my"),
]


@pytest.fixture(scope="module")
def shop(tmp_path_factory, _postgres_server, _mariadb_server, _rdi_server, _json_server, _target_server):
    scratch, rdi_db = tmp_path_factory.mktemp("explain"), _rdi_server.reset()
    target, second, mariadb = _json_server.reset(), _target_server.reset(), _mariadb_server.reset()
    with ExitStack() as stack:
        postgres = _postgres_server.ensure_running().create_database()
        stack.callback(postgres.drop)
        postgres.sql(TABLES + "".join(f"ALTER TABLE {each} REPLICA IDENTITY FULL;" for each in FULL))
        mariadb.execute("""
            CREATE TABLE stock (day date, sku varchar(9), n int, PRIMARY KEY (day, sku));
            INSERT INTO stock VALUES ('2024-02-29', 'it''s', 1), ('2024-02-29', 'b', 2);
            CREATE TABLE tally (id int PRIMARY KEY, n int); INSERT INTO tally VALUES (1, 1), (2, 2);
            CREATE TABLE pair (id int PRIMARY KEY, name text); INSERT INTO pair VALUES (1, 'a');
            CREATE TABLE token (id uuid PRIMARY KEY); INSERT INTO token VALUES (REPEAT('a', 32));
            CREATE TABLE badge (id int PRIMARY KEY, kind text); INSERT INTO badge VALUES (1, 'gold')""")
        pipeline = stack.enter_context(Pipeline(scratch / "pipeline", rdi_db, target, "classic"))
        sources = {"pg": postgres.source(), "my": mariadb.source()}
        pipeline.configure(*JOBS, sources=sources, targets={"second": connection_to(second)})
        service = stack.enter_context(Service(scratch / "service", rdi_db)).start()
        service.deploy(pipeline)
        yield SimpleNamespace(
            service=service, pipeline=pipeline, postgres=postgres, mariadb=mariadb, target=target.client,
            second=second.client,
        )  # fmt: skip


@pytest.fixture
def service(shop):
    return shop.service


@pytest.fixture
def explain(cli):
    cli("wait")

    def run(*arguments, status=0):
        return cli("explain", *arguments, status=status).out

    return run


def answer(service, **question):
    return service.api.post(ROUTE, json=question).raise_for_status().json()


def unlogged(shop, statement):
    """Makes a change of which the pipeline hears nothing."""
    shop.mariadb.execute(f"SET sql_log_bin = 0; {statement}; SET sql_log_bin = 1")


def states(reply):
    return [write["state"] for row in reply["rows"] for write in row["writes"] if write["state"]]


def test_a_default_key_that_is_right_edited_or_missing(shop, explain):
    assert explain("item:id:1").startswith("RIGHT")
    shop.target.hset("item:id:1", "v", b"ed\xff\nited")
    before = {key: shop.target.execute_command("TYPE", key) for key in shop.target.scan_iter()}
    text = explain("item:id:1", status=1)
    assert 'v: expected "v1", stored "ed\\xff\\nited"' in text
    assert "Remedy: run `redis-di verify default --table pg.public.item --repair`" in text
    assert explain("--table", "item", "--where", "id=1", status=1) == text
    assert before == {key: shop.target.execute_command("TYPE", key) for key in shop.target.scan_iter()}

    shop.target.delete("item:id:2")
    reply = json.loads(explain("item:id:2", "-o", "json", status=1))
    (write,) = reply["rows"][0]["writes"]
    assert (reply["verdict"], write["state"], write["stored"]) == ("differs", "missing", None)
    assert write["expected"] == {"id": "2", "v": "v2"}


def test_a_long_value_is_cut_where_it_differs(shop, cli, explain):
    shop.postgres.sql("UPDATE item SET v = repeat('a', 50000) || 'right' WHERE id = 3")
    cli("wait")
    shop.target.hset("item:id:3", "v", "a" * 50_000 + "wrong")
    text = explain("item:id:3", status=1)
    assert 'aaright", stored "...aa' in text and 'aawrong"' in text and len(text) < 1500


def test_values_in_a_key_are_read_back_as_debezium_spells_them(explain):
    for key, table, where in [
        ("visit:day:19782:page:a:page:b *[x]", "visit", ["--where", "day=2024-02-29"]),
        ("stock:day:19782:sku:it's", "stock", ["--where", "day=2024-02-29", "--where", "sku=it's"]),
    ]:
        assert f"hash {key} in target: RIGHT" in explain(key)
        assert explain("--table", table, *where) == explain(key)
    for key in ("item:id:1' OR '1'='1", "stock:day:x:sku:b", "item:id:01"):
        assert explain(key).startswith("RIGHT: the key is absent")


def test_a_value_may_be_quoted_as_in_sql(shop, explain):
    shop.target.hset("tag:code:A'1", "n", "9")
    for where in ("code=A'1", "code='A''1'", "code = 'A''1'", 'code="A\'1"'):
        assert explain("--table", "tag", "--where", where, status=1).startswith("DIFFERS")
    assert "hash tag:code:NULL in target: RIGHT" in explain("--table", "tag", "--where", "code='NULL'")
    assert explain("--table", "tag", "--where", "code=A2").startswith(
        'RIGHT: pg.public.tag has no such row (code = "A2")'
    )
    # Another table's row gives the key that this one would have.
    assert explain("--table", "guest", "--where", "id=1").startswith("RIGHT: pg.public.guest has no such row")


def test_of_a_table_without_a_key_only_the_existence_is_judged(shop, explain):
    shop.target.hset("note:a", "body", "edited")
    for subject in (["note:a"], ["--table", "note", "--where", "name=a"]):
        verdict = explain(*subject).splitlines()[0]
        assert verdict.startswith("LEFT OUT") and "its value was left out, as the table has no key" in verdict
    shop.target.delete("note:a")
    assert "the key is missing" in explain("note:a", status=1)


def test_the_steps_tell_what_became_of_a_row(shop, explain):
    (row,) = answer(shop.service, key="p:1")["rows"]
    assert [(each["name"], each["sets"], each["removes"]) for each in row["steps"]] == [
        ("transform[0] add_field loud", {"loud": "3"}, []),
        ("transform[1] remove_field", {}, ["pin"]),
        ("transform[2] filter", {}, []),
    ]
    assert [(each["target"], each["state"]) for each in row["writes"]] == [
        ("target", "right"),
        ("second", "right"),
    ]
    shop.second.set("p:4", "51")
    assert states(answer(shop.service, key="p:4")) == ["right", "different"]

    filtered = explain("--table", "person", "--where", "name=Bo")
    assert "the row has no key" in filtered and "FILTERS the row out: age >= 18" in filtered
    assert "Row id=2 of pg.public.guest" in filtered  # whose key it is
    rejected = explain("p:3", status=1)
    assert "add_field loud: REJECTS the row" in rejected and "in DLQ:    copy of" in rejected
    assert "`redis-di replay-dlq pg.public.person -p default`" in rejected
    assert "Table pg.public.person is out of date" in rejected


def test_a_write_that_the_target_refused(shop, explain):
    shop.target.set("item:id:5000", "in the way")
    shop.postgres.sql("INSERT INTO item VALUES (5000, 'new')")
    text = explain("item:id:5000", status=1)
    assert "the key's type is string" in text and "WRONGTYPE" in text and "replay-dlq" in text


def test_a_key_with_no_row(shop, explain):
    unlogged(shop, "DELETE FROM stock WHERE sku = 'b'; DELETE FROM tally WHERE id = 1")
    for subject in (["stock:day:19782:sku:b"], ["--table", "tally", "--where", "id=1"]):
        text = explain(*subject, status=1)
        assert "EXTRA" in text and "--repair" in text
    gone = explain("--table", "stock", "--where", "day=2024-02-29", "--where", "sku=b", status=1)
    assert "these values do not tell what key it had" in gone and "Remedy: ask about the key" in gone
    unlogged(shop, "UPDATE tally SET n = 0 WHERE id = 2")
    text = explain("--table", "tally", "--where", "id=2", status=1)
    assert "FILTERS the row out" in text and "hash tally:id:2 in target: EXTRA" in text

    shop.target.hset("item:id:9999", "private", "of an application")
    text = explain("item:id:9999")
    assert "in no pipeline's record" in text and "private" not in text
    assert "no job of this pipeline can give such a key" in explain("session:1")
    shop.target.set(b"\xff*", "1")
    assert "it is a string in target" in explain("\udcff*")
    shop.target.delete(b"\xff*")
    assert "no such row" in explain("--table", "person", "--where", "id=77")


def test_a_deleted_rows_keys_are_found_or_doubted(shop, explain):
    unlogged(shop, "DELETE FROM pair; DELETE FROM token")
    assert "hash pair:id:1 in target: EXTRA" in explain("--table", "pair", "--where", "id=01", status=1)
    assert "EXTRA" in explain("--table", "token", "--where", f"id={'A' * 32}", status=1)
    shop.target.delete("pair:id:1")
    text = explain("--table", "pair", "--where", "id=1", status=1)
    assert text.startswith("UNKNOWN") and "what key it had among pair-of:*" in text


async def test_no_search_begins_after_the_deadline(shop):
    pipeline = load_pipeline(shop.pipeline.folder, {}, check_expression)
    deployment = Deployment("default", KEYS, pipeline.config.targets["target"].connection, pipeline)
    with impatient_stages(deployment) as stages, closing(Sources("default", pipeline)) as sources:
        tracking = Tracking(sources, Tracer(stages), {"target": Stored(stages, "target")}, 0)
        await tracking.of_key(b"item:id:30")
    assert (tracking.traces, [each.is_sure for each in tracking.unclaimed]) == ({}, [False])
    assert list(tracking.doubts) == ["the time ran out before all searches of pg.public.item were made"]


def test_a_shared_key(shop, cli, explain):
    shop.postgres.sql("INSERT INTO login VALUES (2, 'a@X', 2)")
    cli("wait")
    assert states(answer(shop.service, key="mail:a@x")) == ["right", "shared"]
    shop.target.hset("mail:a@x", "n", "1")
    assert "n: expected" in explain("--table", "login", "--where", "id=1", status=1)
    shop.target.delete("mail:a@x")
    assert "the key is missing" in explain("--table", "login", "--where", "id=1", status=1)

    # Only the list of owners leads to a row that a search of the table does not reach.
    assert explain("mail:m1200").startswith("RIGHT")
    assert "not all rows could be searched" in explain("mail:nobody", status=1)

    shop.mariadb.execute("INSERT INTO badge VALUES (2, 'gold')")
    cli("wait")
    unlogged(shop, "DELETE FROM badge WHERE id = 2")
    text = explain("badge:gold", status=1)
    assert "has the value of a row that no longer gives it" in text and "of row:    id=2" in text


def test_a_value_that_differs_with_no_list_of_owners_is_not_called_right(shop, explain):
    (owners,) = shop.target.keys("__rdi:owners:*mail:m77")
    shop.target.delete(owners)
    row = "--table", "login", "--where", "id=77"
    assert explain(*row).startswith("RIGHT")
    shop.target.hset("mail:m77", "n", "edited")
    assert explain(*row).startswith("LEFT OUT")


def test_the_advice_on_unknown_does_not_lead_back(shop, explain):
    row = "--table", "login", "--where", "id=1199"
    assert "Remedy: ask about the row" in explain("mail:m1199", status=1)
    assert explain(*row).startswith("RIGHT: the row has no key")
    shop.target.hset("mail:m1199", "n", "1")
    for subject in (["mail:m1199"], row, ["--table", "login", "--where", "id=9999"]):
        text = explain(*subject, status=1)
        assert text.startswith("UNKNOWN") and "Remedy: run `redis-di verify default`" in text


def test_members_and_children(shop, explain):
    shop.target.zadd("top:go", {"1": 99, "of an application": 1})
    shop.target.zrem("top:go", "2")
    reply = answer(shop.service, key="top:go")
    assert states(reply) == ["different", "missing", "right"]
    assert [(each["member"], each["state"]) for each in reply["strays"]] == [
        ("of an application", "unrecorded")
    ]
    text = explain("top:big", status=1)
    assert text.startswith("UNKNOWN: nothing wrong was found") and "members in the key: 1,200" in text
    assert "`redis-di verify default`" in text
    assert 'member "go" of set games in target: RIGHT' in explain("games", status=1)
    assert answer(shop.service, table="score", where={"game": "big"})["verdict"] == "unknown"

    assert states(answer(shop.service, key="cart:id:1")) == ["right"] * 4
    shop.target.execute_command("JSON.SET", "cart:id:1", '$.lines["9"]', '{"id": 9}')
    assert "but one child is stored, though no row gives it" in explain("cart:id:1").splitlines()[0]
    shop.target.execute_command("JSON.SET", "cart:id:1", '$.lines["2"].amount', "5")
    text = explain("cart:id:1", status=1)
    assert "amount: expected 20, stored 5" in text and "--table pg.public.line --repair" in text
    assert explain("audit-log").startswith("LEFT OUT")


@contextmanager
def repeating(change):
    done = threading.Event()

    def repeat():
        for number in itertools.takewhile(lambda _: not done.is_set(), itertools.count(1)):
            change(number)

    change(0)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(repeat)
        try:
            yield
        finally:
            done.set()
    running.result()


def updating(shop, row):
    return repeating(lambda number: shop.postgres.sql(f"UPDATE item SET v = '{number}' WHERE id = {row}"))


def test_a_row_that_keeps_changing_raises_no_alarm(shop, explain):
    with updating(shop, 10):
        replies = [answer(shop.service, key="item:id:10") for _ in range(8)]
    # On a busy machine the pipeline may really be behind.
    assert {each["verdict"] for each in replies if not each["waiting"]} in (
        {"right"}, {"changing"}, {"right", "changing"},
    )  # fmt: skip


def test_a_field_that_another_program_keeps_changing_differs(shop, explain):
    with repeating(lambda number: shop.target.hset("item:id:11", "v", number)):
        assert explain("item:id:11", status=1).startswith("DIFFERS")


def test_wrong_questions(shop, cli):
    for arguments, words in [
        ([], "name either a key or a row"),
        (["k", "--table", "item", "--where", "id=1"], "name either a key or a row"),
        (["--table", "itme", "--where", "id=1"], "did you mean pg.public.item?"),
        (["--table", "item", "--where", "nope=1"], 'column "nope" does not exist'),
        (["--table", "tally", "--where", "id=2abc"], "2abc"),
        (["--table", "tally", "--where", "id=abc"], '"abc" is no value of id, whose type is int'),
        (["--table", "pair", "--where", "ID=1.5"], "give a whole number"),
        (["--table", "visit", "--where", "day=soon"], "soon"),
        (["--table", "visit", "--where", "day=NULL"], "cannot find a row by NULL in day"),
    ]:
        assert words in cli("explain", *arguments, status=2).err
    assert shop.service.api.post(ROUTE, json={"table": "item"}).status_code == 422
    assert not shop.service.api.post(ROUTE, json={"key_base64": "@@="}).is_success
    assert answer(shop.service, key="item:id:\0")["verdict"] == "right"


def test_another_pipelines_key_and_a_source_that_cannot_be_read(shop, cli, explain, make_pipeline):
    other = make_pipeline(shop.pipeline.rdi_db, shop.pipeline.target)
    other.configure()
    shop.service.put(other, "other").raise_for_status()
    shop.service.wait_for_status("other", "started")
    stream = f"data:{{{shop.pipeline.rdi_db.client.hget('openrdi:hash-tags', 'other')}}}:pg.public.item"
    shop.pipeline.rdi_db.client.xadd(stream, change_event("item", "c", {"id": 7777}, after={"id": 7777}))
    shop.service.process.wait_until(lambda: shop.target.exists("item:id:7777"), "the other pipeline's key")
    assert "the pipeline other wrote it" in explain("item:id:7777")
    assert "the source pg is external" in cli("explain", "item:id:7777", "-p", "other", status=2).err
    cli("delete", "other", "--force")


def test_the_remedy_mends_the_key(shop, cli, explain):
    shop.mariadb.execute(
        "INSERT INTO badge VALUES (3, 'tin'); INSERT INTO badge VALUES (4, 'tin'), (5, 'lead')"
    )
    cli("wait")
    unlogged(shop, "DELETE FROM badge WHERE id > 3")
    assert "EXTRA" in explain("badge:lead", status=1)
    cli(*shlex.split(explain("badge:tin", status=1).split("`")[1])[1:])
    assert explain("badge:tin").startswith("RIGHT") and explain("badge:lead").startswith("RIGHT")


def test_a_pipeline_that_is_behind(shop, explain):
    processor = shop.service.process.child("classic")
    os.kill(processor, signal.SIGSTOP)
    try:
        with updating(shop, 22):
            text = explain("item:id:22", status=1)
    finally:
        os.kill(processor, signal.SIGCONT)
    assert text.startswith("BEHIND") and "Remedy: run `redis-di wait default`" in text


def test_a_stopped_pipeline(shop, cli, explain):
    cli("stop")
    shop.postgres.sql("UPDATE item SET v = 'waits' WHERE id = 20")
    text = explain("item:id:20", status=1)
    assert (
        "Changes are waiting: the pipeline default is stopped\nRemedy: run `redis-di start default`" in text
    )
    assert explain("item:id:21").startswith("RIGHT")
    cli("start")
    assert explain("item:id:20").startswith("RIGHT")
