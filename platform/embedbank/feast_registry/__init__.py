"""Mirrors the catalog into Feast's registry, and describes users' own Feast views as tables.

Opening and writing a store never import Feast, which takes seconds: its registry is rows of protobuf messages,
and `messages` declares the few that matter here.
"""

from embedbank.feast_registry.declared import feature_service
from embedbank.feast_registry.foreign import foreign_files, foreign_names, foreign_table
from embedbank.feast_registry.mirror import configure, repair, sync, unused_folders

__all__ = [
    "configure",
    "feature_service",
    "foreign_files",
    "foreign_names",
    "foreign_table",
    "repair",
    "sync",
    "unused_folders",
]
