"""Names, numbers and the bookkeeping that every kind of write shares."""

import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass
from typing import Literal

import sqlalchemy as sa

from embedbank.catalog import schema
from embedbank.errors import ConflictError, InputError, NotFoundError, suggest

MAX_NAME = 128
_NAME = re.compile(r"[^\W_]+(?:[_-][^\W_]+)*")
_AUTHOR: ContextVar[Mapping[str, object] | None] = ContextVar("author", default=None)


@dataclass(frozen=True)
class Use:
    """A table's revision and columns, or an embedding's versions, that a model or training set reads."""

    kind: Literal["table", "embedding"]
    name: str
    numbers: tuple[int, ...]
    columns: tuple[str, ...] = ()
    follows: bool = False


def check_name(name: object, what: str) -> str:
    """Return `name` if it is valid as a Feast view, a folder and a part of a URL, and refuse it otherwise."""
    if not isinstance(name, str) or len(name) > MAX_NAME or not _NAME.fullmatch(name):
        raise InputError(
            f"{str(name)[: 2 * MAX_NAME]!r} cannot name a {what}. Use up to {MAX_NAME} letters and digits, "
            "with single '_' or '-' between them."
        )
    return name


def split_ref(ref: str) -> tuple[str, int | None]:
    """Split a reference into its name and number.

    >>> split_ref("user@3"), split_ref("user")
    (('user', 3), ('user', None))
    """
    match = re.fullmatch(r"([^@]+)(?:@v?([0-9]{1,9}))?", ref) if isinstance(ref, str) and ref.isprintable() else None
    if match is None:
        raise InputError(f"{ref!r} is not a reference. Write a name, or a name and a number such as 'user@3'.")
    return match[1], int(match[2]) if match[2] else None


def claim_name(db: sa.Connection, name: str, kind: Literal["table", "embedding"], views: Iterable[str] = ()) -> None:
    """Refuse a name that a table, an embedding or one of the user's own `views` has. Feast sees all as views."""
    holders = {
        "table": db.scalars(sa.select(schema.tables.c.name)).all(),
        "embedding": db.scalars(sa.select(schema.embeddings.c.name)).all(),
        "Feast view": views,
    }
    for other_kind, names in holders.items():
        for taken in names:
            if taken.casefold() == name.casefold() and (taken, other_kind) != (name, kind):
                raise ConflictError(
                    f"The {other_kind} {taken!r} has that name already; letter case does not count. "
                    f"Choose another name for this {kind}."
                )


def not_found(db: sa.Connection, table: sa.Table, what: str, name: str, number: int | None = None) -> NotFoundError:
    """Build the error for a name, or a number of a name, that `table` lacks."""
    names = sorted(db.scalars(sa.select(table.c.name).distinct()))
    if name in names and number is not None:
        return NotFoundError(f"There is no {what} {name}@{number}. Ask for {name!r} to get the current one.")
    hint = suggest(name, names) or (f" The store has: {', '.join(names[:30])}." if names else " The store has none.")
    return NotFoundError(f"There is no {what} {name!r}.{hint}")


def next_number(db: sa.Connection, table: sa.Table, name: str) -> int:
    """Return the number for the next revision, version, model or training set of this name."""
    return (db.scalar(sa.select(sa.func.max(table.c.number)).where(table.c.name == name)) or 0) + 1


def record_uses(
    db: sa.Connection, kind: Literal["model", "training_set", "embedding"], name: str, number: int, uses: Iterable[Use]
) -> None:
    """Record what a model, training set or encoder reads, which protects those things from `delete` and `gc`."""
    for use in uses:
        held = schema.versions.c.file if use.kind == "embedding" else schema.revisions.c.content
        row = held.table.c
        gone = db.scalar(sa.select(row.number).where(row.name == use.name, row.number.in_(use.numbers), held.is_(None)))
        if gone is not None and not (use.kind == "table" and use.follows):
            raise ConflictError(f"{use.name}@{gone} was removed while {name!r} was being made. Run it again.")
        db.execute(schema.uses.insert().values(user_kind=kind, user_name=name, user_number=number, **asdict(use)))


@contextmanager
def written_by(author: Mapping[str, object]) -> Iterator[None]:
    """Add `author`, which must be JSON, to each line that this thread logs inside the block."""
    token = _AUTHOR.set(author)
    try:
        yield
    finally:
        _AUTHOR.reset(token)


def log_event(db: sa.Connection, action: str, subject: str, **detail: object) -> None:
    """Add a line to the store's log, in the transaction of the change itself."""
    if (author := _AUTHOR.get()) is not None:
        detail["author"] = author
    db.execute(schema.log.insert().values(at=time.time_ns(), action=action, subject=subject, detail=detail))


def upsert_named(db: sa.Connection, table: sa.Table, name: str, **values: object) -> None:
    """Insert the row of a name, or update it with those values that are not None."""
    given = {column: value for column, value in values.items() if value is not None}
    if not db.execute(table.update().where(table.c.name == name).values(given)).rowcount:
        db.execute(table.insert().values(name=name, **given))
