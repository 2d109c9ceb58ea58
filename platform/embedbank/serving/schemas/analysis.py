"""The bodies of look-alikes, segments and why."""

from typing import Annotated, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from embedbank.aliases import Array, Json
from embedbank.analysis.describing.segments import MAX_SEGMENTS
from embedbank.serving import limits
from embedbank.serving.schemas.common import At, Key, Show, Strict, VersionId, Where, documented_as, example_body

_MOST_SHARED = 100


class LookalikesRequest(Strict):
    model_config = example_body({"seeds": [7, 8], "k": 2})
    seeds: list[Key] = Field(
        min_length=1, max_length=limits.LOOKUP_KEYS, fail_fast=True, description="The entities to find more of."
    )
    k: int = Field(100, ge=1, le=limits.ROWS, strict=True, description="How many entities to find.")
    where: Where = None
    show: Show = Field([])
    at: At = None


class Lookalike(TypedDict):
    key: Annotated[Key, Field(description="The entity's key. It is never a seed.")]
    score: Annotated[float, Field(description="The cosine, from -1 to 1, with the direction of its group of seeds.")]
    features: Annotated[Json, Field(description="The features in `show`.")]


class LookalikesReply(VersionId):
    lookalikes: Annotated[list[Lookalike], Field(description="The highest score first.")]
    unknown_seeds: Annotated[int, Field(description="How many seeds the version lacks. They were left out.")]


class SegmentsRequest(Strict):
    model_config = example_body({"count": 2})
    count: int = Field(8, ge=2, le=MAX_SEGMENTS, strict=True, description="The number of segments.")
    members: bool = Field(False, description="Also give every entity's segment. Arrow always does.")
    at: At = None


class Difference(TypedDict):
    feature: Annotated[str, Field(description="A column, or a summary of events such as `orders:mean price`.")]
    value: Annotated[object, Field(description="The value that the segment has more often. Null for an amount.")]
    inside: Annotated[float, Field(description="The share of the segment that has the value, or its median amount.")]
    outside: Annotated[float, Field(description="The same for the other entities.")]
    strength: Annotated[float, Field(description="From 0 to 1: how well this alone tells members from the others.")]
    text: Annotated[str, Field(description="The difference in a few words.")]


class Segment(TypedDict):
    segment: Annotated[int, Field(description="Its number, from 0 for the largest.")]
    size: Annotated[int, Field(description="How many entities it has.")]
    name: Annotated[str, Field(description="Its strongest differences in words.")]
    differences: Annotated[list[Difference], Field(description="What sets it apart, strongest first.")]
    sample: Annotated[list[Key], Field(description="Up to ten of its entities, drawn at random.")]


class Members(TypedDict):
    keys: Annotated[list[Key], Field(description="Every entity.")]
    segments: Annotated[Array, documented_as(list[int]), Field(description="The segment of each.")]


class SegmentsReply(VersionId):
    segments: Annotated[list[Segment], Field(description="The largest first.")]
    members: NotRequired[Annotated[Members, Field(description="If they were asked for.")]]


class WhyRequest(Strict):
    model_config = example_body({"first": 7, "second": 8})
    first: Key = Field(description="One entity.")
    second: Key = Field(description="Another entity.")
    k: int = Field(10, ge=1, le=_MOST_SHARED, strict=True, description="The most things to list.")
    at: At = None


class Shared(TypedDict):
    feature: Annotated[str, Field(description="A column, or a summary of events such as `orders:mean price`.")]
    in_common: Annotated[str, Field(description="The value that both have, or their two close amounts.")]
    share: Annotated[float, Field(description="The share of all entities with that value, or an amount in between.")]


class WhyReply(VersionId):
    shared: Annotated[list[Shared], Field(description="The rarest first.")]
