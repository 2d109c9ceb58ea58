"""How the routes get their caller and their body from FastAPI."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

import pydantic_core
from fastapi import APIRouter, Depends, Request, Response
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException

from embedbank.serving.guard import Call
from embedbank.serving.replies import ARROW
from embedbank.serving.schemas import Problem

ALSO_ARROW: dict[int | str, dict[str, Any]] = {200: {"content": {ARROW: {}}}}
_REFUSALS = {
    401: "No key, or one that is unknown or revoked.",
    404: "It does not exist, or this team may not read it.",
    413: "The body is too large.",
    422: "The request cannot be used as it is.",
    429: "Too many requests; see Retry-After.",
    503: "The store cannot be read for now.",
}


class _Request(Request):
    async def json(self) -> Any:
        """Pydantic's parser is faster than Python's, and refuses broken Unicode and endless nesting."""
        try:
            return pydantic_core.from_json(await self.body())
        except ValueError as error:
            raise HTTPException(422, f"The body is not JSON: {error}.") from error


class _Route(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def with_our_parser(request: Request) -> Response:
            return await handle(_Request(request.scope, request.receive))

        return with_our_parser


def closed_router() -> APIRouter:
    """A router whose routes need a team's key."""
    refusals: dict[int | str, dict[str, Any]] = {
        status: {"model": Problem, "description": text} for status, text in _REFUSALS.items()
    }
    return APIRouter(route_class=_Route, responses=refusals)


async def _caller(request: Request) -> Call:
    return request.scope["call"]


Caller = Annotated[Call, Depends(_caller)]
