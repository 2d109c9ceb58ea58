"""What happens to a store's contents after they are written.

Changing an embedding: gate, diff, lineage. Sharing: teams, access, pins, readers, usage, materialize. Watching a model:
`monitoring/`. Upkeep: removal, gc, verify, backup and `erasure/`, which all read the inventory. A new verb (a function
that `Store` exposes as a method) takes a `Repository` first, and is listed in store.py.
"""
