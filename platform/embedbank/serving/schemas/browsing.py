"""The descriptions of embeddings and tables, and of what changed between two versions."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field
from typing_extensions import TypedDict

from embedbank.aliases import Json
from embedbank.serving.schemas.common import Key, VersionId
from embedbank.serving.schemas.readers import ReadingTeam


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
