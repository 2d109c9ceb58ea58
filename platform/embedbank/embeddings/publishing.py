"""Storing versions and moving an embedding's pointer: publish, promote and roll back."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import pyarrow as pa
import sqlalchemy as sa

from embedbank.catalog import schema
from embedbank.catalog.records import check_name, claim_name, log_event, next_number, split_ref, upsert_named
from embedbank.embeddings.alignment import align
from embedbank.embeddings.releases import Release, find_head, head, load_release
from embedbank.embeddings.versions import Version, draft
from embedbank.errors import ConflictError, InputError, PromotionRefused, check_choice
from embedbank.kernels import ahead
from embedbank.storage.repository import Repository
from embedbank.tables.keys import as_keys, conform
from embedbank.tables.times import instant_or_now, now

Space = Literal["same", "new"]


def publish(
    store: Repository,
    name: str,
    keys: Any,
    vectors: Any,
    *,
    key: str | None = None,
    as_of: Any = None,
    space: Literal["same", "align", "new"] | None = None,
    fallback: Any = None,
    owner: str | None = None,
    description: str | None = None,
    force: bool = False,
) -> Version:
    """Publish vectors made elsewhere as the next version of an embedding.

    `key` names the ID column that joins use. All that the vectors learned from must have been known before `as_of`,
    which defaults to now. From the second version on, `space` says how they relate to the current ones: in the
    "same" space, to be rotated onto them ("align"), or unrelated ("new"). Unknown keys get `fallback`, by default
    the mean vector. A version that would harm a following model is stored but not promoted, unless `force`.
    """
    if space is not None:
        check_choice("space", space, ("same", "align", "new"))
    current = current_release(store, check_name(name, "embedding"))
    if (key := key or (current.key if current else None)) is None:
        raise InputError(f"The first version of {name!r} needs key=, the ID column that its keys belong to.")
    if not isinstance(key, str):
        raise InputError(f"An embedding's key is the name of one column; got {key!r}. Join composite IDs into one.")
    as_of = instant_or_now(as_of)
    if current is not None and space != "new":
        keys = _like(as_keys(keys, key), current)
    version = draft(keys, vectors, as_of=as_of, fallback=fallback, info={"method": "published"}, copy=False)
    if not version.rows:
        raise InputError(f"There are no keys to publish as {name!r}.")
    if current is not None and space == "align":
        version = align(version, current.at(as_of) or current.versions[0])
    chosen: Space | None = "same" if space == "align" else space
    return commit(store, name, [version], key=key, space=chosen, owner=owner, description=description, force=force)


def _like(keys: pa.Array, current: Release) -> pa.Array:
    """Keys in the type that the release's versions have, since Feast reads them as one view."""
    alike = conform(keys, current.newest.keys.type)
    if alike.null_count > keys.null_count:
        odd = keys.filter(alike.is_null()).drop_null()[0].as_py()
        raise InputError(f"The keys of {current.name!r} are integers, and {odd!r} is not. Text keys need space='new'.")
    return alike


def current_release(store: Repository, name: str) -> Release | None:
    with store.catalog.read() as db:
        return _current(store, db, name)


def commit(
    store: Repository,
    name: str,
    drafts: Sequence[Version],
    *,
    key: str,
    space: Space | None,
    owner: str | None = None,
    description: str | None = None,
    force: bool = False,
) -> Version:
    """Store drafts as one step, promote them if the gate agrees, and return the newest."""
    with store.writing():
        stored, views = list[Version](), store.foreign_names()
        with store.catalog.read() as db:
            claim_name(db, check_name(name, "embedding"), "embedding", views)
        while True:
            current, refusal = current_release(store, name), None
            candidate = _candidate(name, key, current, drafts, space)
            try:
                if current is not None and not force:
                    store.check_promotion(current, candidate)
            except PromotionRefused as error:
                refusal = str(error)
            stored = stored or list(ahead(lambda version: version.stored(store.files), drafts))
            with store.catalog.write() as db:
                if _verdict_holds(db, name, current):
                    added = record(
                        store, db, name, stored, key=key, space=space, owner=owner, description=description,
                        refusal=refusal,
                    )  # fmt: skip
                    return added[-1]


def record(
    store: Repository,
    db: sa.Connection,
    name: str,
    stored: Sequence[Version],
    *,
    key: str,
    space: Space | None,
    owner: str | None = None,
    description: str | None = None,
    refusal: str | None = None,
) -> list[Version]:
    """Number stored drafts in the caller's transaction and, unless there is a `refusal`, release them."""
    claim_name(db, check_name(name, "embedding"), "embedding")
    current = _current(store, db, name)
    step = next_number(db, schema.versions, name)
    shared_space = current.newest.space if current is not None and space == "same" else step
    added = [
        replace(version, name=name, number=step + at, space=shared_space, promoted=not refusal, refusal=refusal)
        for at, version in enumerate(sorted(stored, key=lambda version: version.as_of_ns))
    ]
    candidate = _candidate(name, key, current, added, space)
    for version in added:
        db.execute(schema.versions.insert().values(_row(version, step)))
    log_event(db, "publish", added[-1].ref, versions=[version.number for version in added], refusal=refusal)
    if not refusal:
        _move(db, candidate, current, owner=owner, description=description)
    return added


