"""A shop with every kind of output, on a real service, for the tests of `verify` and `wait`."""

import time

from scripts.harness.pipelines import connection_to
from tests.transform.harness import job, keep, write

TABLES = """
CREATE TABLE item (id int PRIMARY KEY, name text, n int, country text, is_listed bool DEFAULT true);
CREATE TABLE stock (id int PRIMARY KEY, n int, twice int GENERATED ALWAYS AS (2 * n) STORED);
CREATE TABLE price (id int PRIMARY KEY, n int);
CREATE TABLE orders (id int PRIMARY KEY, note text, extra jsonb);
CREATE TABLE line (id int PRIMARY KEY, order_id int, n int);
CREATE INDEX ON line (order_id);
ALTER TABLE item REPLICA IDENTITY FULL; ALTER TABLE line REPLICA IDENTITY FULL;
INSERT INTO item SELECT n, nullif('name ' || n, 'name 3'), n, 'c' || n % 5 FROM generate_series(1, {items}) n;
INSERT INTO stock SELECT n, n FROM generate_series(1, {items}) n;
INSERT INTO price SELECT n, n FROM generate_series(1, {items}) n;
INSERT INTO orders SELECT n, 'note', '{{"a": [1.5, null], "b": true}}' FROM generate_series(1, {orders}) n;
INSERT INTO line SELECT n, 1 + n % {orders}, n FROM generate_series(1, 2 * {orders}) n;
ANALYZE
"""
NEST = {"parent": {"table": "orders"}, "nesting_key": "id", "parent_key": "id", "child_key": "order_id"}


def jobs():
    """`price` and `stock` have none. Each change of `stock` is fetched, for its generated column."""
    item = job(
        keep("is_listed"),
        write("hash"),
        write("string", "concat(['name:', id])", args={"value": "n"}),
        write("hash", "concat(['latest:', country])"),
        write("set", "'countries'", args={"member": "country"}),
        write("set", "concat(['in:', country])", args={"member": "id"}),
        write("sorted_set", "'ranks'", args={"member": "id", "score": "n"}),
        write("sorted_set", "'country-ranks'", args={"member": "country", "score": "n"}),
        table="item",
    )
    orders = job(
        write("json", connection="documents"),
        write("json", "concat(['copy:', id])", connection="documents", on_update="replace"),
        table="orders",
    )
    lines = write("json", connection="documents", on_update="merge", nest=NEST | {"path": "$.lines"})
    return item, orders, job(lines, table="line")


def open_shop(service, pipeline, postgres, json_target, items=20, orders=5):
    postgres.sql(TABLES.format(items=items, orders=orders))
    targets = {"documents": connection_to(json_target)}
    pipeline.configure(*jobs(), sources={"pg": postgres.source()}, targets=targets)
    service.deploy(pipeline, seconds=120)
    catch_up(service)


def catch_up(service, **body):
    reply = service.api.post("/api/v2/pipelines/default/wait", json={"timeout_seconds": 55} | body)
    assert reply.is_success, reply.text


def start(service, **options):
    reply = service.api.post("/api/v2/pipelines/default/verification", json=options)
    assert reply.status_code == 202, reply.text


def latest(service):
    return service.api.get("/api/v2/pipelines/default/verification").raise_for_status().json()


def report(service, seconds=120):
    deadline = time.monotonic() + seconds
    while (found := latest(service))["status"] == "running":
        assert time.monotonic() < deadline, found
        time.sleep(0.03)
    return found


def verified(service, **options):
    start(service, **options)
    return report(service)


def findings(report):
    """{(table, kind, unit): count}"""
    return {
        (name.rpartition(".")[2], kind, unit): count
        for name, table in report["tables"].items()
        for kind in ("missing", "different", "extra", "rejected", "unrecorded")
        for unit, count in table[kind].items()
    }
