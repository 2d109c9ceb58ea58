"""Storing versions and moving an embedding's pointer: publish, promote and roll back.

Each asks the gate through `decide`, which is slow and so runs outside any transaction. It then moves the pointer in a
transaction that checks that the decision still holds, and otherwise asks again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import pyarrow as pa
import sqlalchemy as sa

from embedbank.aliases import Json, Keys, Time
from embedbank.catalog import schema
from embedbank.catalog.records import check_name, claim_name, log_event, next_number, split_ref, upsert_named
from embedbank.embeddings.alignment import align
from embedbank.embeddings.consumers import Consumers, find_consumers
from embedbank.embeddings.encoder_tables import protect_tables
from embedbank.embeddings.releases import Release, Row, find_head, head, load_release
from embedbank.embeddings.versions import NotPromotedWarning, Numbers, Version, draft, not_promoted
from embedbank.errors import ConflictError, InputError, PromotionRefused, warn
from embedbank.kernels import ahead
from embedbank.storage.repository import Repository
from embedbank.tables.keys import as_keys, cast_keys
from embedbank.tables.times import instant_or_now, now

Space = Literal["same", "new"]


@dataclass(frozen=True)
class Decision:
    """The gate's answer, with the release and the consumers that it was given for."""

    name: str
    current: Release | None
    consumers: Consumers
    refusal: PromotionRefused | None

    def holds(self, db: sa.Connection) -> bool:
        """Return whether the name still has the same consumers and, if it has any, the same release."""
        consumers = find_consumers(db, self.name)
        return consumers == self.consumers and not (consumers and self.moved(db))

    def moved(self, db: sa.Connection) -> bool:
        """Return whether the name now points to another release."""
        row = find_head(db, self.name)
        return (row and row.release) != (self.current and self.current.id)


def decide(store: Repository, current: Release | None, candidate: Release, *, force: bool = False) -> Decision:
    """Ask the gate whether `candidate` may replace `current`."""
    with store.catalog.read() as db:
        consumers = find_consumers(db, candidate.name)
    try:
        if current is not None and not force:
            store.check_promotion(current, candidate)
    except PromotionRefused as refusal:
        return Decision(candidate.name, current, consumers, refusal)
    return Decision(candidate.name, current, consumers, None)


def publish(
    store: Repository,
    name: str,
    keys: Keys,
    vectors: Numbers,
    *,
    key: str | None = None,
    as_of: Time | None = None,
    space: Literal["same", "align", "new"] | None = None,
    fallback: Numbers | None = None,
    owner: str | None = None,
    description: str | None = None,
    force: bool = False,
) -> Version:
    """Publish vectors made elsewhere as the next version of an embedding.

    A version that would harm a following model, or put a new space under a following model or a granted team, is
    stored but not promoted. It then comes with a `NotPromotedWarning`, and its `refusal` says why.

    Args:
        name: The embedding's name.
        keys: Distinct integers or text.
        vectors: A row of finite numbers for each key: an array, a list of lists, a data frame or a PyTorch tensor.
        key: The ID column that joins match on. The first version needs it.
        as_of: The time before which everything that the vectors learned from was known. By default, now.
        space: How the vectors relate to the current ones, which every version after the first must say. They are in
            the "same" space, or are to be rotated onto them ("align"), or are unrelated ("new").
        fallback: The vector for unknown keys. By default, the mean vector.
        owner: The team that owns the embedding.
        description: A line about the embedding.
        force: Promote the version without asking the gate.

    Returns:
        The new version.

    Raises:
        InputError: The keys, the vectors or an option cannot be used.
        ConflictError: The name belongs to a table, to another key column or to another owner.
        LeakageError: The vectors would be aligned onto a later version.
    """
    current = current_release(store, check_name(name, "embedding"))
    key = key or (current.key if current else None)
    if key is None:
        raise InputError(f"The first version of {name!r} needs key=, the ID column that its keys belong to.")
    if not isinstance(key, str):
        raise InputError(f"An embedding's key is the name of one column; got {key!r}. Join composite IDs into one.")
    if current is not None and current.newest.is_encoder and space != "new":
        raise InputError(
            f"{name!r} computes its vectors from tables, so stored vectors cannot join its space. "
            "Retrain it, use another name, or give space='new'."
        )
    time = instant_or_now(as_of)
    if current is not None and space != "new":
        keys = _conform_keys(as_keys(keys, key), current)
    version = draft(keys, vectors, as_of=time, fallback=fallback, info={"method": "published"}, copy=False)
    if not version.rows:
        raise InputError(f"There are no keys to publish as {name!r}.")
    onto = current if space == "align" else None
    if onto is not None:
        target = onto.at(time) or onto.versions[0]
        version = _with_label_sets(align(version, target), target)
    chosen: Space | None = "same" if space == "align" else space
    return commit(
        store, name, [version], key=key, space=chosen, onto=onto, owner=owner, description=description, force=force
    )


