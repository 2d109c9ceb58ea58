"""The reply that tells an owner who reads what it owns."""

from typing import Annotated, Literal

from pydantic import Field
from typing_extensions import TypedDict


class ReadingTeam(TypedDict):
    team: Annotated[str, Field(description="The team's name.")]
    access: Annotated[Literal["owner", "granted"], Field(description="Why the team may read it.")]
    pinned: Annotated[int | None, Field(description="The release that it is served. Null if a change reaches it.")]
    requests: Annotated[int, Field(description="Its answered requests, over all time.")]
    keys_read: Annotated[int, Field(description="The keys, queries and rows in those.")]
    last_read: Annotated[str | None, Field(description="The time of the latest, or null if there has been none.")]


class Owned(TypedDict):
    kind: Annotated[str, Field(description="`embedding`, `table` or `model`.")]
    name: Annotated[str, Field(description="Its name.")]
    teams: Annotated[list[ReadingTeam], Field(description="The teams that may read it.")]
    models: Annotated[int, Field(description="How many versions of models in the store read it, whoever owns them.")]
    training_sets: Annotated[int, Field(description="How many saved training sets read it.")]
    encoders: Annotated[int, Field(description="How many versions of embeddings compute their vectors from it.")]


class ReadersReply(TypedDict):
    owned: Annotated[list[Owned], Field(description="Each thing that this team owns.")]
