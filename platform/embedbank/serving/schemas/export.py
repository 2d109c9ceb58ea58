"""The bodies of a page of an embedding's keys or vectors."""

from typing import Annotated, NotRequired

from pydantic import Field

from embedbank.aliases import Array
from embedbank.serving.schemas.common import At, IndexedAt, Key, Strict, VersionId, documented_as, example_body


class PageRequest(Strict):
    model_config = example_body({"offset": 0, "limit": 2})
    offset: int = Field(0, ge=0, lt=2**62, strict=True, description="How many entities to skip.")
    limit: int | None = Field(
        None, ge=1, lt=2**62, strict=True, description="How many to give. The default is as many as a reply may hold."
    )
    at: At = None


class KeysReply(VersionId):
    key: Annotated[str, Field(description="The name of the ID column.")]
    count: Annotated[int, Field(description="The number of entities in all. Go on until `offset` reaches it.")]
    keys: Annotated[list[Key], Field(description="This page's keys, in the version's own order.")]
    indexed_at: NotRequired[IndexedAt]


class ExportReply(KeysReply):
    vectors: Annotated[Array, documented_as(list[list[float]]), Field(description="The vector of each of `keys`.")]
