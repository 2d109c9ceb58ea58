"""The bodies of searches for neighbours."""

from typing import Annotated, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from embedbank.aliases import Json
from embedbank.analysis.neighbours.exact import Metric
from embedbank.serving import limits
from embedbank.serving.schemas.common import At, IndexedAt, Key, Name, Show, Strict, VersionId, Where, example_body


class SearchOptions(Strict):
    k: int = Field(10, ge=1, le=limits.K, strict=True, description="How many neighbours each query gets.")
    metric: Metric = Field("cosine", description="How nearness is measured. See `score` in the reply.")
    at: At = None
    where: Where = None
    show: Show = Field([])
    exact: bool = Field(False, description="Compare with every vector. Over 50,000 are otherwise searched by index.")


class NeighboursRequest(SearchOptions):
    model_config = example_body({"keys": [7], "k": 2})
    keys: list[Key] | None = Field(
        None, max_length=limits.QUERIES, fail_fast=True, description="The entities to search from. Or give `vectors`."
    )
    vectors: list[Annotated[list[float | None], Field(fail_fast=True)]] | None = Field(
        None, max_length=limits.QUERIES, fail_fast=True, description="Vectors of this embedding's space to search from."
    )


class SearchRequest(SearchOptions):
    model_config = example_body({"texts": ["my card has not arrived"], "k": 2})
    texts: list[str] | None = Field(
        None, max_length=limits.QUERIES, fail_fast=True, description="A text for each query. Or give `rows`."
    )
    rows: list[dict[Name, object]] | None = Field(
        None,
        max_length=limits.QUERIES,
        fail_fast=True,
        description="A row for each query, with columns of the embedding's table. One that is left out is missing.",
    )


class Neighbour(TypedDict):
    key: Annotated[Key, Field(description="The entity's key.")]
    score: Annotated[
        float | None,
        Field(
            description="For `cosine`, from -1 to 1, where 1 is the same direction. For `dot`, the inner product: "
            "higher is nearer. For `l2`, the distance: lower is nearer. It ranks entities, and is no probability."
        ),
    ]
    features: NotRequired[Annotated[Json, Field(description="The features that `show` named.")]]


class NeighboursReply(VersionId):
    neighbours: Annotated[
        list[list[Neighbour]], Field(description="For each query, up to `k` entities, nearest first.")
    ]
    indexed_at: NotRequired[IndexedAt]
