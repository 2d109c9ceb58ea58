"""The shared parts of requests and replies, and the bodies of lookups, searches, models and Feast's route.

Requests are pydantic models, which check them. Replies are TypedDicts, which mypy checks and orjson writes directly,
NumPy arrays included. Both make the OpenAPI document, so every field has a description.
"""

from collections.abc import Sequence
from typing import Annotated, Literal, NotRequired

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema
from pydantic_core import core_schema
from typing_extensions import TypedDict  # Before Python 3.12, pydantic refuses the one in `typing`.

from embedbank.aliases import Array, Json
from embedbank.analysis.neighbours.exact import Metric
from embedbank.learning.input_types import InputType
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
At = Annotated[
    Name | None,
    Field(description="An ISO time: answer from what was known then. The default is now.", examples=["2025-04-01"]),
]
IndexedAt = Annotated[str, Field(description="For an encoder, such as a profile: the time of these vectors.")]
JsonValues = Annotated[Array | Sequence[object], documented_as(list[object])]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


def example_body(body: Json) -> ConfigDict:
    """The `model_config` that gives a request its example in /docs."""
    return ConfigDict(json_schema_extra={"examples": [body]})


Where = Annotated[
    dict[Name, object] | None,
    Field(
        max_length=20,
        description="For each feature, the value that an answer must have, a list of values, or comparisons with `==`, "
        '`!=`, `<`, `<=`, `>`, `>=`, `in` and `not in`: `{"plan": "pro", "age": {">": 60}}`. '
        "Needs a grant of its table.",
    ),
]
Show = Annotated[
    list[Name],
    Field(
        max_length=limits.FEATURES,
        fail_fast=True,
        description="Features to give with each answer, as `table:column` or `column`. Needs a grant of their table.",
    ),
]


class LookupRequest(Strict):
    model_config = example_body({"keys": [7, 8]})
    keys: list[Key | None] = Field(max_length=limits.LOOKUP_KEYS, fail_fast=True, description="Integers or text.")
    at: At = None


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


class PredictRequest(Strict):
    model_config = example_body({"rows": [{"user_id": 7}, {"user_id": 8}]})
    rows: list[dict[Name, object]] = Field(
        max_length=limits.ROWS, fail_fast=True, description="An object for each row, with the model's `inputs`."
    )
    at: At = Field(None, description="When to ask rows that have no time column. The default is now.")


class OnlineRequest(BaseModel):
    model_config = example_body({"entities": {"user_id": [7]}, "features": ["usage:minutes"]})
    entities: dict[Name, Annotated[list[Key | None], Field(max_length=limits.LOOKUP_KEYS, fail_fast=True)]] = Field(
        max_length=20, description="The keys under each join key's name, in lists of one length."
    )
    features: list[Name] = Field([], max_length=limits.FEATURES, fail_fast=True, description="As `view:feature`.")
    feature_service: Name | None = Field(None, description="A feature service in Feast's registry, for its features.")
    full_feature_names: bool = Field(False, description="Name each result `view__feature`.")


class ErrorReply(TypedDict):
    error: Annotated[str, Field(description="The exception that the same call raises in Python.")]
    detail: Annotated[str, Field(description="What is wrong, and what to do about it.")]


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
    vectors: Annotated[
        JsonValues,
        documented_as(list[list[float] | None]),
        Field(description="A float32 vector for each key, in the order asked, or null where it is `missing`."),
    ]
    status: Annotated[
        list[Literal["found", "fallback", "missing"]],
        Field(
            description="`found`: the key's own vector. `fallback`: the key is unknown, and got the vector of all "
            "unknown keys. `missing`: the key is null, or `at` is before the first version."
        ),
    ]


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


class ModelId(TypedDict):
    name: Annotated[str, Field(description="The model's name.")]
    version: Annotated[int, Field(description="Its version. Ask for `churn@2` to keep to one.")]
    classes: Annotated[Sequence[object] | None, Field(description="The target's values. Null for a regression.")]
    positive_class: Annotated[object, Field(description="The class whose probability a binary model gives.")]


class StaleEvents(TypedDict):
    table: Annotated[str, Field(description="The event table's name.")]
    last_event: Annotated[str | None, Field(description="The time of its last event, or null if it has none.")]


class PredictionNotes(ModelId):
    unknown: Annotated[Json, Field(description="By column, categories and IDs that the model did not learn from.")]
    stale: Annotated[
        bool,
        Field(description="An event table ended long before some rows, so entities seem gone. Check before you act."),
    ]
    stale_tables: Annotated[
        list[StaleTable],
        documented_as(list[StaleEvents]),
        Field(description="Those tables, if the team may read them."),
    ]


class PredictReply(PredictionNotes):
    predictions: Annotated[
        Array,
        documented_as(list[float] | list[list[float]]),
        Field(
            description="For each row. Binary: the probability of `positive_class`, so of rows that get 0.2, about "
            "one in five should have it. Multiclass: a probability for each of `classes`, adding up to 1. "
            "Regression: the target's value, in its own unit."
        ),
    ]


class InputColumn(TypedDict):
    name: Annotated[str, Field(description="The column's name.")]
    type: Annotated[InputType, Field(description="How its values are read. `ids` is a list of IDs.")]
    categories: Annotated[list[str] | None, Field(description="For a category, the values that the model knows.")]
    dim: Annotated[int | None, Field(description="For a vector, its length.")]


class ModelDescription(ModelId):
    kind: Annotated[Literal["binary", "multiclass", "regression"], Field(description="What the model predicts.")]
    inputs: Annotated[list[str], Field(description="The columns that a row needs.")]
    columns: Annotated[list[InputColumn], Field(description="Those columns, with their types.")]
    time: Annotated[str | None, Field(description="The column that says when a row is asked. The default is now.")]
    timezone: Annotated[str | None, Field(description="The zone of times that have none. Null is UTC.")]
    reading: Annotated[Json, Field(description="How the labels were read: null markers, date order, decimal mark.")]


class ModelsReply(TypedDict):
    models: Annotated[list[ModelDescription], Field(description="The newest version of each model.")]


class OnlineColumn(TypedDict):
    values: Annotated[
        JsonValues,
        Field(
            description="One for each entity. Times are seconds since 1970, bytes are Base64, numbers that are not "
            "finite are text such as `NaN`, and structs and maps are JSON text."
        ),
    ]
    statuses: Annotated[
        list[Literal["PRESENT", "NOT_FOUND"]], Field(description="`NOT_FOUND`: an unknown key, or a row past its TTL.")
    ]
    event_timestamps: Annotated[list[str], Field(description="The time of each row, or 1970 where there is none.")]


class OnlineMetadata(TypedDict):
    feature_names: Annotated[list[str], Field(description="The name of each of `results`.")]


class OnlineReply(TypedDict):
    results: Annotated[list[OnlineColumn], Field(description="A column for each join key, then for each feature.")]
    metadata: Annotated[OnlineMetadata, Field(description="What the columns are.")]


class HealthReply(TypedDict):
    status: Annotated[Literal["ok"], Field(description="Always `ok`.")]
