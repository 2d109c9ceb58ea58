"""Telling a user's Feast view from an earlier one of its name."""

from embedbank.feast_registry import declared
from embedbank.feast_registry.messages import message
from embedbank.storage.repository import Repository
from embedbank.tables.times import SECOND


def view_created_at(store: Repository, name: str) -> int | None:
    """When the view was first applied, if it exists. Feast keeps this time through later changes to the view."""
    if (proto := declared.feature_views(store).get(name)) is None:
        return None
    created = message("FeatureView").FromString(proto).meta.created_timestamp
    return created.seconds * SECOND + created.nanos
