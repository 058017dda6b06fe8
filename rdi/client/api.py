"""A client of API v2, for this service and for RDI itself. It never prints, and never prompts."""

import ssl
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self
from urllib.parse import quote

import httpx

from rdi.client.connection import Connection
from rdi.client.replies import ApiError, Json, NotFound, PipelineFailed, Unreachable, errors_of, is_empty
from rdi.errors import ConfigurationError, RdiError
from rdi.pipeline.names import check_pipeline_name

# A deploy is answered only once its sources and targets have been checked.
_TIMEOUT = httpx.Timeout(120, connect=5)
_POLL_SECONDS = 0.2


class Client:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._token: str | None = None
        keys = {"x-api-key": connection.account_key, "x-api-secret-key": connection.user_key}
        self._http = httpx.Client(
            base_url=connection.api_url,
            headers={name: value for name, value in keys.items() if value},
            verify=_verification(connection),
            timeout=_TIMEOUT,
            trust_env=connection.may_use_proxy,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def info(self) -> Json:
        return dict(_content(self._send("GET", "/api/v2/info")))

    @cached_property
    def _title(self) -> object:
        try:
            return _content(self._send("GET", "/openapi.json"))["info"]["title"]
        except Unreachable:
            raise  # so that it is asked again
        except (RdiError, KeyError, TypeError):
            return None

    def is_openrdi(self) -> bool:
        try:
            return self._title == "OpenRDI"
        except Unreachable:
            return False

    @property
    def is_local(self) -> bool:
        return not self._connection.may_use_proxy

    def pipelines(self) -> list[Json]:
        return list(self.request("GET", "/pipelines"))

    def pipeline(self, name: str) -> Json:
        return dict(self.request("GET", path_of(name)))

    def status(self, name: str) -> Json:
        return dict(self.request("GET", path_of(name, "status")))

    def put(self, name: str, config: Json, active: bool, **checks: bool) -> Json:
        """`checks` are the query's switches, such as dry_run and validate_tables, also for `patch`."""
        return dict(self.request("PUT", path_of(name), {"active": active, "config": config}, **checks))

    def patch(self, name: str, config: Json, **checks: bool) -> Json:
        return dict(self.request("PATCH", path_of(name), {"config": config}, **checks))

    def start(self, name: str) -> Json:
        return dict(self.request("POST", path_of(name, "start")))

    def stop(self, name: str) -> Json:
        return dict(self.request("POST", path_of(name, "stop")))

    def reset(
        self, name: str, source: str | None = None, tables: list[str] | None = None, force: bool = False
    ) -> Json:
        """Beware: RDI 1.19 has no `source` or `tables`, and resets them all."""
        body = {"tables": tables} if tables else None
        return dict(self.request("POST", path_of(name, "reset"), body, source=source, force=force or None))

    def acknowledge(self, name: str, tables: list[str] | None, snapshot_sent: bool) -> Json:
        body = {"tables": tables, "snapshot_sent": snapshot_sent}
        return dict(self.request("POST", path_of(name, "acknowledge"), body))

    def tables(self, name: str) -> Json:
        return dict(self.request("GET", path_of(name, "tables")))

    def catch_up(self, name: str, source: str | None, tables: list[str] | None, seconds: float) -> None:
        """Raises an ApiError with status 504 if the targets are still behind after `seconds`."""
        body = {"source": source, "tables": tables, "timeout_seconds": seconds}
        self.request("POST", path_of(name, "wait"), body)

    def delete(self, name: str, purge: bool = False) -> None:
        self.request("DELETE", path_of(name), purge=purge or None)

    def metric_collections(self, name: str) -> list[Json]:
        return list(self.request("GET", path_of(name, "metric-collections")))

    def metric_collection(self, name: str, collection: str) -> Json:
        return dict(self.request("GET", path_of(name, "metric-collections", collection)))

    def dlqs(self, name: str, **query: bool) -> Json:
        return dict(self.request("GET", path_of(name, "dlqs"), **query))

    def dlq(self, name: str, table: str, **query: bool) -> Json:
        return dict(self.request("GET", path_of(name, "dlqs", table), **query))

    def dlq_records(self, name: str, table: str, **page: str | int) -> list[Json]:
        """`page` is limit, offset, sort_order and fields."""
        return list(self.request("GET", path_of(name, "dlqs", table, "records"), **page).get("records", []))

    def secrets(self, name: str, db: str | None = None) -> list[Json]:
        return list(self.request("GET", path_of(name, "secrets"), db=db))

    def secret(self, name: str, key: str, db: str | None = None) -> Json:
        return dict(self.request("GET", path_of(name, "secrets", key), db=db))

    def set_secret(
        self, name: str, key: str, value: str, kind: str, db: str | None = None, force: bool = False
    ) -> bool:
        """Returns whether the value has taken effect. If not, the pipeline has a warning that says why."""
        query = {"db": db, "force": force or None}
        reply = self._exchange("PUT", path_of(name, "secrets", key), {"value": value, "type": kind}, query)
        _content(reply)
        return "pending" not in reply.headers.get_list("OpenRDI-Secret")

    def delete_secret(self, name: str, key: str, db: str | None = None) -> None:
        self.request("DELETE", path_of(name, "secrets", key), db=db)

    def wait_for(self, name: str, wanted: str, seconds: float) -> None:
        """Polls until the status is current and `wanted`. Raises PipelineFailed on a current error."""
        self._wait(name, wanted, seconds, lambda pipeline: pipeline.get("status") == wanted)

    def wait_until_deleted(self, name: str, seconds: float) -> None:
        try:
            # RDI 1.19 keeps a deleted pipeline, stopped and empty.
            self._wait(name, "deleted", seconds, lambda p: p.get("status") == "stopped" and is_empty(p))
        except NotFound:
            return

    def _wait(self, name: str, wanted: str, seconds: float, is_there: Callable[[Json], bool]) -> None:
        deadline = time.monotonic() + seconds
        while True:
            try:
                pipeline = self.pipeline(name)
            except Unreachable as error:  # the service may be restarting
                seen = [error.message]
            else:
                status = pipeline.get("status", "unknown")
                if pipeline.get("current") and is_there(pipeline):
                    return
                if pipeline.get("current") and status == "error":
                    raise PipelineFailed(name, pipeline)
                if status == "standby":
                    raise RdiError("this service is standing by", "ask the one that runs the pipelines")
                seen = [f"its status is {status}", *errors_of(pipeline)]
            if time.monotonic() >= deadline:
                raise RdiError(f"the pipeline {name} is not {wanted} after {seconds:g} s: " + "\n".join(seen))
            time.sleep(_POLL_SECONDS)

    def request(self, method: str, path: str, body: Json | None = None, /, **query: str | int | None) -> Any:
        """Calls any route under /api/v2. Logs in first, and again if the token has expired."""
        return _content(self._exchange(method, path, body, query))

    def _exchange(self, method: str, path: str, body: Json | None, query: Json) -> httpx.Response:
        params = {name: value for name, value in query.items() if value is not None}
        if self._connection.user and self._token is None:
            self._log_in()
        reply = self._send(method, f"/api/v2{path}", body, params)
        # RDI answers an expired token with either status, and has not acted on the request.
        if reply.status_code in (401, 403) and self._connection.user:
            self._log_in()
            reply = self._send(method, f"/api/v2{path}", body, params)
        elif reply.status_code in (401, 403) and not self._connection.account_key:
            remedy = "set RDI_USER and RDI_PASSWORD to the RDI database's user and password"
            raise ApiError(reply.status_code, f"{self._connection.api_url} needs a login; {remedy}", [])
        return reply

    def _log_in(self) -> None:
        self._token = None
        login = {"username": self._connection.user, "password": self._connection.password}
        reply = self._send("POST", "/api/v1/login", login)
        if reply.status_code in (401, 403):
            refusal = f"{self._connection.api_url} refused the login of {self._connection.user}"
            raise ApiError(reply.status_code, f"{refusal}; use the RDI database's user and password", [])
        self._token = _content(reply)["access_token"]

    def _send(
        self, method: str, path: str, body: Json | None = None, params: Json | None = None
    ) -> httpx.Response:
        headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        try:
            return self._http.request(method, path, json=body, params=params, headers=headers)
        except UnicodeEncodeError:
            raise ConfigurationError("a name or value is not UTF-8 text") from None
        except httpx.RequestError as error:
            is_untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
            remedy = "pass --cacert" if is_untrusted else "check the URL, and that the service is running"
            raise Unreachable(f"no answer from {self._connection.api_url}: {error}", remedy) from None


def _verification(connection: Connection) -> ssl.SSLContext | bool:
    # Loading the certificate store is slow, and plain HTTP has no use for it: redirects are not followed.
    if connection.insecure or connection.api_url.startswith("http://"):
        return False
    try:
        return ssl.create_default_context(cafile=connection.cacert)
    except OSError as error:
        raise ConfigurationError(f"cannot load the CA certificate {connection.cacert}: {error}") from None


def path_of(pipeline: str, *parts: str) -> str:
    check_pipeline_name(pipeline)
    for part in parts:
        # These would be read as steps to another route, such as the pipeline's own.
        if part in ("", ".", ".."):
            raise ConfigurationError(f"{part!r} is not a name")
    return "/".join(["/pipelines", pipeline, *(quote(part, safe="", errors="replace") for part in parts)])


def _content(reply: httpx.Response) -> Any:
    if reply.status_code == 204:
        return None
    heading = f"{reply.url.copy_with(query=None)} answered {reply.status_code} {reply.reason_phrase}"
    try:
        content = reply.json()
    except ValueError:
        raise RdiError(f"{heading}, and not in JSON", "check that the URL is the API's") from None
    if reply.is_success:
        return content
    problem = content if isinstance(content, dict) else {}
    detail = problem["detail"] if isinstance(problem.get("detail"), str) else heading
    kind = NotFound if reply.status_code == 404 else ApiError
    raise kind(reply.status_code, detail, problem.get("errors") or [])
