"""What every request passes first: its key, the limits, and the meter. A path is closed unless it is listed here."""

import re
import time
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass
from math import ceil
from typing import TypeVar

from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from embedbank.errors import NotFoundError
from embedbank.lifecycle.access import Team
from embedbank.lifecycle.teams import key_hash
from embedbank.lifecycle.usage import Meter, Series
from embedbank.serving.discretion import discreet
from embedbank.serving.limits import BODY_VALUES, Limits, RateLimiter
from embedbank.serving.live import Live
from embedbank.serving.replies import ARROW, EXPECTED, error_reply

T = TypeVar("T")

_PUBLIC = re.compile(r"/|/healthz|/docs|/openapi\.json|/explorer/[\w.]+")


@dataclass(slots=True)
class Call:
    """One request of a team. A route notes here what it read, for the meter."""

    live: Live
    team: Team
    wants_arrow: bool
    kind: str = ""
    name: str = ""
    keys: int = 0

    def read(self, kind: str, name: str, keys: int = 0) -> None:
        """Refuse unless the team may read this."""
        self.team.require(kind, name)
        self.kind, self.name, self.keys = kind, name, keys

    async def open(self, ref: str, make: Callable[[], T], *, variant: Hashable, brief: bool = False) -> T:
        """`Live.open`, without the store's own hints about what else it holds."""
        kind = self.kind
        name = self.name
        try:
            with discreet(ref, NotFoundError):
                return await self.live.open((ref, variant), make, brief=brief)
        finally:
            if name:  # The name may have passed to another team's data while it was being opened.
                self.team.require(kind, name)


@dataclass(frozen=True)
class Post:
    """A route with a body. Its `answer` takes the call, the parts of the `path` and the checked `body`."""

    name: str
    path: re.Pattern[str]
    body: type[BaseModel]
    answer: Callable[..., Awaitable[Response]]


def _check_values(body: bytes) -> None:
    """Each value follows a comma, a colon or a bracket, so counting those outside text needs no parsing."""
    if len(body) > BODY_VALUES and _count_marks(body) > BODY_VALUES:
        without_escapes = body.replace(b"\\\\", b"").replace(b'\\"', b"")
        pieces = without_escapes.split(b'"', 2 * BODY_VALUES)
        if len(pieces) > 2 * BODY_VALUES or _count_marks(b"".join(pieces[::2])) > BODY_VALUES:
            raise HTTPException(413, f"A body may hold {BODY_VALUES:,} values. Send it in several requests.")


def _count_marks(text: bytes) -> int:
    return len(text) - len(text.translate(None, b",:[{"))


class Guard:
    """ASGI middleware. It calls the `posts` itself, since FastAPI's own work would cost more than most of theirs.

    A body is JSON whatever it is called, so that `curl -d` works.
    """

    def __init__(self, app: ASGIApp, posts: Sequence[Post], *, live: Live, meter: Meter, limits: Limits) -> None:
        self._app, self._posts, self._live, self._meter, self._limits = app, posts, live, meter, limits
        self._limiter = RateLimiter(limits.rate)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        path, headers = scope["path"], dict(scope["headers"])
        if _PUBLIC.fullmatch(path) or (path == "/metrics" and b"authorization" not in headers):
            return await self._app(scope, receive, send)

        started, call, status = time.perf_counter(), None, 500
        post, parts = self._post(path) if scope["method"] == "POST" else (None, ())
        try:
            await self._live.refresh()
            call = Call(self._live, self._team(headers), ARROW.encode() in headers.get(b"accept", b""))
            if wait := self._limiter.wait(call.team.name):
                detail = f"A team may send {self._limits.rate:g} requests a second. Slow down, or send keys in batches."
                raise HTTPException(429, detail, {"Retry-After": str(ceil(wait))})
            body = await self._body(headers, receive)
            if post is None:
                status = await self._through_app(scope, call, receive, send)
                return None
            _check_values(body)
            reply = await post.answer(call, *parts, post.body.model_validate_json(body))
            status = reply.status_code
        except EXPECTED as error:
            reply = error_reply(error)
            status = reply.status_code
        except ClientDisconnect:
            status = 499
            return None
        finally:
            route = post.name if post else getattr(scope.get("route"), "name", "")
            team, kind, name, keys = (call.team.name, call.kind, call.name, call.keys) if call else ("", "", "", 0)
            series = Series(team, route, status, kind, name).identified(self._live.ended)
            self._meter.count(series, keys, time.perf_counter() - started)
        return await reply(scope, receive, send)

    def _post(self, path: str) -> tuple[Post | None, tuple[str, ...]]:
        for post in self._posts:
            if match := post.path.fullmatch(path):
                return post, match.groups()
        return None, ()

    def _team(self, headers: dict[bytes, bytes]) -> Team:
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer":
            detail = "Send your team's key in the header `Authorization: Bearer KEY`."
        elif (team := self._live.teams.get(key_hash(key.strip()))) is None:
            detail = "This key is unknown or revoked. `embedbank team rotate TEAM` makes a new one."
        else:
            return team
        raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})

    async def _body(self, headers: dict[bytes, bytes], receive: Receive) -> bytes:
        limit, parts, size = self._limits.body_bytes, [], 0
        declared = int(headers.get(b"content-length", 0))
        while max(size, declared) <= limit:
            message = await receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            parts.append(message["body"])
            size += len(parts[-1])
            if not message.get("more_body") and size <= limit:
                return b"".join(parts)
        raise HTTPException(413, f"A body may have {limit:,} bytes. Send it in several requests.")

    async def _through_app(self, scope: Scope, call: Call, receive: Receive, send: Send) -> int:
        status = 500

        async def watch(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        scope["call"] = call
        await self._app(scope, receive, watch)
        return status
