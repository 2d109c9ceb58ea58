"""The bodies of the routes that find entities, give their features and draw their map."""

from typing import Annotated, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from embedbank.aliases import Array, Json
from embedbank.analysis.describing.segments import MAX_SEGMENTS
from embedbank.serving import limits
from embedbank.serving.schemas.common import At, Key, Name, Show, Strict, VersionId, documented_as, example_body

SEARCH_CHARACTERS = 500
SEARCH_WORDS = 20


class FindRequest(Strict):
    model_config = example_body({"text": "pro 7", "k": 2})
    text: str = Field(max_length=SEARCH_CHARACTERS, description="Words to look for. Blank text matches every entity.")
    k: int = Field(10, ge=1, le=limits.K, strict=True, description="The most entities to give.")
    show: Show = Field([])
    at: At = None


class Entity(TypedDict):
    key: Annotated[Key, Field(description="The entity's key.")]
    features: Annotated[Json, Field(description="The features that were asked for. Null is a missing value.")]
    known: NotRequired[Annotated[bool, Field(description="From `features`: whether it has a vector of its own.")]]


class EntitiesReply(VersionId):
    entities: Annotated[list[Entity], Field(description="In the order of the keys, or the best match first.")]


class FindReply(EntitiesReply):
    total: Annotated[int, Field(description="How many entities match.")]
    matched: Annotated[list[str], Field(description="The features in which the given entities hold a word.")]


class FeaturesRequest(Strict):
    model_config = example_body({"keys": [7, 8]})
    keys: list[Key] = Field(max_length=limits.LOOKUP_KEYS, fail_fast=True, description="The entities.")
    show: Show | None = Field(None, description="The features to give. The default is all that the team may read.")
    at: At = None


class MapRequest(Strict):
    model_config = example_body({"keys": [7, 8], "sample": False})
    method: Literal["pca", "tsne"] = Field("pca", description="PCA keeps large distances, and t-SNE close groups.")
    colour: Name | None = Field(None, description="A feature to give with each point.")
    segments: int | None = Field(
        None, ge=2, le=MAX_SEGMENTS, strict=True, description="In place of `colour`: each point's segment of so many."
    )
    keys: list[Key] = Field(
        [],
        max_length=limits.LOOKUP_KEYS,
        fail_fast=True,
        description="Entities to place, ahead of the sample. Those without a vector of their own are left out.",
    )
    sample: bool = Field(True, description="False gives only `keys`, at their places in the same plane.")
    at: At = None


class MapLegend(TypedDict):
    kind: Annotated[Literal["categories", "range"], Field(description="A range is of numbers or times.")]
    values: Annotated[list[object], Field(description="Ascending: common categories, or quantiles (5% to 95%).")]


class MapReply(VersionId):
    keys: Annotated[list[Key], Field(description="The entity of each point.")]
    x: Annotated[Array, documented_as(list[float]), Field(description="Each point's first coordinate.")]
    y: Annotated[Array, documented_as(list[float]), Field(description="Each point's second coordinate.")]
    colour: Annotated[list[object] | None, Field(description="Each point's feature or segment, if one was asked for.")]
    legend: Annotated[MapLegend | None, Field(description="For `colour`. A feature's is the same in every version.")]
    explained: Annotated[float | None, Field(description="The share of the variance that PCA shows. Null for t-SNE.")]
