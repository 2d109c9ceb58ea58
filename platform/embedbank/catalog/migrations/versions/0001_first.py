"""The first catalog."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _create(table: str, *, key: list[str], optional: tuple[str, ...] = (), **columns: Any) -> None:
    counted = columns[key[0]] is sa.Integer
    op.create_table(
        table,
        *(sa.Column(name, kind, nullable=name in optional) for name, kind in columns.items()),
        sa.PrimaryKeyConstraint(*key),
        *([sa.UniqueConstraint("key_hash")] if "key_hash" in columns else []),
        sqlite_autoincrement=counted,
    )


def upgrade() -> None:
    text, integer, big, json = sa.Text, sa.Integer, sa.BigInteger, sa.JSON
    numbered: dict[str, Any] = {"key": ["name", "number"], "name": text, "number": integer, "created_at": big}
    owned: dict[str, Any] = {"optional": ("owner", "description"), "owner": text, "description": text}

    _create("meta", key=["id"], id=text, format=integer, generation=big, root=text)
    _create("tables", key=["name"], name=text, revision=integer, **owned)
    _create("revisions", **numbered, optional=("content",), base=integer, batch=text, digest=text, content=json)
    op.create_table(
        "embeddings",
        sa.Column("name", text, primary_key=True),
        sa.Column("key", text, nullable=False),
        sa.Column("release", integer, nullable=False),
        sa.Column("owner", text),
        sa.Column("description", text),
    )
    _create(
        "versions", **numbered, optional=("file",), step=integer, space=integer, as_of=big, dim=integer, rows=big,
        key_type=text, file=text, fallback=json, info=json, attachments=json,
    )  # fmt: skip
    _create(
        "releases", key=["id"], optional=("previous",), id=integer, name=text, versions=json, previous=integer,
        created_at=big,
    )  # fmt: skip
    _create("models", **numbered, **owned, files=json, info=json)
    _create("training_sets", **numbered, files=json, manifest=json)
    _create(
        "uses", key=["id"], id=integer, user_kind=text, user_name=text, user_number=integer, kind=text, name=text,
        numbers=json, columns=json, follows=sa.Boolean,
    )  # fmt: skip
    _create("teams", key=["name"], optional=("key_hash",), name=text, key_hash=text, created_at=big)
    _create("grants", key=["kind", "name", "team"], kind=text, name=text, team=text)
    _create("log", key=["id"], id=integer, at=big, action=text, subject=text, detail=json)
