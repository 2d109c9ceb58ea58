"""The bodies of predictions, and the description of a model."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field
from typing_extensions import TypedDict

from embedbank.aliases import Array, Json
from embedbank.learning.input_types import InputType
from embedbank.learning.predictions import StaleTable
from embedbank.serving import limits
from embedbank.serving.arrow_bodies import ArrowRequest
from embedbank.serving.schemas.common import At, Name, documented_as, example_body


class PredictRequest(ArrowRequest):
    model_config = example_body({"rows": [{"user_id": 7}, {"user_id": 8}]})
    rows: list[dict[Name, object]] | None = Field(
        None,
        max_length=limits.ROWS,
        fail_fast=True,
        description="An object for each row, with the model's `inputs`. Left out of an Arrow body.",
    )
    at: At = Field(None, description="When to ask rows that have no time column. The default is now.")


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
    max_rows: Annotated[int, Field(description="The most rows of one prediction, in Arrow.")]
    max_bytes: Annotated[int, Field(description="The most bytes of one request's body.")]


class ModelsReply(TypedDict):
    models: Annotated[list[ModelDescription], Field(description="The newest version of each model.")]
