"""The record of erasures: in the catalog, and as the JSON that is kept outside a store in order to replay them."""

from itertools import chain
from pathlib import Path
from typing import TypedDict

import orjson
import sqlalchemy as sa

from embedbank.aliases import PathLike
from embedbank.catalog import schema
from embedbank.errors import InputError
from embedbank.lifecycle.erasure.receipt import Place, Receipt
from embedbank.storage.repository import Repository, is_store
from embedbank.tables.erased import is_key_hash
from embedbank.tables.times import instant, to_datetime


class Erasure(TypedDict):
    """What defines an erasure, under the names of the catalog's columns."""

    id: str
    created_at: int
    columns: list[str]
    hashes: dict[str, list[str]]


def stored_erasures(store: Repository) -> list[schema.Row]:
    """The catalog's rows, oldest first."""
    with store.catalog.read() as db:
        return list(db.execute(sa.select(schema.erasures).order_by(schema.erasures.c.created_at)))


def receipt_of(row: schema.Row) -> Receipt:
    return Receipt(
        id=row.id,
        erased_at=to_datetime(row.created_at),
        columns=row.columns,
        keys=len(row.hashes[row.columns[0]]),
        places=[Place(**place) for place in row.places],
        hashes=row.hashes,
        notes=[] if row.finished else ["It was interrupted. Run it again."],
    )


def list_erasures(store: Repository) -> list[Receipt]:
    """List the store's erasures.

    Returns:
        The `Receipt` of each, oldest first, without its `linked` IDs.
    """
    return [receipt_of(row) for row in stored_erasures(store)]


def read_erasures(source: PathLike) -> list[Erasure]:
    """Read the erasures of a store's folder, or of a JSON file that holds a receipt or a list of them."""
    path = Path(source).expanduser()
    if path.is_dir() and is_store(path):
        rows = stored_erasures(Repository(path))
        return [Erasure(id=row.id, created_at=row.created_at, columns=row.columns, hashes=row.hashes) for row in rows]
    try:
        saved = orjson.loads(path.read_bytes())
        return [_from_receipt(**receipt) for receipt in (saved if isinstance(saved, list) else [saved])]
    except (OSError, TypeError, ValueError) as error:
        raise InputError(
            f"{source} is neither a store nor a file of receipts, as `embedbank erasures --json` prints them: {error}"
        ) from error


def _from_receipt(
    id: str | None, erased_at: str, columns: list[str], hashes: dict[str, list[str]], **_: object
) -> Erasure:
    if id is None:
        raise ValueError("it is the report of a dry run.")
    texts = {column: list(listed) for column, listed in dict(hashes).items()}
    if not (columns and set(columns) <= texts.keys() and all(map(is_key_hash, chain(*texts.values())))):
        raise ValueError("a column has no list of hashes.")
    return Erasure(id=str(id), created_at=instant(erased_at), columns=list(columns), hashes=texts)
