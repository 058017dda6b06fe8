"""`describe`, once and live."""

import os
import re
import signal
from types import SimpleNamespace

import httpx
import pexpect
import pytest

from rdi.cli.description import MOST_WANTED
from rdi.cli.watch import fitted
from rdi.client.output import fields_section, table_section, text_section
from rdi.store.streams.overview import Statistics, Stream
from rdi.supervisor.monitors import traffic
from scripts.harness.pipelines import REDIS_DI
from scripts.harness.processes import Process
from tests.migrate.standin import StandIn

ENTER_SCREEN, LEAVE_SCREEN, SHOW_CURSOR, HOME = "\x1b[?1049h", "\x1b[?1049l", "\x1b[?25h", "\x1b[H"


@pytest.mark.strain
def test_traffic_units_and_addresses_are_shown_and_watched(cli, service, pipeline, tmp_path):
    service.deploy(pipeline)
    service.put(pipeline, "orders", active=False).raise_for_status()
    for number in range(30):
        pipeline.insert(f"t{number}", {"id": 1})
    pipeline.wait_until_drained()

    def busy():
        pipeline.insert("busy", {"id": 1})
        shown = cli("describe").out
        is_moving = re.search(r"pg.public.busy +[\d.]*[1-9][\d.]* records/s", shown)
        return is_moving and "Performance:" in shown and shown

    described = service.process.wait_until(busy, "traffic")
    assert re.search(r"^Traffic: +[\d.]*[1-9][\d.]* records/s over the last \d+s$", described, re.MULTILINE)
    assert re.search(r"^Hash Tag: +{rdi}$", described, re.MULTILINE)
    units = {line.split()[-1] for line in described.partition("Performance:\n")[2].splitlines()[2:]}
    assert units == {"batches", "records/batch", "ms/batch", "records/s"}
    named = cli("describe", "orders").out
    assert f"{{{pipeline.rdi_db.client.hget('openrdi:hash-tags', 'orders')}}}" in named
    addresses = set(re.findall(r"http\S+", described + named))
    assert len(addresses) == 3 and all(httpx.get(each, trust_env=False).is_success for each in addresses)

    argv, env = ["describe", "--watch"], os.environ | service.env | {"TERM": "xterm"}
    # A pytest worker inherits a size, which would override the terminal's.
    env = {name: value for name, value in env.items() if name not in ("LINES", "COLUMNS")}
    with (
        Process([REDIS_DI, *argv], tmp_path / "watch.log", service.env) as piped,
        pexpect.spawn(str(REDIS_DI), argv, env=env, encoding="utf-8", dimensions=(20, 60)) as terminal,
    ):
        terminal.expect_exact(ENTER_SCREEN)
        terminal.expect_exact("Ctrl-C ends")
        screen = terminal.before.rpartition(HOME)[2].splitlines()
        assert len(screen) <= 20 and max(map(len, screen)) <= 60
        assert any(re.match(r"Tables: \d of 31 lines", line) for line in screen)
        piped.wait_for_log("Performance:")

        service.process.stop()
        terminal.expect_exact("no answer from")
        piped.wait_for_log("no answer from")
        service.start()
        terminal.expect_exact("Hash Tag:")
        piped.wait_for_log(f"{service.url}/processor/metrics")

        terminal.sendintr()
        piped.signal(signal.SIGINT)
        terminal.expect(pexpect.EOF)
        assert LEAVE_SCREEN in terminal.before and SHOW_CURSOR in terminal.before
        assert (terminal.wait(), piped.wait()) == (0, 0)
        assert "\x1b" not in piped.log and "Traceback" not in piped.log + terminal.before


def test_rdis_own_api_is_described(start_redis, redis_di, monkeypatch):
    with StandIn(start_redis(password="secret")) as api:
        api.add("default", {"sources": {"pg": {"type": "cdc"}}}, "rdi")
        monkeypatch.setenv("RDI_PASSWORD", "secret")
        described = redis_di("describe", "--api-url", api.url)
    assert ["Traffic:", "-"] in described.rows and ["Read", "Time", "Avg", "1", "ms/batch"] in described.rows
    assert "{rdi}:pg.public.orders" in described.out.partition("Statistics:")[2]
    assert "Metrics:" not in described.out and "Hash Tag" not in described.out


@pytest.mark.parametrize("height", [1, 6, 12, 23, 60, 2000])
def test_a_window_of_any_size_keeps_what_matters_most(height):
    tables = [[f"table{number}"] for number in range(500)]
    sections = [
        fields_section({"Name": "shop", "Status": "error"}),
        table_section("Jobs", ["Name"], tables),
        table_section("Tables", ["Name"], tables),
        text_section("Errors", ["it failed, " * 6 + "so mend it"]),
    ]
    lines, left_out = fitted(sections, MOST_WANTED, 40, height)
    assert len(lines) == height or not any("of 500" in line for line in lines)
    assert len(lines) <= height and "shop" in lines[0]
    assert ("mend it" in lines[-1]) == (height > 1) == ("Errors" not in left_out)
    assert ("Tables" in left_out, "Jobs" in left_out) == (height < 12, height < 2000)


def test_rates_follow_the_counters_through_a_reset_and_an_outage(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(traffic, "time", clock)

    def streams(**totals):
        return {name: Stream(Statistics(0, total), 0, 0) for name, total in totals.items()}

    now, sampled = 0, traffic.Traffic()
    assert sampled.rates(streams(a=1)) is None
    sampled = sampled.with_sample(streams(a=100, reset=900, idle=7))
    now = 5
    sampled = sampled.with_sample(streams(a=600, reset=0, idle=7))
    now = 6
    found = sampled.rates(streams(a=700, reset=12, idle=7, new=3))
    assert found == (6, {"a": 100, "reset": 2, "idle": 0, "new": 0.5})
    now = 9
    assert sampled.rates(streams(a=600)) == (4, {"a": 0})
    now = 60
    assert sampled.rates(streams(a=700)) is None
