"""Replacing a table of text vectors, as formats 1 and 2 keep them, by an encoder of the same name."""

from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from embedbank.aliases import Json
from embedbank.catalog import schema
from embedbank.catalog.ownership import owners
from embedbank.catalog.records import log_event
from embedbank.embeddings.versions import Version
from embedbank.errors import ConflictError, PromotionRefused
from embedbank.storage.repository import Repository
from embedbank.tables.revisions import Table, find_table


def find_text_table(store: Repository, name: str) -> Table | None:
    """Return the table of text vectors that has this name, if any. Refuse one that cannot be replaced."""
    table = find_table(store, name)
    if table is None or table.definition.origin is None:
        return None
    with store.catalog.read() as db:
        reader = db.execute(schema.uses.select().filter_by(kind="table", name=name)).first()
    if reader:
        raise ConflictError(
            f"{name!r} holds text vectors from an earlier embedbank, which the {reader.user_kind.replace('_', ' ')} "
            f"{reader.user_name!r} reads. Train under another name, and make {reader.user_name!r} again with that."
        )
    return table


@contextmanager
def replacing(store: Repository, table: Table, draft: Version, *, force: bool) -> Iterator[Json]:
    """Free the table's name for the block, which publishes `draft`. Yield its notes, and then hand on its grants."""
    name = table.name
    with store.writing():
        with store.catalog.read() as db:
            teams = db.scalars(sa.select(schema.grants.c.team).filter_by(kind="table", name=name)).all()
            description = db.scalar(sa.select(schema.tables.c.description).filter_by(name=name))
            notes = {"owner": owners(db).get(("table", name)), "description": description}
        if teams and not force and not _is_same_space(table, draft):
            raise PromotionRefused(
                f"{name!r} is read by the team {teams[0]!r}, and these vectors would not be comparable with the "
                "present ones. Train under another name, or pass force=True (--force)."
            )
        store.delete_table(name)
        yield notes
        with store.catalog.write() as db:
            for team in teams:
                db.execute(schema.grants.insert().values(kind="embedding", name=name, team=team))
                log_event(db, "grant", name, kind="embedding", team=team)


def _is_same_space(table: Table, draft: Version) -> bool:
    origin = table.definition.origin or {}
    options = draft.info["options"]
    before = ("text", origin["source"], origin["text"], origin["model"], origin.get("projection"))
    return before == (draft.info["method"], options["table"], options["text"], draft.info["model"], options["dim"])
