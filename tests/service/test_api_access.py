"""Who gets in, and which requests are refused at the door."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from fastapi import FastAPI

from rdi.service.api.gate import MAX_BODY_BYTES, Gate
from rdi.service.api.login import TOKEN_SECONDS, Tokens
from rdi.service.api.throttle import FREE_FAILURES, PAUSE_SECONDS

LOGIN, PIPELINES = "/api/v1/login", "/api/v2/pipelines"
JSON = {"Content-Type": "application/json"}


def test_the_login_is_that_of_the_rdi_database(start_redis, start_service):
    database = start_redis(password="open sesame")
    database.client.execute_command("ACL", "SETUSER", "guest", "on", "nopass", "+ping")
    service = start_service(database)

    def login(user, password):
        return service.api.post(LOGIN, json={"username": user, "password": password}).status_code

    refused = [("default", "wrong"), ("default", ""), (None, None), ("guest", "any")]
    assert {login(*each) for each in refused} == {401}
    assert login(None, "open sesame") == 200
    database.client.execute_command("ACL", "SETUSER", "default", ">another")
    assert login("default", "another") == 200
    assert service.api.get(PIPELINES, headers={"Host": "rdi.example"}).status_code == 200

    database.stop()
    assert (login("default", "open sesame"), login("default", "wrong")) == (200, 401)


def test_tokens_expire():
    now = [0]
    tokens = Tokens(lambda: now[0])
    token = tokens.issue()
    now[0] = TOKEN_SECONDS - 1
    assert tokens.is_valid(token) and not tokens.is_valid(token[:-1]) and not Tokens().is_valid(token)
    now[0] = TOKEN_SECONDS + 1
    assert not tokens.is_valid(token)


def test_only_the_public_routes_answer_without_a_token(service):
    with httpx.Client(base_url=service.url, trust_env=False) as anonymous:
        paths = anonymous.get("/openapi.json").json()["paths"]
        answering = {
            path
            for path in paths
            for method in paths[path]
            if anonymous.request(method, re.sub(r"{\w+}", "default", path)).status_code != 401
        }
        public = {LOGIN, "/api/v2/info", "/healthz", "/readyz"}
        assert {path for path in answering if not path.endswith("/metrics")} == public
        assert anonymous.get("/operator/metrics").status_code == 200

        page = anonymous.get("/", follow_redirects=True).text
        assets = re.findall(r'(?:src|href)="([^"]+)"', page)
        assert assets and all(each.startswith("/") for each in assets)
        assert all(anonymous.get(each).is_success for each in assets)


def test_bad_requests_are_refused_without_an_echo(service):
    api = service.api
    assert api.post(LOGIN, json={}, headers={"Host": "localhost.example"}).status_code == 403
    assert api.post(LOGIN, content="{}", headers={"Content-Type": "text/plain"}).status_code == 415
    assert api.post(LOGIN, json={"password": "x" * 20_000}).status_code == 413
    assert api.post(PIPELINES, content=iter([b" " * MAX_BODY_BYTES, b"{}"]), headers=JSON).status_code == 413
    assert api.post(PIPELINES, json={}, params={"dry-run": True}).status_code == 422
    bodies = [
        b'{"config": "hunter2"}',
        b'{"config": hunter2}',
        b'{"password": "hunter2"}',
        b'{"config": {"targets": {"target": {"connection": {"password": ["hunter2"]}}}}}',
        b'{"config": {"metadata": {"name": "hunter2\\ud800"}}}',
        b'{"config": {"metadata": {"name": "hunter2\xff"}}}',
        b'{"name": "../up"}',
        *(b'{"config": %b1%b}' % (b'{"a":' * depth, b"}" * depth) for depth in (500, 100_000)),
    ]
    for body in bodies:
        reply = api.post(PIPELINES, content=body, headers=JSON)
        assert (reply.status_code, "hunter2" in reply.text) == (422, False), reply.text
        assert reply.json()["detail"]
    assert api.get(PIPELINES).json() == []


@pytest.mark.parametrize(
    "request_line",
    ["GET /console", "GET /api/beta/x", "POST /metrics", "GET /api/v2/pipelines/metrics", "GET /docs/x"],
)
async def test_a_new_route_needs_a_token(request_line):
    method, path = request_line.split()
    app, tokens = FastAPI(), Tokens()
    app.add_api_route(path, lambda: "reached", methods=[method])
    transport = httpx.ASGITransport(Gate(app, tokens, has_password=True))
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
        assert (await client.request(method, path)).status_code == 401
        reply = await client.request(method, path, headers={"Authorization": f"Bearer {tokens.issue()}"})
        assert reply.json() == "reached"


def test_failed_logins_are_slowed_and_logged_and_lock_nobody_out(start_redis, start_service):
    service = start_service(start_redis(password="open sesame"))

    def login(user, password):
        return service.api.post(LOGIN, json={"username": user, "password": password}).status_code

    assert {login("open sesame", "default") for _ in range(FREE_FAILURES)} == {401}
    began = time.monotonic()
    with ThreadPoolExecutor() as pool:
        outcomes = list(pool.map(login, ["default"] * 3, ["wrong", "wrong again", "open sesame"]))
    assert outcomes == [401, 401, 200] and time.monotonic() - began >= 3 * PAUSE_SECONDS
    assert f"{FREE_FAILURES} logins from localhost have failed" in service.process.log
    assert "sesame" not in service.process.log


def test_a_body_with_very_many_unknown_names_gets_a_small_reply(service):
    names = dict.fromkeys(map(str, range(400_000)), 0)
    for body in (names, {"x" * 10**6: 1}):
        reply = service.api.post(PIPELINES, json=body)
        assert (reply.status_code, len(reply.content) < 1000) == (422, True), reply.text[:2000]
