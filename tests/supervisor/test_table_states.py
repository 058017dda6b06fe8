"""Each table's state, as read from what the stages have stored."""

import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

from rdi.collector.passes.state import Choices, TableState
from rdi.errors import ConfigurationError, Trouble
from rdi.pipeline.redis_url import parse_url
from rdi.redis.client import connect
from rdi.report import Collecting, Report
from rdi.store.streams import conditions, known_tables, overview
from rdi.store.streams.conditions import Progress
from rdi.store.streams.requests import Fetch, Loss, Recopy, posting
from rdi.supervisor import table_states
from rdi.supervisor.record import DeployOptions
from rdi.supervisor.repairs import pick_tables
from rdi.supervisor.status import ComponentView
from rdi.supervisor.table_states import Copy
from tests.collector.passes.model import CONNECTION, pipeline_of
from tests.store.harness import KEYS, job

ITEM, TAG = "pg.public.item", "pg.public.tag"
WHY = Trouble("why", "how")
FETCH = Fetch(ITEM, ("id",), (("1",),))


def shop(jobs=(), source=()):
    pg = {"type": "cdc", "connection": CONNECTION} | dict(source)
    return pipeline_of({"pg": pg, "far": {"type": "external"}}, jobs)


def knowing(name):
    return known_tables.storing(KEYS, known_tables.of_stream(shop(), KEYS.stream_prefix + name))


def late(request):
    command, stream, _, *entry = posting(KEYS, "pg", request)
    return command, stream, "1-0", *entry


@pytest.fixture
def states(rdi_db):
    """Runs the commands, and gives the states of the source pg, which captures ITEM and TAG."""
    for name in ("item", "tag"):
        state = TableState("public", name, ("id",), Choices(("id", "n")))
        rdi_db.client.hset(KEYS.of_source("pg").state, f"table:public.{name}", msgspec.json.encode(state))

    def read(
        *commands, active=True, source=(), jobs=(), troubles=(), connected=True, failed=False, **options
    ):
        for command in commands:
            rdi_db.client.execute_command(*command)
        report, status = Report("running", collecting=Collecting(connected=connected)), "started"
        if not active:
            status = "stopped"
        components = [
            ComponentView("collector-pg", "", status, "pg", list(troubles), report, 0, failed),
            ComponentView("processor", "", status, None, [], Report(), 0),
        ]
        view = SimpleNamespace(
            name="shop", keys=KEYS, active=active, pipeline=shop(jobs, source), components=components,
            options=DeployOptions(**options),
        )  # fmt: skip
        return table_states.read(client, view, overview.statistics(client, KEYS))

    with connect(parse_url(rdi_db.url)) as client:
        yield read


def progress(**figures):
    return conditions.progressing(KEYS, ITEM, Progress("p1", "why", **figures))


def test_a_copy_is_followed_from_its_request_to_the_removal_of_old_keys(states, rdi_db):
    assert {name: each.state for name, each in states().items()} == {ITEM: "in_step", TAG: "in_step"}
    assert states(stale := conditions.setting(KEYS, "stale", ITEM, WHY))[ITEM].problems == [WHY]
    found = states(posting(KEYS, "pg", Recopy("reset", "why", (ITEM,))))
    assert (found[ITEM].state, found[ITEM].copy) == ("copying", Copy("why", "waiting"))
    assert found[TAG].state == "in_step"

    rdi_db.client.delete(KEYS.of_source("pg").requests)
    reading = progress(rows=100, expected_rows=400, started_ms=1, rows_a_second=20)
    assert states(reading)[ITEM].copy == Copy("why", "reading", 100, 400, 15)
    outrun = progress(rows=500, expected_rows=400, started_ms=1, rows_a_second=20)
    assert states(outrun)[ITEM].copy == Copy("why", "reading", 500)
    assert states(progress(rows=500, is_read=True))[ITEM].copy == Copy("why", "removing", 500)
    done = conditions.sweeping_done(KEYS, ITEM, "p1")
    assert states(done, stale)[ITEM].state == "out_of_date"  # as when a removal is held back
    assert states(conditions.clearing(KEYS, "stale", ITEM))[ITEM].state == "in_step"


@pytest.mark.parametrize("request_", [Recopy("repair", "why"), Loss("why"), FETCH])
def test_a_request_that_no_collector_can_serve_makes_its_table_out_of_date(states, request_):
    assert states(late(request_))[ITEM].state == "copying"
    assert states(troubles=[WHY])[ITEM].state == "copying"  # a notice about another table
    for obstacle, remedy, is_stuck in [
        ({"active": False}, "redis-di start shop`", True),
        ({"source": {"active": False}}, "--source pg", True),
        ({"troubles": [WHY], "connected": False}, "how", False),
    ]:
        table = states(**obstacle)[ITEM]
        assert (table.state, table.is_stuck) == ("out_of_date", is_stuck)
        assert remedy in table.problems[0].remedy


def test_a_remedy_can_be_pasted_into_a_shell():
    remedy = Trouble("why", conditions.RESET_TABLE).naming("shop", "pg.public.Order $items").remedy
    assert shlex.split(remedy.split("`")[1])[-3:] == ["shop", "--table", "pg.public.Order $items"]


def test_a_collector_that_has_failed_makes_its_tables_out_of_date(states):
    assert states(troubles=[WHY], connected=False)[ITEM].state == "in_step"  # an outage, which only lags
    assert states(troubles=[WHY], connected=False, failed=True)[ITEM].problems[0].remedy == "how"


