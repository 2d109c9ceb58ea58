"""The catalog's tables. Times are nanoseconds since 1970 in UTC; files are names in the store's file folder."""

from typing import Any

import sqlalchemy as sa

FORMAT = 3
"""The store format that this code writes.

Format 2 added encoders, trees as arrays, and the files of each revision. Format 3 added erasures and pins.
"""
SCHEMA_FORMAT = 3
"""The last format that changed these tables. Migration `000N` brings a catalog to format N."""

metadata = sa.MetaData()
Row = sa.Row[Any]
"""A row of any of these tables."""


def _required(name: str, kind: type[sa.types.TypeEngine[Any]], *, key: bool = False) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, primary_key=key, autoincrement=False)


def _numbered() -> list[sa.Column[Any]]:
    return [
        _required("name", sa.Text, key=True),
        _required("number", sa.Integer, key=True),
        _required("created_at", sa.BigInteger),
    ]


def _owned() -> list[sa.Column[Any]]:
    return [sa.Column("owner", sa.Text), sa.Column("description", sa.Text)]


meta = sa.Table(
    "meta",
    metadata,
    _required("id", sa.Text, key=True),
    _required("format", sa.Integer),
    _required("generation", sa.BigInteger),
    _required("root", sa.Text),
)
"""One row. Every write raises `generation` first, which is also the lock that puts writers in line."""

tables = sa.Table(
    "tables", metadata, _required("name", sa.Text, key=True), _required("revision", sa.Integer), *_owned()
)

revisions = sa.Table(
    "revisions",
    metadata,
    *_numbered(),
    _required("base", sa.Integer),
    _required("batch", sa.Text),
    _required("digest", sa.Text),
    sa.Column("content", sa.JSON(none_as_null=True)),
)
"""`base` is the revision that last replaced the table, and `batch` the digest of the rows that this one was given,
with a line for each of their files. `content` holds the definition, schema and segments. Garbage collection nulls it
and keeps the row, so that a batch is still known when it comes again."""

embeddings = sa.Table(
    "embeddings",
    metadata,
    _required("name", sa.Text, key=True),
    _required("key", sa.Text),
    _required("release", sa.Integer),
    *_owned(),
)

versions = sa.Table(
    "versions",
    metadata,
    *_numbered(),
    _required("step", sa.Integer),
    _required("space", sa.Integer),
    _required("as_of", sa.BigInteger),
    _required("dim", sa.Integer),
    _required("rows", sa.BigInteger),
    _required("key_type", sa.Text),
    sa.Column("file", sa.Text),
    _required("fallback", sa.JSON),
    _required("info", sa.JSON),
    _required("attachments", sa.JSON),
)
"""`step` is the first number among the versions written together. Garbage collection nulls `file` and empties
`attachments`, and keeps the row, so that no number is used twice."""

releases = sa.Table(
    "releases",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    _required("name", sa.Text),
    _required("versions", sa.JSON),
    sa.Column("previous", sa.Integer),
    _required("created_at", sa.BigInteger),
    sqlite_autoincrement=True,
)
"""`versions` lists numbers in order of `as_of`. A rollback goes to `previous`."""

models = sa.Table("models", metadata, *_numbered(), *_owned(), _required("files", sa.JSON), _required("info", sa.JSON))

training_sets = sa.Table(
    "training_sets", metadata, *_numbered(), _required("files", sa.JSON), _required("manifest", sa.JSON)
)

uses = sa.Table(
    "uses",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    _required("user_kind", sa.Text),
    _required("user_name", sa.Text),
    _required("user_number", sa.Integer),
    _required("kind", sa.Text),
    _required("name", sa.Text),
    _required("numbers", sa.JSON),
    _required("columns", sa.JSON),
    _required("follows", sa.Boolean),
)
"""What a model or training set (`user_*`) reads: a table's revision and columns, or an embedding's versions.
One that `follows` reads whatever is current."""

teams = sa.Table(
    "teams",
    metadata,
    _required("name", sa.Text, key=True),
    sa.Column("key_hash", sa.Text, unique=True),
    _required("created_at", sa.BigInteger),
)
"""A null `key_hash` is a revoked key."""

grants = sa.Table(
    "grants",
    metadata,
    _required("kind", sa.Text, key=True),
    _required("name", sa.Text, key=True),
    _required("team", sa.Text, key=True),
)

pins = sa.Table(
    "pins",
    metadata,
    _required("team", sa.Text, key=True),
    _required("name", sa.Text, key=True),
    _required("release", sa.Integer),
    _required("created_at", sa.BigInteger),
)
"""The release of an embedding that a team is served in place of the current one. Garbage collection keeps it."""

erasures = sa.Table(
    "erasures",
    metadata,
    _required("id", sa.Text, key=True),
    _required("created_at", sa.BigInteger),
    _required("columns", sa.JSON),
    _required("hashes", sa.JSON),
    _required("places", sa.JSON),
    _required("finished", sa.Boolean),
)
"""`hashes` are one-way hashes of the erased keys, by column. `columns` are those asked for; `places` what held keys.
An erasure is `finished` once the files, caches and Redis rows that it put out of use are gone too."""

log = sa.Table(
    "log",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    _required("at", sa.BigInteger),
    _required("action", sa.Text),
    _required("subject", sa.Text),
    _required("detail", sa.JSON),
)
