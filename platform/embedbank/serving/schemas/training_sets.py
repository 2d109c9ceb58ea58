"""The bodies of a training set and of its plan."""

from typing import Annotated, Literal

from pydantic import Field
from typing_extensions import TypedDict

from embedbank.aliases import Json
from embedbank.serving import limits
from embedbank.serving.arrow_bodies import ArrowRequest
from embedbank.serving.schemas.common import At, JsonValues, Name, Strict, example_body

Number = Annotated[int, Field(ge=0, lt=10**9, strict=True)]
_FEATURES = """\
Each is text or an object. Text is `user` (an embedding: each row gets the version of its time), `user@r12` (the same, \
from release 12), `user@3` (one version for all rows), `usage:minutes` or `usage:*` (the newest row known by then).

An object starts with its kind:
- `{"window": "tickets", "by": "user_id", "agg": "count", "over": "30d"}` aggregates earlier events. `agg` may be \
`count`, `active_days`, `since_first` or `since_last`, or with a `column`: `sum`, `mean`, `min`, `max`, `std`, `last`, \
`recent` or `distinct`. `where` filters the events.
- `{"history": "orders", "by": "user_id", "embedding": "item"}` is the mean vector of the items of earlier events. It \
also takes `column`, `agg`, `weight`, `half_life`, `over` and `where`.
- `{"pool": "basket", "embedding": "item"}` is the mean vector of a label column that lists IDs.
- `{"calendar": ["hour", "weekday"], "timezone": "Europe/Paris", "country": "FR"}` takes parts of the row's time.
- `{"vectors": "user", "key": "buyer_id"}` and `{"columns": "usage", "key": "buyer_id"}` match on another label column.

`name` names the result, or for `calendar` and `columns`, `prefix` does."""


class PlanRequest(Strict):
    model_config = example_body({"features": ["user", "usage:minutes"]})
    features: list[Annotated[str, Field(max_length=4096)] | Json] = Field(
        max_length=limits.FEATURES, fail_fast=True, description=_FEATURES
    )
    keys: dict[Name, Name] = Field(
        {}, max_length=limits.FEATURES, description="Maps the store's key columns to those of the labels."
    )
    full_names: bool = Field(False, description="Put the table's name before its columns, as in `usage__minutes`.")
    allow_leakage: bool = Field(False, description="Join `user@3` even to rows from before its `as_of`.")
    releases: dict[Name, Number] = Field(
        {},
        max_length=limits.FEATURES,
        description="The release to read of each embedding. The default is the team's pin, or else the current one.",
    )


class TrainingSetRequest(PlanRequest, ArrowRequest):
    model_config = example_body(
        {
            "features": ["user", "usage:minutes"],
            "labels": {"user_id": [7, 8], "time": ["2025-03-01", "2025-04-01T12:00Z"]},
            "time": "time",
        }
    )
    labels: dict[Name, Annotated[list[object], Field(max_length=limits.ROWS)]] = Field(
        {}, max_length=limits.FEATURES, description="The rows, as a list for each column. Left out of an Arrow body."
    )
    time: Name | None = Field(
        None, description="The column that says when each row is asked. UTC unless it has a zone."
    )
    at: At = Field(None, description="One ISO time for all rows, or `now`. Features with a history need it or `time`.")
    revisions: list[Number] | None = Field(
        None, max_length=10 * limits.FEATURES, description="From the plan: read the tables as they were then."
    )
    date_columns: list[Name] = Field(
        [], max_length=limits.FEATURES, description="Date columns that were not sent: one may be a forgotten `time`."
    )
    targets: list[Name] = Field(
        [], max_length=20, description="Label columns with outcomes. Vectors that learned those are refused."
    )


class ReleaseRead(TypedDict):
    name: Annotated[str, Field(description="The embedding's name.")]
    space: Annotated[int, Field(description="Vectors are comparable only if their `name` and `space` are equal.")]
    release: Annotated[int | None, Field(description="The release's number. Null for a version asked for by number.")]
    versions: Annotated[list[int], Field(description="Its versions, in order of `as_of`.")]


class TableRead(TypedDict):
    name: Annotated[str, Field(description="The table's name.")]
    revision: Annotated[int, Field(description="The revision that is read, or 0 for a view declared to Feast.")]


class Sources(TypedDict):
    embeddings: Annotated[list[ReleaseRead], Field(description="The embeddings that the features read.")]
    tables: Annotated[list[TableRead], Field(description="The tables that they read, of those that the team may.")]


class PlanReply(Sources):
    inputs: Annotated[list[str], Field(description="The label columns to send, besides the time.")]
    keys: Annotated[list[str], Field(description="Those of `inputs` that are keys.")]
    outputs: Annotated[list[str], Field(description="The columns that come back.")]
    releases: Annotated[dict[str, int], Field(description="Send this with each piece, so that no promotion shows.")]
    revisions: Annotated[list[int], Field(description="Send this with each piece, so that no later write shows.")]
    timed: Annotated[bool, Field(description="Whether any value depends on the row's time.")]
    learned_labels: Annotated[bool, Field(description="Whether some vectors learned from labels. See `targets`.")]
    max_rows: Annotated[int, Field(description="The most rows of one piece, in Arrow.")]
    max_bytes: Annotated[int, Field(description="The most bytes of one piece's body.")]


class TrainingSetReply(Sources):
    features: Annotated[
        dict[str, JsonValues],
        Field(
            description="A list for each output, in the order of the labels, with null where nothing was known. A "
            "vector's status is `found`, `fallback` (an unknown key, given the fallback vector) or `missing`."
        ),
    ]
    coverage: Annotated[
        dict[str, dict[Literal["found", "fallback", "expired", "missing"], int]],
        Field(description="For each feature, the number of rows in each state. `expired` is past its table's TTL."),
    ]
