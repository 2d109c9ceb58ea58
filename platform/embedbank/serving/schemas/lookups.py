"""The bodies of a lookup."""

from typing import Annotated, Literal

from pydantic import Field

from embedbank.serving import limits
from embedbank.serving.schemas.common import At, JsonValues, Key, Strict, VersionId, documented_as, example_body


class LookupRequest(Strict):
    model_config = example_body({"keys": [7, 8]})
    keys: list[Key | None] = Field(max_length=limits.LOOKUP_KEYS, fail_fast=True, description="Integers or text.")
    at: At = None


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
