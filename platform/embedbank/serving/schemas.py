"""The bodies of requests and replies. Both also make the OpenAPI document.

Requests are pydantic models, which check them. Replies are TypedDicts, which mypy checks and orjson writes directly,
NumPy arrays included.
"""

from collections.abc import Sequence
from typing import Annotated, Literal, NotRequired

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema
from pydantic_core import core_schema
from typing_extensions import TypedDict  # Before Python 3.12, pydantic refuses the one in `typing`.

from embedbank.aliases import Array, Json
from embedbank.analysis.neighbours.exact import Metric
from embedbank.learning.input_types import Input
from embedbank.learning.predictions import StaleTable
from embedbank.serving import limits


def documented_as(shape: object) -> GetPydanticSchema:
    return GetPydanticSchema(lambda _, handler: handler(shape))


_KEY = core_schema.union_schema(
    [core_schema.int_schema(strict=True), core_schema.str_schema(strict=True), core_schema.float_schema(strict=True)],
    mode="left_to_right",
    custom_error_type="key_type",
    custom_error_message="A key is an integer or text",
)
Key = Annotated[int | str, GetPydanticSchema(lambda *_: _KEY)]
Name = Annotated[str, Field(max_length=512)]
At = Annotated[Name | None, Field(description="An ISO time. The default is now.", examples=["2025-04-01"])]
IndexedAt = Annotated[str, Field(description="For an encoder, such as a profile: the time of these vectors.")]
JsonValues = Annotated[Array | Sequence[object], documented_as(list[object])]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


def example_body(body: Json) -> ConfigDict:
    """The `model_config` that gives a request its example in /docs."""
    return ConfigDict(json_schema_extra={"examples": [body]})


class LookupRequest(Strict):
    model_config = example_body({"keys": [7, 8]})
    keys: list[Key | None] = Field(max_length=limits.LOOKUP_KEYS, fail_fast=True, examples=[[7, 8]])
    at: At = None


class NeighboursRequest(Strict):
    keys: list[Key] | None = Field(
        None, max_length=limits.QUERIES, fail_fast=True, description="Give this or `vectors`.", examples=[[7]]
    )
    vectors: list[Annotated[list[float | None], Field(fail_fast=True)]] | None = Field(
        None, max_length=limits.QUERIES, fail_fast=True
    )
    k: int = Field(10, ge=1, le=limits.K, strict=True)
    metric: Metric = "cosine"
    at: At = None
    where: dict[Name, object] | None = Field(
        None, max_length=20, description='Features that neighbours must have: `{"plan": "pro", "age": {">": 60}}`.'
    )
    show: list[Name] = Field(
        [], max_length=limits.FEATURES, fail_fast=True, description="Features to give with each neighbour."
    )
    exact: bool = Field(False, description="Compare with every vector, however many there are.")


class MapRequest(Strict):
    method: Literal["pca", "tsne"] = "pca"
    colour: Name | None = Field(None, description="A feature to give with each point.")
    keys: list[Key] = Field(
        [], max_length=limits.QUERIES, fail_fast=True, description="Entities to place, ahead of the sample."
    )
    at: At = None


class PredictRequest(Strict):
    rows: list[dict[Name, object]] = Field(
        max_length=limits.ROWS, fail_fast=True, description="Objects shaped like the model's labels."
    )
    at: At = None


class OnlineRequest(BaseModel):
    entities: dict[Name, Annotated[list[Key | None], Field(max_length=limits.LOOKUP_KEYS, fail_fast=True)]] = Field(
        max_length=20
    )
    features: list[Name] = Field([], max_length=limits.FEATURES, fail_fast=True, description="As `view:feature`.")
    feature_service: Name | None = Field(None, description="A feature service in Feast's registry.")
    full_feature_names: bool = False


class ErrorReply(TypedDict):
    error: Annotated[str, Field(description="The exception that the same call raises in Python.")]
    detail: str


class VersionId(TypedDict):
    name: Annotated[str, Field(description="The embedding's name.")]
    version: Annotated[
        int | None, Field(description="The version that was read. Null for a table's column, and before the first.")
    ]
    space: Annotated[
        int | None,
        Field(description="Vectors are comparable only if their `name` and `space` are equal. Null for a column."),
    ]
    release: Annotated[
        int | None,
        Field(description="Ask for `user@r12` to read release 12 again. Null for a column, or a version by number."),
    ]


EXAMPLE_ID: Json = {"name": "user", "version": 3, "space": 1, "release": 12}
"""The start of each example of a reply about an embedding."""


class LookupReply(VersionId):
    vectors: Annotated[JsonValues, documented_as(list[list[float] | None])]
    status: list[Literal["found", "fallback", "missing"]]


class Neighbour(TypedDict):
    key: Key
    score: Annotated[float | None, Field(description="A similarity, or for `l2` a distance.")]
    features: NotRequired[Json]


class NeighboursReply(VersionId):
    neighbours: Annotated[list[list[Neighbour]], Field(description="For each query, nearest first.")]
    indexed_at: NotRequired[Annotated[str, Field(description="For a profile: the time of the neighbours' vectors.")]]


class MapReply(VersionId):
    keys: list[Key]
    x: Annotated[Array, documented_as(list[float])]
    y: Annotated[Array, documented_as(list[float])]
    colour: list[object] | None
    explained: Annotated[float | None, Field(description="The share of the variance that PCA shows.")]


class Ownership(TypedDict):
    owner: str | None
    description: str | None


class EmbeddingSummary(VersionId, Ownership):
    key: str
    dim: int
    count: int | None
    as_of: str | None


class EmbeddingsReply(TypedDict):
    team: str
    embeddings: list[EmbeddingSummary]


class EmbeddingDescription(EmbeddingSummary):
    versions: list[Json]
    models: Annotated[list[Json], Field(description="The models that use it, of those that this team may read.")]
    teams: Annotated[list[Json], Field(description="Who may read it. Only its owner sees other teams.")]
    features: Annotated[list[str], Field(description="What `where`, `show` and `colour` may name.")]
    sample: list[Key]


class TableSummary(Ownership):
    name: str
    keys: Sequence[str]
    features: Sequence[str]


class ModelId(TypedDict):
    name: str
    version: int
    classes: Sequence[object] | None
    positive_class: Annotated[object, Field(description="The class whose probability a binary model gives.")]


class PredictionNotes(ModelId):
    unknown: Annotated[Json, Field(description="By column, categories and IDs that the model did not learn from.")]
    stale: Annotated[bool, Field(description="An event table ended long before some rows, so entities seem gone.")]
    stale_tables: Annotated[list[StaleTable], Field(description="Those tables, if this team may read them.")]


class PredictReply(PredictionNotes):
    predictions: Annotated[Array, documented_as(list[float] | list[list[float]])]


class ModelDescription(ModelId):
    kind: Literal["binary", "multiclass", "regression"]
    inputs: list[str]
    columns: list[Input]
    time: Annotated[str | None, Field(description="The column that says when a row is asked. The default is now.")]
    timezone: Annotated[str | None, Field(description="The zone of times that have none. Null is UTC.")]
    reading: Annotated[Json, Field(description="How the labels were read: null markers, date order, decimal mark.")]


class OnlineColumn(TypedDict):
    values: JsonValues
    statuses: list[Literal["PRESENT", "NOT_FOUND"]]
    event_timestamps: list[str]


class OnlineReply(TypedDict):
    results: list[OnlineColumn]
    metadata: Annotated[dict[str, list[str]], Field(description="`feature_names` names the results: keys first.")]
