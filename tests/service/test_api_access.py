"""Who gets in, and which requests are refused at the door."""

import re

import httpx

from rdi.service.api.gate import MAX_BODY_BYTES
from rdi.service.api.login import TOKEN_SECONDS, Tokens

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
        assert {path for path in answering if not path.endswith("/metrics")} == {LOGIN, "/api/v2/info"}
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
