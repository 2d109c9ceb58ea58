"""The bodies of the routes in browsing.py and entities.py."""

from collections.abc import Sequence
from typing import Annotated, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from embedbank.aliases import Array, Json
from embedbank.analysis.describing.segments import MAX_SEGMENTS
from embedbank.serving import limits
from embedbank.serving.routes.readers import ReadingTeam
from embedbank.serving.schemas import At, Key, Name, Show, Strict, VersionId, documented_as, example_body

SEARCH_CHARACTERS = 500
SEARCH_WORDS = 20


class Ownership(TypedDict):
    owner: Annotated[str | None, Field(description="The team that owns it, if one does.")]
    description: Annotated[str | None, Field(description="What its owner wrote about it.")]


class EmbeddingSummary(VersionId, Ownership):
    key: Annotated[str, Field(description="The ID column that its keys belong to.")]
    dim: Annotated[int, Field(description="The length of each vector.")]
    count: Annotated[int | None, Field(description="How many entities it has. The listing has null for a column.")]
    as_of: Annotated[str | None, Field(description="It learned only from what was known before. Null if static.")]


class EmbeddingsReply(TypedDict):
    team: Annotated[str, Field(description="The team whose key was sent.")]
    embeddings: Annotated[list[EmbeddingSummary], Field(description="Each with the version that its name gives.")]
    fingerprint: Annotated[str, Field(description="It changes when the team's grants or its tables' columns do.")]


class EmbeddingDescription(EmbeddingSummary):
    versions: Annotated[
        list[Json],
        Field(
            description="Each stored `version`, with its `as_of`, `count`, `dim`, `space`, `method`, the `residual` of "
            "its alignment, the `sources` that this team may read, and its `state`: current, released or unpromoted."
        ),
    ]
    models: Annotated[
        list[Json],
        Field(description="Each readable `model` that uses it, with its `versions` and whether it `follows` new ones."),
    ]
    teams: Annotated[
        list[ReadingTeam],
        Field(description="Who may read it. Only the owner sees other teams."),
    ]
    features: Annotated[list[str], Field(description="What `where`, `show` and `colour` may name.")]
    encodes_rows: Annotated[bool, Field(description="Whether `search` takes `rows` that are not stored.")]
    encodes_text: Annotated[bool, Field(description="Whether `search` takes `texts`.")]
    sample: Annotated[list[Key], Field(description="A few of its keys.")]


class DiffReply(VersionId):
    old: Annotated[str, Field(description="The version in `against`.")]
    new: Annotated[str, Field(description="The version in `ref`.")]
    shared: Annotated[int, Field(description="How many keys both have.")]
    gained: Annotated[int, Field(description="How many only the new one has.")]
    lost: Annotated[int, Field(description="How many only the old one has.")]
    gained_keys: Annotated[list[Key], Field(description="Up to ten of those gained.")]
    lost_keys: Annotated[list[Key], Field(description="Up to ten of those lost.")]
    overlap: Annotated[float | None, Field(description="The share of an entity's ten nearest that stay, on average.")]
    drift: Annotated[
        float | None,
        Field(description="The mean cosine distance after the best rotation: 0 is unchanged, and 1 unrelated."),
    ]
    raw_drift: Annotated[float | None, Field(description="The same as stored. Null if the dimensions differ.")]
    residual: Annotated[float | None, Field(description="The relative error that the best rotation leaves.")]
    moved: Annotated[list[Json], Field(description="The `key` and `drift` of the ten that moved most.")]


class TableSummary(Ownership):
    name: Annotated[str, Field(description="The table's name.")]
    keys: Annotated[Sequence[str], Field(description="Its key or ID columns.")]
    features: Annotated[Sequence[str], Field(description="Its other columns, without its times.")]


class TablesReply(TypedDict):
    tables: Annotated[list[TableSummary], Field(description="In order of name.")]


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
