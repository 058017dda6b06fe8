"""The running collector's events against those that Debezium 3.6 wrote for the same SQL."""

from collections import defaultdict

import pytest

from tests.postgres.encoding import summary
from tests.support.events import CAPTURES, NULL, read_capture, stream_name

KEYLESS_JOB = """
source: {table: no_key}
output:
  - uses: redis.write
    with: {key: {expression: "concat(['no_key:', to_string(a)])", language: jmespath}}
"""
# The deliberate differences of docs/postgresql-types.md: Debezium's value, and ours.
INFINITE_DATES = {-622191234: 2**31 - 1, -2147472692: 2**31 - 1, -625821272: -(2**31), -2147472691: -(2**31)}
MADE_UP = {"parent": ("name", ""), "child_default": ("parent_id", 0)}


def entry_summary(fields):
    return summary((fields["key"].encode(), fields["value"].encode()))


def debeziums_events(capture):
    tables = defaultdict(list)
    for stream, fields in read_capture(capture):
        table = stream.rpartition(".")[2]
        if fields["value"] == NULL:  # a tombstone
            continue
        op, key, before, after = entry_summary(fields)
        if after and after.get("c_date") in INFINITE_DATES:
            after["c_date"] = INFINITE_DATES[after["c_date"]]
        if before and table in MADE_UP:
            column, value = MADE_UP[table]
            assert before[column] == value
            before[column] = None
        tables[table].append((op, key, before, after))
    return tables


@pytest.mark.parametrize("capture", ["postgres-noschemas", "postgres-schemas"])
def test_events_equal_debeziums(capture, postgres, rdi_db, start_redis, make_pipeline):
    expected = debeziums_events(capture)
    setup, changes = (CAPTURES / "postgres.sql").read_text(encoding="utf-8").split("\n-- STREAMING\n")
    postgres.sql(setup)
    target = start_redis()
    pipeline = make_pipeline(rdi_db, target)
    pipeline.configure(KEYLESS_JOB, sources={"pg": postgres.source(schemas=["public"])})
    target.stop()  # so that the events stay in the streams
    run = pipeline.start()

    def has_all(ops):
        return all(
            rdi_db.client.xlen(stream_name(table)) >= sum(op in ops for op, *_ in events)
            for table, events in expected.items()
        )

    run.wait_until(lambda: has_all("r"), "the snapshot", 60)
    with postgres.connect() as connection:
        for statement in changes.split(";\n"):
            connection.execute(statement)
    run.wait_until(lambda: has_all("rcudt"), "the changes", 60)

    for table, events in expected.items():
        entries = rdi_db.client.xrange(stream_name(table))
        found = [entry_summary(fields) for _, fields in entries]
        # By repr, since the order of fields counts and 1 == 1.0 == True.
        assert [*map(repr, found)] == [*map(repr, events)], table
