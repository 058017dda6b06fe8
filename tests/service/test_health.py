"""The liveness and readiness probes."""

import contextlib
import socket

import httpx

from rdi.pipeline.redis_url import parse_url
from rdi.service import service as service_module
from rdi.service.api.app import create_app
from rdi.service.api.server import Server
from rdi.service.secrets.variables import Offer
from rdi.state_folder import StateFolder
from scripts.harness.waiting import wait_until

OK = (200, "ok")


def probe(http, path):
    """Asks as a load balancer does: with no login, and by an address that the Host check would refuse."""
    headers = {"Host": "192.0.2.7:8080"}
    reply = http.get(path, headers=headers)
    assert http.head(path, headers=headers).status_code in (200, 503)
    assert reply.json().keys() == {"status"}
    return reply.status_code, reply.json()["status"]


def test_a_silent_database_fails_only_readiness(start_redis, start_service):
    service = start_service(database := start_redis())
    with httpx.Client(base_url=service.url, trust_env=False, timeout=2) as http:
        assert probe(http, "/healthz") == probe(http, "/readyz") == OK
        assert http.get("/api/v2/info", headers={"Host": "192.0.2.7"}).status_code == 403
        database.freeze()
        wait_until(lambda: probe(http, "/readyz") == (503, "database_unavailable"), "the outage")
        assert probe(http, "/healthz") == OK
        assert probe(http, "/readyz?standby_ok=true")[0] == 503
        database.thaw()
        wait_until(lambda: probe(http, "/readyz") == OK, "readiness")


def test_a_standby_is_live_and_a_loop_that_stands_still_is_not(rdi_db, tmp_path, monkeypatch):
    def start(name):
        service = service_module.Service(StateFolder(tmp_path / name), parse_url(rdi_db.url), Offer({}))
        services.callback(service.close)
        service.step()
        listener = services.enter_context(socket.create_server(("127.0.0.1", 0)))
        services.enter_context(Server(create_app(service), listener, None, None).running())
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        return services.enter_context(httpx.Client(base_url=url, trust_env=False))

    with contextlib.ExitStack() as services:
        leader, standby = start("one"), start("two")
        assert probe(leader, "/readyz") == probe(standby, "/healthz") == OK
        assert probe(standby, "/readyz") == (503, "standby")
        assert probe(standby, "/readyz?standby_ok=true") == OK
        monkeypatch.setattr(service_module, "STALLED_SECONDS", 0)
        assert probe(leader, "/healthz") == probe(leader, "/readyz") == (503, "stalled")