def test_a_copy_mends_neither_a_gap_nor_a_table_that_waits(states):
    table = states(progress(), conditions.setting(KEYS, "gap", ITEM, WHY))[ITEM]
    assert (table.state, table.copy.phase, table.is_stuck) == ("out_of_date", "waiting", False)
    assert states(conditions.setting(KEYS, "waiting", ITEM, WHY))[ITEM].is_stuck


def test_a_fetch_hides_no_reason_to_be_out_of_date(states):
    assert states(late(FETCH), conditions.setting(KEYS, "stale", ITEM, WHY))[ITEM].problems == [WHY]


def test_a_fetch_that_is_not_late_is_a_change_on_its_way(states):
    table = states(posting(KEYS, "pg", FETCH))[ITEM]
    assert (table.state, table.is_fetching) == ("in_step", True)
    assert states(active=False)[ITEM].state == "out_of_date"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"jobs": [job(expire=60)]}, "its outputs have changed"),
        ({"source": {"tables": {"public.item": {"columns": ["ID"]}, "tag": {}}}}, "columns changed (n)"),
        ({"source": {"tables": {"public.item": {"keys": ["n"]}, "tag": {"keys": ["id"]}}}}, "key changed"),
    ],
)
@pytest.mark.parametrize(
    ("recopies", "remedy"), [(True, "start shop`"), (False, f"reset shop --table {ITEM}`")]
)
def test_a_deploy_shows_while_the_pipeline_is_stopped(states, change, reason, recopies, remedy):
    assert states(knowing(ITEM), knowing(TAG), active=False)[ITEM].state == "in_step"
    found = states(active=False, recopies=recopies, **change)
    [problem] = found[ITEM].problems
    assert reason in problem.message and remedy in problem.remedy
    assert found[TAG].state == "in_step"


def test_a_loss_shows_before_a_processor_has_acted_on_it(states):
    def out_of_date(*commands):
        return {name for name, each in states(*commands, active=False).items() if each.state == "out_of_date"}

    assert out_of_date(("HSET", KEYS.losses, KEYS.stream_prefix + ITEM, "trimmed")) == {ITEM}
    assert out_of_date(("HSET", KEYS.losses, "external", "emptied")) == {ITEM, "far.*"}
    assert out_of_date(knowing("far.shop.cart")) == {ITEM, "far.shop.cart"}


def test_old_keys_are_not_being_removed_while_the_pipeline_is_stopped(states):
    assert states(progress(is_read=True), source={"active": False})[ITEM].state == "copying"
    assert states(active=False)[ITEM].state == "out_of_date"


def test_no_remedy_has_a_command_that_would_act_on_the_default_pipeline():
    unnamed = re.compile(r"redis-di (reset|acknowledge|describe|start|stop|delete)\b(?! <pipeline>| \{)")
    files = set(Path(table_states.__file__).parents[1].rglob("*.py"))
    lines = (line for file in files for line in file.read_text().splitlines() if '"""' not in line)
    assert list(filter(unnamed.search, lines)) == []


def test_rejected_records_count_until_the_table_is_reset(states):
    stream = KEYS.stream_prefix + ITEM

    def message(*counts):
        found = states(("XADD", stream, "MAXLEN", 0, "*", "a", "b"), ("HSET", KEYS.counters(stream), *counts))
        return [each.message for each in found[ITEM].problems]

    assert message("rejected", 3)[0].startswith("3 records were rejected, so the keys of at least 1 row may")
    assert "overflowed" in message("dlq_dropped", 1)[0]
    assert message("rejected_before_reset", 3) == []
    assert message("rejected", 4)[0].startswith("1 record was rejected")


def test_a_replay_shows_at_once_and_hides_no_other_reason(states):
    replayed = states(posting(KEYS, "pg", msgspec.structs.replace(FETCH, reason="replayed")))[ITEM]
    assert (replayed.state, replayed.copy) == ("copying", Copy("replayed", "waiting"))
    assert states(conditions.setting(KEYS, "stale", ITEM, WHY))[ITEM].problems == [WHY]


def test_two_thousand_tables_take_no_more_commands_than_two(states, rdi_db):
    def commands():
        rdi_db.client.config_resetstat()
        found = states()
        return len(found), sum(each["calls"] for each in rdi_db.client.info("commandstats").values())

    states()
    _, for_two = commands()
    names = [f"public.t{number}" for number in range(1998)]
    rdi_db.client.hset(KEYS.of_source("pg").state, mapping={f"table:{name}": "" for name in names})
    passes = [conditions.progressing(KEYS, f"pg.{name}", Progress("p", "why")) for name in names]
    rdi_db.client.hset(KEYS.conditions, mapping={field: value for _, _, field, value in passes})
    assert commands() == (2000, for_two)


def test_a_table_is_named_by_as_much_as_tells_it_apart():
    names = [ITEM, TAG, "pg.old.tag", "pg.public.Item"]
    assert pick_tables(["item", "public.tag", "pg.OLD.tag", ITEM], names) == [ITEM, TAG, "pg.old.tag"]
    for wanted, message in [("tag", "could be"), ("public.tga", f"did you mean {TAG}"), ("zzz", "describe")]:
        with pytest.raises(ConfigurationError, match=message):
            pick_tables([wanted], names)