def _with_label_sets(version: Version, source: Version) -> Version:
    """A rotation carries what `source` learned from labels, so the guard against scoring on them must follow."""
    entries = source.info.get("label_set")
    if not entries:
        return version
    names = [f"labels-{entry['fingerprint']}" for entry in entries]
    attachments = {name: source.attachment(name) for name in names}
    return replace(version, info=version.info | {"label_set": entries}, attachments=attachments)


def _conform_keys(keys: pa.Array, current: Release) -> pa.Array:
    """Give keys the type of the release's own, since Feast reads all its versions as one view."""
    alike = cast_keys(keys, current.newest.keys.type)
    if alike.null_count > keys.null_count:
        odd = keys.filter(alike.is_null()).drop_null()[0].as_py()
        raise InputError(f"The keys of {current.name!r} are integers, and {odd!r} is not. Text keys need space='new'.")
    return alike


def current_release(store: Repository, name: str) -> Release | None:
    """Return an embedding's current release, or None if there is no such embedding."""
    with store.catalog.read() as db:
        return _current(store, db, name)


def commit(
    store: Repository,
    name: str,
    drafts: Sequence[Version],
    *,
    key: str,
    space: Space | None,
    onto: Release | None = None,
    owner: str | None = None,
    description: str | None = None,
    force: bool = False,
) -> Version:
    """Store drafts as one step, promote them if the gate agrees, and return the newest.

    `onto` is the release whose space the drafts were trained in or rotated into.
    """
    stored: list[Version] = []
    added: list[Version] = []
    with store.writing():
        drafts = [store.without_erased_keys(version, key) for version in drafts]
        views = store.foreign_names()
        with store.catalog.read() as db:
            claim_name(db, check_name(name, "embedding"), "embedding", views)
        while not added:
            current = current_release(store, name)
            decision = decide(store, current, _candidate(name, key, current, drafts, space), force=force)
            stored = stored or list(ahead(lambda version: version.stored(store.files), drafts))
            with store.catalog.write() as db:
                if onto is not None and space == "same":
                    _check_space_stayed(_current(store, db, name), onto)
                if space == "new" and not force:
                    _check_owner_stays(db, name, owner)
                if decision.holds(db):
                    added = record(
                        store, db, name, stored, key=key, space=space, owner=owner, description=description,
                        refusal=decision.refusal,
                    )  # fmt: skip
    warn_if_refused(added[-1])
    return added[-1]


def warn_if_refused(version: Version) -> None:
    if version.refusal:
        warn(not_promoted(version), NotPromotedWarning)


def _check_owner_stays(db: sa.Connection, name: str, owner: str | None) -> None:
    """A new space with a new owner is most likely a second team that picked a name in use."""
    row = find_head(db, name)
    if row is not None and row.owner is not None and owner not in (None, row.owner):
        raise ConflictError(
            f"{name!r} belongs to {row.owner!r}, and a new space would take it over for {owner!r}. "
            "Use another name, or hand it over first with set_owner (`embedbank owner`)."
        )


def _check_space_stayed(current: Release | None, onto: Release) -> None:
    if current is not None and current.space != onto.space:
        raise ConflictError(
            f"These vectors continue {onto.newest.ref}, but {current.name!r} moved to another space "
            f"({current.newest.ref}) while they were being made. Nothing was stored. Run it again."
        )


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
    refusal: PromotionRefused | None = None,
) -> list[Version]:
    """Number stored drafts in the caller's transaction and, unless there is a `refusal`, release them."""
    claim_name(db, check_name(name, "embedding"), "embedding")
    current = _current(store, db, name)
    step = next_number(db, schema.versions, name)
    shared_space = current.space if current is not None and space == "same" else step
    reason = None if refusal is None else str(refusal)
    added = [
        replace(version, name=name, number=step + at, space=shared_space, promoted=not reason, refusal=reason)
        for at, version in enumerate(sorted(stored, key=lambda version: version.as_of_ns))
    ]
    candidate = _candidate(name, key, current, added, space)
    for version in added:
        db.execute(schema.versions.insert().values(_row(version, step)))
        protect_tables(store, db, version)
    log_event(db, "publish", added[-1].ref, versions=[version.number for version in added], refusal=reason)
    if not reason:
        _move(db, candidate, current, owner=owner, description=description)
    return added


