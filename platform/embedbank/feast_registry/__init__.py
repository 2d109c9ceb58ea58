"""Mirrors the catalog into Feast's registry, and reads the views that users declared to Feast themselves.

- Writing: `views` says which feature views the catalog calls for, and `mirror` keeps the registry equal to them.
  `links` makes their folders, `database` has the registry's SQL tables, and `settings` has Feast's YAML files.
- Reading: `declared` finds a user's views and feature services, and `foreign` opens such a view as a table.
- Redis: `redis_store` writes Feast's online store, with values encoded by `wire_format`.

Opening and writing a store never import Feast, which takes seconds. Its registry is rows of protobuf messages, and
`messages` declares the few that are needed here. A new kind of Feast view starts in `views`.
"""

from embedbank.feast_registry.foreign import foreign_files, foreign_names, foreign_table
from embedbank.feast_registry.mirror import configure, repair, sync, unused_folders

__all__ = ["configure", "foreign_files", "foreign_names", "foreign_table", "repair", "sync", "unused_folders"]
