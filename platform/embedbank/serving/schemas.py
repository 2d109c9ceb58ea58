"""The bodies of requests, which are checked, and of replies, which are here for the OpenAPI document."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema
from pydantic_core import core_schema

from embedbank.learning.input_types import Input
from embedbank.learning.predictions import StaleTable
from embedbank.neighbours.exact import Metric
from embedbank.serving import limits

_KEY = core_schema.union_schema(
    [core_schema.int_schema(strict=True), core_schema.str_schema(strict=True), core_schema.float_schema(strict=True)],
    mode="left_to_right",
    custom_error_type="key_type",
    custom_error_message="A key is an integer or text",
)
Key = Annotated[int | str, GetPydanticSchema(lambda *_: _KEY)]
Name = Annotated[str, Field(max_length=512)]
At = Annotated[Name | None, Field(description="An ISO time. The default is now.", examples=["2025-04-01"])]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid")


class LookupRequest(_Request):
    keys: list[Key | None] = Field(max_length=limits.LOOKUP_KEYS, fail_fast=True, examples=[[7, 8]])
    at: At = None


class NeighboursRequest(_Request):
    keys: list[Key] | None = Field(
        None, max_length=limits.QUERIES, fail_fast=True, description="Give this or `vectors`.", examples=[[7]]
    )
    vectors: list[Annotated[list[float | None], Field(fail_fast=True)]] | None = Field(
        None, max_length=limits.QUERIES, fail_fast=True
    )
    k: int = Field(10, ge=1, le=limits.K, strict=True)
    metric: Metric = "cosine"
    at: At = None
    where: dict[Name, Any] | None = Field(
        None, max_length=20, description='Features that neighbours must have: `{"plan": "pro", "age": {">": 60}}`.'
    )
    show: list[Name] = Field(
        [], max_length=limits.FEATURES, fail_fast=True, description="Features to give with each neighbour."
    )
    exact: bool = Field(False, description="Compare with every vector, however many there are.")


class MapRequest(_Request):
    method: Literal["pca", "tsne"] = "pca"
    colour: Name | None = Field(None, description="A feature to give with each point.")
    keys: list[Key] = Field(
        [], max_length=limits.QUERIES, fail_fast=True, description="Entities to place, ahead of the sample."
    )
    at: At = None


class PredictRequest(_Request):
    rows: list[dict[Name, Any]] = Field(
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


class Problem(BaseModel):
    error: str = Field(description="The exception that the same call raises in Python.")
    detail: str


class _OfVersion(BaseModel):
    name: str
    version: int | None = Field(description="Null for a column of a table, and before the first version.")


class LookupReply(_OfVersion):
    vectors: list[list[float] | None]
    status: list[Literal["found", "fallback", "missing"]]


class Neighbour(BaseModel):
    key: Key
    score: float | None = Field(description="A similarity, or for `l2` a distance.")
    features: dict[str, Any] = {}


class NeighboursReply(_OfVersion):
    neighbours: list[list[Neighbour]] = Field(description="For each query, nearest first.")


class MapReply(_OfVersion):
    keys: list[Key]
    x: list[float]
    y: list[float]
    colour: list[Any] | None
    explained: float | None = Field(description="The share of the variance that PCA shows.")


class Summary(_OfVersion):
    key: str
    dim: int
    count: int | None
    as_of: str | None
    owner: str | None
    description: str | None


class Listing(BaseModel):
    team: str
    embeddings: list[Summary]


class Description(Summary):
    versions: list[dict[str, Any]]
    models: list[dict[str, Any]] = Field(description="The models that use it, of those that this team may read.")
    teams: list[dict[str, Any]] = Field(description="Who may read it. Only its owner sees other teams.")
    features: list[str] = Field(description="What `where`, `show` and `colour` may name.")
    sample: list[Key]


class PredictReply(BaseModel):
    name: str
    version: int
    classes: list[Any] | None
    positive_class: Any = Field(description="The class whose probability a binary model gives.")
    predictions: list[float] | list[list[float]]
    unknown: dict[str, list[Any]] = Field(
        description="By column, categories and IDs that the model did not learn from."
    )
    stale: bool = Field(description="An event table ended long before some rows, whose entities look as if they left.")
    stale_tables: list[StaleTable] = Field(description="Those tables, if this team may read them.")


class ModelDescription(BaseModel):
    name: str
    version: int
    kind: Literal["binary", "multiclass", "regression"]
    classes: list[Any]
    positive_class: Any = Field(description="The class whose probability a binary model gives.")
    inputs: list[str]
    columns: list[Input]
    time: str | None = Field(description="The column that says when a row is asked. Without it, rows are asked now.")
    timezone: str | None = Field(description="The zone of times that have none. Null is UTC.")
    reading: dict[str, Any] = Field(
        description="How the labels' text was read: null markers, date order, decimal mark."
    )
