"""What a request must pass before any route sees it: its host, its token and its body's size and form."""

import re

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rdi.pipeline.files.draft import level_below
from rdi.service.api.errors import refusal
from rdi.service.api.login import Tokens, unauthorized

MAX_BODY_BYTES = 8 * 2**20
MAX_ANONYMOUS_BODY_BYTES = 16 * 2**10
MAX_BODY_DEPTH = 128

_TOO_DEEP = f"the body is nested deeper than the limit of {MAX_BODY_DEPTH} levels"
# All else needs a token, also a path that does not exist.
_PUBLIC = re.compile(
    r"""POST\ /api/v1/login
    | GET\ /api/v2/info
    | GET\ /(docs | openapi\.json | static-offline-docs/[\w.-]+)?
    | GET\ (/operator | (/[\w-]+)?/(processor | metrics-exporter | collector-[\w-]+))?/metrics/?""",
    re.VERBOSE,
)
# A probe names the machine by its address. Whatever the Host, their replies give nothing away.
_PROBE = re.compile(r"(GET|HEAD) /(healthz|readyz)")
_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?", re.IGNORECASE)


class Gate:
    def __init__(self, app: ASGIApp, tokens: Tokens, has_password: bool) -> None:
        self._app = app
        self._tokens = tokens
        self._has_password = has_password

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        try:
            body = await self._admit(Request(scope, receive))
        except HTTPException as error:
            return await refusal(error.status_code, error.detail, headers=error.headers)(scope, receive, send)
        except ClientDisconnect:
            return None
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        return await self._app(scope, receive_again, send)

    async def _admit(self, request: Request) -> bytes:
        route = f"{request.method} {request.scope['path']}"
        if _PROBE.fullmatch(route):
            return await _json_body(request, MAX_ANONYMOUS_BODY_BYTES)
        # With no password to stop it, a web page could log in by pointing its own name at 127.0.0.1.
        if not self._has_password and not _LOOPBACK.fullmatch(request.headers.get("host", "")):
            raise HTTPException(403, "the RDI database has no password, so the Host must be localhost")
        if _PUBLIC.fullmatch(route):
            return await _json_body(request, MAX_ANONYMOUS_BODY_BYTES)
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not self._tokens.is_valid(token):
            raise unauthorized("the token is missing, wrong or expired; get one from POST /api/v1/login")
        return await _json_body(request, MAX_BODY_BYTES)


async def _json_body(request: Request, limit: int) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise HTTPException(413, f"the body is past the limit of {limit:,} bytes")
    if not body:
        return b""
    # A browser sends this type to another site only with that site's permission, which we never give.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "the Content-Type must be application/json")
    try:
        # Unlike the routes' parser, it refuses NaN and half a surrogate pair.
        level = [msgspec.json.decode(body)]
    except RecursionError:
        raise HTTPException(422, _TOO_DEEP) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        cause = str(error) if isinstance(error, msgspec.DecodeError) else "it is not UTF-8"
        raise HTTPException(422, f"the body cannot be read: {cause}") from None
    for _ in range(MAX_BODY_DEPTH + 1):
        level = level_below(level)
    if level:
        raise HTTPException(422, _TOO_DEEP)
    return bytes(body)
