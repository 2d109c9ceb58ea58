"""The fields that several routes share, and the replies that belong to no route's subject."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema
from pydantic_core import core_schema
from typing_extensions import TypedDict  # Before Python 3.12, pydantic refuses the one in `typing`.

from embedbank.aliases import Array, Json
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


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


def example_body(body: Json) -> ConfigDict:
    """The `model_config` that gives a request its example in /docs."""
    return ConfigDict(json_schema_extra={"examples": [body]})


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


class ErrorReply(TypedDict):
    error: Annotated[str, Field(description="The exception that the same call raises in Python.")]
    detail: Annotated[str, Field(description="What is wrong, and what to do about it.")]


class HealthReply(TypedDict):
    status: Annotated[Literal["ok"], Field(description="Always `ok`.")]
