"""How routes are declared to FastAPI, which documents them all, and handed to the guard."""

from typing import Annotated, Any, get_type_hints

from fastapi import APIRouter, Depends, Request
from fastapi.routing import APIRoute

from embedbank.serving.guard import Call, Post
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


def closed_router() -> APIRouter:
    """A router whose routes need a team's key."""
    refusals: dict[int | str, dict[str, Any]] = {
        status: {"model": Problem, "description": text} for status, text in _REFUSALS.items()
    }
    return APIRouter(responses=refusals)


def posts_of(router: APIRouter) -> list[Post]:
    routes = [route for route in router.routes if isinstance(route, APIRoute) and route.methods == {"POST"}]
    return [Post(one.name, one.path_regex, get_type_hints(one.endpoint)["body"], one.endpoint) for one in routes]


async def _caller(request: Request) -> Call:
    return request.scope["call"]


Caller = Annotated[Call, Depends(_caller)]
