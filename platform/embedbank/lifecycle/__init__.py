"""What happens to a store's contents after they are written.

Changing an embedding: gate, diff, lineage. Sharing: teams, access, grants, usage, materialize. Upkeep: removal, gc,
verify and backup, which all read the inventory. A new verb is a function whose first parameter is a `Repository`,
listed in `Store`.
"""
