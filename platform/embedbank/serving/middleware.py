"""What every request passes first: the check of its key, the limits, and the usage counts."""

import re
import time
from collections.abc import Sequence
from math import ceil
from typing import get_type_hints

from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from embedbank.lifecycle.access import Team
from embedbank.lifecycle.teams import key_hash
from embedbank.lifecycle.usage import Meter, UsageLabels
from embedbank.serving import pages
from embedbank.serving.bodies import parse_body
from embedbank.serving.call import TeamCall
from embedbank.serving.error_replies import EXPECTED, error_reply
from embedbank.serving.limits import Limits, RateLimiter
from embedbank.serving.live import LiveStore
from embedbank.serving.replies import ARROW

_PUBLIC = re.compile(rf"/healthz?|/openapi\.json|{pages.PUBLIC.pattern}")
"""Every other path needs a key, except that /metrics shows its totals without one."""


class TeamMiddleware:
    """ASGI middleware that admits a team's request, and counts it.

    It calls the POST routes itself, because FastAPI's dispatch costs over a fifth of the throughput of lookups.
    Measured as the server's CPU time for one lookup of 32 dimensions over loopback, with FastAPI 0.170:

        keys   called here   FastAPI, route reads the body   FastAPI, declared body
        1      144 us        198 us (27% fewer requests)     237 us (39% fewer)
        100    203 us        261 us (22% fewer)              315 us (36% fewer)
        1,000  921 us        1,048 us (12% fewer)            1,114 us (17% fewer)

    The other POST routes take the same path, so that all bodies are limited and parsed in one way.
    """

    def __init__(self, app: ASGIApp, posts: Sequence[APIRoute], live: LiveStore, meter: Meter, limits: Limits) -> None:
        self._app = app
        self._posts = [(route, get_type_hints(route.endpoint)["body"]) for route in posts]
        self._live = live
        self._meter = meter
        self._limits = limits
        self._limiter = RateLimiter(limits.rate)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope.get("headers", ()))
        anonymous_metrics = scope.get("path") == "/metrics" and b"authorization" not in headers
        if scope["type"] != "http" or _PUBLIC.fullmatch(scope["path"]) or anonymous_metrics:
            return await self._app(scope, receive, send)
        started = time.perf_counter()
        status = 500

        async def send_noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            respond = await self._dispatch(scope, headers, receive)
            await respond(scope, receive, send_noting_status)
        except EXPECTED as error:
            await error_reply(error)(scope, receive, send_noting_status)
        except ClientDisconnect:
            status = 499  # As nginx logs it.
        finally:
            self._count(scope, status, time.perf_counter() - started)

    async def _dispatch(self, scope: Scope, headers: dict[bytes, bytes], receive: Receive) -> ASGIApp:
        """Admit the request. Return a POST route's reply, or else the FastAPI application."""
        for route, body_type in self._posts if scope["method"] == "POST" else ():
            if match := route.path_regex.fullmatch(scope["path"]):
                scope["route"] = route
                call, body = await self._admit(scope, headers, receive)
                request = parse_body(body_type, body, is_arrow=_names_arrow(headers.get(b"content-type")))
                return await route.endpoint(call, *match.groups(), request)
        await self._admit(scope, headers, receive)
        return self._app

    async def _admit(self, scope: Scope, headers: dict[bytes, bytes], receive: Receive) -> tuple[TeamCall, bytes]:
        """Check the key, the rate and the body's size, in that order. Return the call and the body."""
        await self._live.refresh()
        team = self._team(headers.get(b"authorization", b""))
        scope["call"] = TeamCall(self._live, self._limits, team, _names_arrow(headers.get(b"accept")))
        if wait := self._limiter.wait(team.name):
            detail = f"A team may send {self._limits.rate:g} requests a second. Slow down, or send keys in batches."
            raise HTTPException(429, detail, {"Retry-After": str(ceil(wait))})
        self._check_size(int(headers.get(b"content-length", 0)))
        return scope["call"], await self._read_body(receive)

    async def _read_body(self, receive: Receive) -> bytes:
        """Unlike Starlette's `Request.body`, this stops as soon as a body of unstated length is too large."""
        chunks = []
        size = 0
        while True:
            message = await receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            chunks.append(message.get("body", b""))
            size += len(chunks[-1])
            self._check_size(size)
            if not message.get("more_body"):
                return b"".join(chunks)

    def _team(self, authorization: bytes) -> Team:
        scheme, _, key = authorization.partition(b" ")
        if scheme.lower() != b"bearer":
            detail = "Send your team's key in the header `Authorization: Bearer KEY`."
        elif (team := self._live.teams.get(key_hash(key.strip()))) is None:
            detail = "This key is unknown or revoked. `embedbank team rotate TEAM` makes a new one."
        else:
            return team
        raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})

    def _check_size(self, size: int) -> None:
        if size > self._limits.body_bytes:
            raise HTTPException(413, f"A body may have {self._limits.body_bytes:,} bytes. Send it in several requests.")

    def _count(self, scope: Scope, status: int, seconds: float) -> None:
        route = getattr(scope.get("route"), "name", "")
        call: TeamCall | None = scope.get("call")
        team, kind, name = (call.team.name, call.kind, call.name) if call else ("", "", "")
        series = UsageLabels(team, route, status, kind, name)
        keys_read = call.keys_read if call else {}
        self._meter.count(series.identified(self._live.endings), keys_read.pop((kind, name), 0), seconds)
        for (kind, name), keys in keys_read.items():
            self._meter.count_also(series._replace(kind=kind, name=name).identified(self._live.endings), keys)


def _names_arrow(header: bytes | None) -> bool:
    return header is not None and ARROW.encode() in header