def promote(store: Repository, ref: str, *, force: bool = False) -> Version:
    """Make a version (`"user@3"`) the current one, with the earlier versions of its space that lead up to it.

    Raises `PromotionRefused` if a model that follows the embedding would suffer, unless `force`.
    """
    name, number = split_ref(ref)
    if number is None:
        raise InputError(f"Say which version to promote, such as '{name}@2'.")
    with store.writing():
        while True:
            with store.catalog.read() as db:
                row = head(db, name)
                current, candidate = load_release(store, db, row), _leading_to(store, db, row, number)
            if candidate.numbers == current.numbers:
                return current.newest
            if not force:
                store.check_promotion(current, candidate)
            with store.catalog.write() as db:
                if head(db, name).release == current.id:
                    _move(db, candidate, current)
                    log_event(db, "promote", candidate.newest.ref, forced=force)
                    return replace(candidate.newest, promoted=True)


def rollback(store: Repository, name: str) -> Version:
    """Point an embedding back at the release before its last publish, train or promotion. Returns its newest."""
    with store.writing(), store.catalog.write() as db:
        row = head(db, name)
        if row.previous is None:
            raise ConflictError(f"{name!r} has no earlier release to go back to.")
        upsert_named(db, schema.embeddings, name, release=row.previous)
        version = load_release(store, db, head(db, name)).newest
        log_event(db, "rollback", version.ref, release=row.previous, undone=row.release)
    return version


def _current(store: Repository, db: sa.Connection, name: str) -> Release | None:
    row = find_head(db, name)
    return None if row is None else load_release(store, db, row)


def _verdict_holds(db: sa.Connection, name: str, judged: Release | None) -> bool:
    """Whether the gate's answer still stands: the pointer has not moved, or no model follows it."""
    row, uses = find_head(db, name), schema.uses.c
    followed = sa.exists().where(uses.kind == "embedding", uses.name == name, uses.follows)
    return (row and row.release) == (judged and judged.id) or not db.scalar(sa.select(followed))


def _candidate(name: str, key: str, current: Release | None, added: Sequence[Version], space: Space | None) -> Release:
    """The release that results from new versions. In the same space they replace those of the period they span."""
    added = sorted(added, key=lambda version: version.as_of_ns)
    if current is None or space == "new":
        kept = []
    elif space is None:
        raise InputError(
            f"{name!r} has versions already, so say how these vectors relate to them: space='same' if they continue "
            "the same training, 'align' to rotate them onto the current ones, or 'new' to start afresh."
        )
    elif added[0].dim != current.dim:
        example = f"The vector of key {added[0].keys[0].as_py()!r} has" if added[0].rows else "These vectors have"
        raise InputError(
            f"{example} dimension {added[0].dim}, but {name!r} has dimension {current.dim}. "
            "Another dimension needs space='new'."
        )
    else:
        kept = [old for old in current.versions if not added[0].as_of_ns <= old.as_of_ns <= added[-1].as_of_ns]
    if current is not None and key != current.key:
        raise ConflictError(f"{name!r} is keyed by {current.key!r}, not {key!r}. Use another name for another entity.")
    return Release(name, key, tuple(sorted([*kept, *added], key=lambda version: version.as_of_ns)))


def _leading_to(store: Repository, db: sa.Connection, row: sa.Row[Any], number: int) -> Release:
    """The release that ends in a version: as it last stood, or else its step on top of the current release."""
    version, columns, releases = load_release(store, db, row, [number]).newest, schema.versions.c, schema.releases.c
    stored = sa.select(columns.number).where(columns.name == row.name, columns.file.is_not(None))
    kept = set(db.scalars(stored))
    earlier = db.scalars(sa.select(releases.versions).where(releases.name == row.name).order_by(releases.id.desc()))
    for numbers in [row.versions, *earlier.all()]:
        if number in numbers:
            return load_release(store, db, row, [n for n in numbers[: numbers.index(number) + 1] if n in kept])
    step = db.scalar(sa.select(columns.step).where(columns.name == row.name, columns.number == number))
    siblings = load_release(store, db, row, [n for n in range(step, number + 1) if n in kept]).versions
    current = load_release(store, db, row).versions
    before = [old for old in current if old.space == version.space and old.as_of_ns < siblings[0].as_of_ns]
    return Release(row.name, row.key, (*before, *siblings))


def _move(db: sa.Connection, release: Release, current: Release | None, **described: str | None) -> None:
    fields = {"name": release.name, "versions": release.numbers, "previous": current and current.id}
    id = db.scalar(schema.releases.insert().values(**fields, created_at=now()).returning(schema.releases.c.id))
    upsert_named(db, schema.embeddings, release.name, key=release.key, release=id, **described)


def _row(version: Version, step: int) -> dict[str, Any]:
    same = ("name", "number", "space", "dim", "rows", "file", "info", "attachments")
    return {name: getattr(version, name) for name in same} | {
        "step": step,
        "as_of": version.as_of_ns,
        "key_type": "int64" if version.keys.type == "int64" else "text",
        "fallback": version.fallback.tolist(),
        "created_at": now(),
    }
