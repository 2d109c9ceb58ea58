"""`Store.erase` and `Store.replay_erasures`, and the order of their steps."""

import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace

from embedbank import feast_registry, progress
from embedbank.aliases import Keys, PathLike
from embedbank.arguments import as_tuple
from embedbank.catalog import schema
from embedbank.catalog.records import log_event, split_ref
from embedbank.errors import EmbedbankError, InputError
from embedbank.lifecycle.erasure.leftovers import keep_text_vectors, remove_leftovers
from embedbank.lifecycle.erasure.notes import notes
from embedbank.lifecycle.erasure.online import erase_from_redis
from embedbank.lifecycle.erasure.receipt import Receipt
from embedbank.lifecycle.erasure.records import Erasure, read_erasures, receipt_of, stored_erasures
from embedbank.lifecycle.erasure.rewrite import Rewrite
from embedbank.lifecycle.erasure.saved import erase_from_models, erase_from_training_sets
from embedbank.lifecycle.erasure.scope import check_columns_exist, with_related
from embedbank.lifecycle.erasure.tables import erase_from_tables
from embedbank.lifecycle.erasure.versions import erase_from_versions
from embedbank.lifecycle.inventory import read_inventory
from embedbank.storage.repository import Repository
from embedbank.tables.erased import ErasedKeys, erased_keys, from_hashes
from embedbank.tables.keys import as_keys
from embedbank.tables.times import now, to_datetime

GRACE_SECONDS = 1.0
"""How long the old files outlast the commit. By then every server has turned to the new ones (serving/live.py)."""


def erase(store: Repository, column: str | Sequence[str], keys: Keys, *, dry_run: bool = False) -> Receipt:
    """Remove keys, such as a customer's, from all that the store holds, and keep them out of later writes.

    Every row that has one of the keys in a column of this name goes, from every revision, version, saved training set
    and model, and from caches, Feast's views and Redis. Numbers of revisions and versions stay. This cannot be undone.
    If it is interrupted, run it again. docs/erasure.md says what stays.

    Args:
        column: The ID column, or a list of its names if it has several.
        keys: Integers or text.
        dry_run: Only report where the keys are.

    Returns:
        A `Receipt` with the `places` that held the keys, and `notes` on what is left for you. It holds no key.

    Raises:
        InputError: There are no keys, or one is null.
        NotFoundError: Nothing in the store has such a column.
        DamagedError: A file that may hold the keys is damaged. Nothing is erased then.
    """
    columns = list(dict.fromkeys(as_tuple(column)))
    if not columns:
        raise InputError("Give the name of the ID column to erase the keys from.")
    given = as_keys(keys, columns[0])
    if not len(given) or given.null_count:
        raise InputError(f"Give the keys of {columns[0]!r} to erase: at least one, and no nulls.")
    check_columns_exist(store, columns)
    with nullcontext() if dry_run else _erasing(store):
        erased = with_related(store, ErasedKeys({}).with_keys(dict.fromkeys(columns, given)))
        erasure = Erasure(id=uuid.uuid4().hex, created_at=now(), columns=columns, hashes=erased.hashes())
        return _erase(store, erased, [erasure], dry_run=dry_run)


def replay_erasures(store: Repository, source: PathLike, *, dry_run: bool = False) -> Receipt | None:
    """Repeat another store's erasures in this one, as after restoring a backup that is older than they are.

    Args:
        source: The folder of a store or backup, or a JSON file from `embedbank erasures --json` or `erase --json`.
        dry_run: Only report where the keys are.

    Returns:
        One `Receipt` for all the erasures that this store lacked, or None if it lacked none.

    Raises:
        InputError: `source` is neither a store nor such a file.
    """
    given = read_erasures(source)
    with nullcontext() if dry_run else _erasing(store):
        held = {row.id for row in stored_erasures(store)}
        erasures = [erasure for erasure in given if erasure["id"] not in held]
        if not erasures:
            return None
        erased = from_hashes(erasure["hashes"] for erasure in erasures)
        _rewrite(store, erased, dry_run=True)  # This learns the keys' text, which label sets and notes need.
        return _erase(store, erased, erasures, dry_run=dry_run)


@contextmanager
def _erasing(store: Repository) -> Iterator[None]:
    """Hold back writers while the block commits an erasure. Then finish it, and any that was interrupted before."""
    with store.exclusive():
        yield
        unfinished = [row for row in stored_erasures(store) if not row.finished]
        store.erasure_count()  # This process forgets the keys at once, and the others within the grace.
        grace_ends = time.monotonic() + (GRACE_SECONDS if unfinished else 0)
        changed = {split_ref(place["ref"])[0] for row in unfinished for place in row.places}
        feast_registry.sync(store)
        keep_text_vectors(store, changed)
        time.sleep(max(0, grace_ends - time.monotonic()))
        remove_leftovers(store)
    try:
        erase_from_redis(store, erased_keys(store), changed)
    except EmbedbankError as error:
        raise EmbedbankError(
            f"The keys are erased from the store, but not yet from Redis, so run the erasure again. {error}"
        ) from error
    if unfinished:
        with store.writing(), store.catalog.write() as db:
            finished = schema.erasures.c.id.in_([row.id for row in unfinished])
            db.execute(schema.erasures.update().where(finished).values(finished=True))


def _rewrite(store: Repository, erased: ErasedKeys, *, dry_run: bool) -> Rewrite:
    rewrite = Rewrite(store, read_inventory(store), erased, dry_run)
    steps = (erase_from_tables, erase_from_versions, erase_from_training_sets, erase_from_models)
    with progress.task("Searching" if dry_run else "Erasing", total=len(steps)) as advance:
        for step in steps:
            step(rewrite)
            advance()
    return rewrite


def _erase(store: Repository, erased: ErasedKeys, erasures: list[Erasure], *, dry_run: bool) -> Receipt:
    """Write the new files and commit them, unless an earlier erasure has done all that these would."""
    rewrite = _rewrite(store, erased, dry_run=dry_run)
    receipt = Receipt(
        id=None,
        erased_at=None,
        columns=list(dict.fromkeys(name for erasure in erasures for name in erasure["columns"])),
        keys=len({one for erasure in erasures for one in erasure["hashes"][erasure["columns"][0]]}),
        places=rewrite.places,
        hashes=erased.hashes(),
        linked=rewrite.all_linked,
        notes=notes(rewrite),
    )
    if dry_run:
        return receipt

    earlier = next((row for row in stored_erasures(store) if _covers(row.hashes, receipt.hashes)), None)
    if earlier is not None and not rewrite.places:
        places = [] if earlier.finished else receipt_of(earlier).places
        return replace(receipt, id=earlier.id, erased_at=to_datetime(earlier.created_at), places=places)
    with store.catalog.write() as db:
        rewrite.apply(db)
        for erasure in erasures:
            values = {"places": list(map(asdict, rewrite.places)), "finished": False}
            db.execute(schema.erasures.insert().values(**erasure, **values))
            log_event(db, "erase", "store", erasure=erasure["id"], columns=erasure["columns"])
    return replace(receipt, id=erasures[-1]["id"], erased_at=to_datetime(erasures[-1]["created_at"]))


def _covers(held: dict[str, list[str]], wanted: dict[str, list[str]]) -> bool:
    return all(set(hashes) <= set(held.get(column, ())) for column, hashes in wanted.items())
