"""The SQL catalog, on SQLite or PostgreSQL: what a store holds, who owns it, and the log of every change.

A new table or column goes in schema.py, with a migration in migrations/versions and a higher `FORMAT` and
`SCHEMA_FORMAT`. Anything else that older code would misread needs only a higher `FORMAT`.
"""