def promote(store: Repository, ref: str, *, force: bool = False) -> Version:
    """Make a version the current one, together with the earlier versions of its space that lead up to it.

    Args:
        ref: The version, such as "user@3".
        force: Do not ask the gate.

    Returns:
        The version that is then current.

    Raises:
        PromotionRefused: A following model or a granted team would suffer.
        NotFoundError: There is no such version.
        InputError: `ref` has no number.
    """
    name, number = split_ref(ref)
    if number is None:
        raise InputError(f"Say which version to promote, such as '{name}@2'.")
    with store.writing():
        while True:
            current, candidate = promotion(store, name, number)
            if candidate.numbers == current.numbers:
                return current.newest
            decision = decide(store, current, candidate, force=force)
            with store.catalog.write() as db:
                if _may_move(db, decision):
                    _move(db, candidate, current)
                    log_event(db, "promote", candidate.newest.ref, forced=force)
                    return replace(candidate.newest, promoted=True)


def promotion(store: Repository, name: str, number: int) -> tuple[Release, Release]:
    """Return an embedding's current release, and the release that promoting this version would put in its place."""
    with store.catalog.read() as db:
        row = head(db, name)
        return load_release(store, db, row), _leading_to(store, db, row, number)


def rollback(store: Repository, name: str, *, force: bool = False) -> Version:
    """Point an embedding back at the release before its last publish, train or promotion.

    Args:
        name: The embedding's name.
        force: Do not ask the gate.

    Returns:
        The version that is then current.

    Raises:
        PromotionRefused: A following model or a granted team would suffer.
        ConflictError: There is no earlier release.
        NotFoundError: There is no such embedding.
    """
    releases = schema.releases.c
    with store.writing():
        while True:
            with store.catalog.read() as db:
                row = head(db, name)
                numbers = db.scalar(sa.select(releases.versions).where(releases.id == row.previous))
                if numbers is None:
                    raise ConflictError(f"{name!r} has no earlier release to go back to.")
                current = load_release(store, db, row)
                earlier = load_release(store, db, row, numbers, id=row.previous)
            decision = decide(store, current, earlier, force=force)
            with store.catalog.write() as db:
                if _may_move(db, decision):
                    upsert_named(db, schema.embeddings, name, release=earlier.id)
                    log_event(db, "rollback", earlier.newest.ref, release=earlier.id, undone=current.id, forced=force)
                    return replace(earlier.newest, promoted=True)


def _may_move(db: sa.Connection, decision: Decision) -> bool:
    """Return False if the gate must be asked again, and raise a refusal that still holds."""
    if decision.moved(db) or not decision.holds(db):
        return False
    if decision.refusal is not None:
        raise decision.refusal
    return True


def _current(store: Repository, db: sa.Connection, name: str) -> Release | None:
    row = find_head(db, name)
    return None if row is None else load_release(store, db, row)


def _candidate(name: str, key: str, current: Release | None, added: Sequence[Version], space: Space | None) -> Release:
    """Return the release with new versions added. In the same space, they replace those of the period they span."""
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
        added = [replace(version, space=current.space) for version in added]
    if current is not None and key != current.key:
        raise ConflictError(f"{name!r} is keyed by {current.key!r}, not {key!r}. Use another name for another entity.")
    return Release(name, key, tuple(sorted([*kept, *added], key=lambda version: version.as_of_ns)))


def _leading_to(store: Repository, db: sa.Connection, row: Row, number: int) -> Release:
    """Return the release that ends in a version.

    That is the start of the last release that held the version. For one that was never promoted, it is the current
    release, followed by the versions that were stored in the same step.
    """
    version = load_release(store, db, row, [number]).newest
    columns = schema.versions.c
    releases = schema.releases.c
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
    """Record a release, and point its name at it."""
    fields = {"name": release.name, "versions": release.numbers, "previous": current and current.id}
    id = db.scalar(schema.releases.insert().values(**fields, created_at=now()).returning(schema.releases.c.id))
    upsert_named(db, schema.embeddings, release.name, key=release.key, release=id, **described)


def _row(version: Version, step: int) -> Json:
    same = ("name", "number", "space", "dim", "rows", "file", "info", "attachments")
    return {name: getattr(version, name) for name in same} | {
        "step": step,
        "as_of": version.as_of_ns,
        "key_type": "int64" if version.keys.type == "int64" else "text",
        "fallback": version.fallback.tolist(),
        "created_at": now(),
    }
