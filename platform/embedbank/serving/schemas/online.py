"""The bodies of Feast's route."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from embedbank.serving import limits
from embedbank.serving.schemas.common import JsonValues, Key, Name, example_body


class OnlineRequest(BaseModel):
    model_config = example_body({"entities": {"user_id": [7]}, "features": ["usage:minutes"]})
    entities: dict[Name, Annotated[list[Key | None], Field(max_length=limits.LOOKUP_KEYS, fail_fast=True)]] = Field(
        max_length=20, description="The keys under each join key's name, in lists of one length."
    )
    features: list[Name] = Field([], max_length=limits.FEATURES, fail_fast=True, description="As `view:feature`.")
    feature_service: Name | None = Field(None, description="A feature service in Feast's registry, for its features.")
    full_feature_names: bool = Field(False, description="Name each result `view__feature`.")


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
