"""A team's request as a route sees it, and the router that routes are declared on."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Annotated, TypeVar

from fastapi import APIRouter, Depends, Request, Security
from fastapi.security import HTTPBearer

from embedbank.catalog.identity import Named
from embedbank.errors import ConflictError, NotFoundError
from embedbank.lifecycle.access import Team
from embedbank.serving.error_replies import REFUSALS, hiding_names
from embedbank.serving.limits import Limits
from embedbank.serving.live import LiveStore
from embedbank.serving.schemas.common import ErrorReply

T = TypeVar("T")


@dataclass(slots=True)
class TeamCall:
    """One request of a team.

    For the usage counts, `keys_read` has the kind and name of all that it read. `kind` and `name` are the last of them.
    """

    live: LiveStore
    limits: Limits
    team: Team
    wants_arrow: bool
    kind: str = ""
    name: str = ""
    keys_read: dict[Named, int] = field(default_factory=dict)

    def authorize(self, kind: str, name: str, keys: int = 0) -> None:
        """Raise `NotFoundError` unless the team may read this table, embedding or model, and record the read."""
        self.team.require(kind, name)
        self.kind = kind
        self.name = name
        self.keys_read[kind, name] = keys

    async def open(self, ref: str, make: Callable[[], T], *, variant: Hashable, brief: bool = False) -> T:
        """Open what was last authorized, through `LiveStore.open`. Errors do not suggest the store's other names."""

        def make_hiding_names() -> T:
            with hiding_names(ref, (NotFoundError, ConflictError)):
                return make()

        try:
            return await self.live.open((ref, variant), make_hiding_names, brief=brief)
        finally:
            if self.name:  # The name may have passed to another team's data while it was being opened.
                self.team.require(self.kind, self.name)


async def _current_call(request: Request) -> TeamCall:
    return request.scope["call"]


CurrentCall = Annotated[TeamCall, Depends(_current_call)]


def team_router(heading: str = "Embeddings") -> APIRouter:
    """A router whose OpenAPI document has the team's key, which the middleware checks, and the possible refusals.

    /docs lists its routes under `heading`.
    """
    return APIRouter(
        tags=[heading],
        dependencies=[Security(HTTPBearer(scheme_name="key", auto_error=False))],
        responses={
            status: {
                "model": ErrorReply,
                "description": meaning,
                "content": {"application/json": {"example": ErrorReply(error=error, detail=detail)}},
            }
            for status, (meaning, error, detail) in REFUSALS.items()
        },
    )
