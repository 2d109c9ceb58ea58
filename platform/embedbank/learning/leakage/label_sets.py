"""Recording which labels a version learned from, so that it is never scored on them.

When both the version and the new labels have times, the version's cut-off prevents leakage. Otherwise hashes of the
labels are compared. A version lists its labels in `info["label_set"]`. Each entry has an attachment: a uint64 matrix
whose last rows are a hash of each label's key, and then each target's values.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NotRequired, TypedDict

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from embedbank.embeddings.versions import STATIC, Version
from embedbank.errors import InputError, LeakageError
from embedbank.joins.plan import Plan
from embedbank.joins.resolved import HistoryJoin, Join
from embedbank.learning.columns import is_missing
from embedbank.learning.id_lists import flat_ids, row_of_each_id
from embedbank.learning.labels import Labels, Target
from embedbank.learning.leakage.hashing import Hashes, row_hashes, value_hashes, with_outcomes
from embedbank.learning.leakage.outcomes import same_outcome
from embedbank.tables.keys import INTEGER, TEXT, as_keys, cast_keys


class Entry(TypedDict):
    """One set of labels. Format 1 has `views` in place of `key`: two lists of columns, the second the key's."""

    fingerprint: str
    rows: int
    targets: list[str]
    key: NotRequired[str]
    timed: NotRequired[bool]
    views: NotRequired[list[list[str]]]


def fingerprint(labels: Labels) -> str:
    """Equal for labels with the same IDs and target values, in any order."""
    flat = [name for name in sorted(labels.ids) if not pa.types.is_nested(labels.rows[name].type)]
    hashes = row_hashes(labels.rows, flat)
    for target in labels.targets:
        hashes = with_outcomes(hashes, target.values)
    return f"{int(hashes.sum()):016x}"


def learned_from(labels: Labels | None, key: str, parents: Sequence[Version]) -> tuple[list[Entry], dict[str, bytes]]:
    """The entries and attachments of a new version: for its own labels, its parents', and its features'."""
    sources = [*parents, *(labels.joined_versions if labels is not None else ())]
    inherited = {_attachment_name(entry): (source, entry) for source in sources for entry in _entries(source)}
    sets = [(entry, _matrix(source, entry)) for source, entry in inherited.values()]
    if labels is not None:
        own, matrix = _record(labels, key)
        sets = [(entry, older) for entry, older in sets if not _continues(own, matrix, entry, older)]
        sets.append((own, matrix))
    return [entry for entry, _ in sets], {_attachment_name(entry): matrix.tobytes() for entry, matrix in sets}


def _record(labels: Labels, key: str) -> tuple[Entry, Hashes]:
    read = _Lookups.of(labels.rows[key], key)
    outcomes = [target.values[read.rows].astype(np.float64).view(np.uint64) for target in labels.targets]
    matrix = np.stack([value_hashes(read.keys.cast(TEXT)), *outcomes])
    digest = xxhash.xxh3_64_hexdigest(matrix.tobytes(), seed=int(not labels.static))
    targets = [target.name for target in labels.targets]
    return Entry(fingerprint=digest, rows=len(read.rows), targets=targets, key=key, timed=not labels.static), matrix


def _continues(entry: Entry, matrix: Hashes, older_entry: Entry, older: Hashes) -> bool:
    """Whether a set begins with all of an older one, as in a backfill. The older set then need not be kept."""
    alike = all(entry.get(field) == older_entry.get(field) for field in ("key", "targets", "timed"))
    return alike and np.array_equal(matrix[:, : older.shape[1]], older)


def _entries(version: Version) -> list[Entry]:
    return version.info.get("label_set") or []


def _attachment_name(entry: Entry) -> str:
    return f"labels-{entry['fingerprint']}"


def _matrix(version: Version, entry: Entry) -> Hashes:
    return np.frombuffer(version.attachment(_attachment_name(entry)), np.uint64).reshape(-1, max(entry["rows"], 1))


def check_unseen(plan: Plan, labels: Labels) -> None:
    """Refuse a plan whose vectors learned the target of the entities that they would be looked up for.

    It is the same target if it has the same name, or if the entities' values show that it is. Timed labels that come
    after a version's `as_of` are new ones, whatever their name, so there only the values count. `at` does not make
    labels new: it says when they read the store, not when their outcomes came.
    """
    for place, join in enumerate(plan.features):
        release = join.guarded_release
        if release is None:
            continue
        entries = {
            _attachment_name(entry): (version, entry)
            for version in reversed(release.versions)
            for entry in _entries(version) or _unrecorded(version)
            if not entry.get("timed") or (labels.static and version.as_of_ns <= labels.asked_times[0])
        }
        if not entries:
            continue
        looked_up = _lookups(join, Plan(plan.features[:place]), labels)
        for version, entry in entries.values():
            _check(version, entry, looked_up, labels)
            # Labels that reached the vectors through a feature are about the entities of another column.
            key = entry.get("key", release.key)
            if key != release.key and key in labels.rows.column_names:
                _check(version, entry, _Lookups.of(labels.rows[key], key), labels)


def _unrecorded(version: Version) -> list[Entry]:
    """Format 1 did not record timed labels, but `train` named their targets. Such an entry has no attachment."""
    targets = version.info.get("labels", {}).get("target")
    return [Entry(fingerprint="", rows=version.rows, targets=targets, timed=True)] if targets else []


@dataclass(frozen=True)
class _Lookups:
    """The keys whose vectors go into label rows, each with its row. A row may have none, or several."""

    rows: NDArray[np.int64]
    keys: pa.Array

    @classmethod
    def of(cls, column: pa.Array | pa.ChunkedArray, name: str) -> "_Lookups":
        keys = as_keys(flat_ids(column), name)
        return cls(row_of_each_id(column)[~is_missing(keys)], keys.drop_null())

    def hashes(self) -> Iterator[Hashes]:
        """The keys' hashes in each spelling that a version may have recorded: as given, and as integers."""
        yield value_hashes(self.keys.cast(TEXT))
        try:
            integers = cast_keys(self.keys, INTEGER)
        except InputError:
            return
        yield value_hashes(integers.cast(TEXT))
        yield value_hashes(integers)


def _lookups(join: Join, earlier: Plan, labels: Labels) -> _Lookups:
    if isinstance(join, HistoryJoin):
        return _history_lookups(join, labels)
    [name] = join.inputs
    if name in labels.rows.column_names:
        return _Lookups.of(labels.rows[name], name)
    return _Lookups.of(earlier.run(labels.rows, labels.asked_times).features[name], name)


def _history_lookups(join: HistoryJoin, labels: Labels) -> _Lookups:
    """The IDs in each entity's events. They are paired with its first label, so that the pairs stay few."""

    def entities(rows: pa.Table, columns: Sequence[str]) -> Hashes:
        for name in columns:
            rows = rows.set_column(rows.column_names.index(name), name, as_keys(rows[name], name).cast(TEXT))
        return row_hashes(rows, columns)

    column = str(join.column)
    events = join.table.scan(list(dict.fromkeys([*join.by, column])), versions=True).rows
    ids = _Lookups.of(events[column], column)
    labelled, firsts = np.unique(entities(labels.rows, join.key), return_index=True)
    owners = entities(events, join.by)[ids.rows]
    places = labelled.searchsorted(owners).clip(max=len(labelled) - 1)
    pairs = pa.table({"row": firsts[places], "key": ids.keys}).filter(labelled[places] == owners)
    pairs = pairs.group_by(["row", "key"]).aggregate([])
    return _Lookups(pairs["row"].to_numpy(), pairs["key"].combine_chunks())


def _check(version: Version, entry: Entry, looked_up: _Lookups, labels: Labels) -> None:
    if not entry["rows"]:
        return
    # Format 1 kept no keys for a column of lists, so any target of the version's entities may be the one it learned.
    keyless = "views" in entry and not entry["views"][1]
    outcomes: list[Hashes] = []
    if keyless or not entry["fingerprint"]:
        learned_keys = value_hashes(version.keys.cast(TEXT))
    else:
        learned_keys, *outcomes = _matrix(version, entry)[-1 - len(entry["targets"]) :]
    keys = max(looked_up.hashes(), key=lambda hashes: np.isin(hashes, learned_keys).sum())
    shared = np.isin(keys, learned_keys)
    if not shared.any():
        return

    def was_learned(target: Target) -> bool:
        if keyless or (target.name in entry["targets"] and (labels.static or version.as_of_ns == STATIC)):
            return True
        y = target.values[looked_up.rows]
        return any(same_outcome(learned_keys, learned.view(np.float64), keys, y) for learned in outcomes)

    for target in filter(was_learned, labels.targets):
        raise LeakageError(
            f"{version.ref} learned from these labels: it saw the target {target.name!r} of the entities in "
            f"{len(np.unique(looked_up.rows[shared])):,} of the {len(labels):,} rows, so a score on them would be too "
            "good. Give both sets of labels a time, or let fit train its own embedding inside each fold by naming the "
            "column in ids. If these outcomes are all new, ask for the embedding with allow_leakage=True."
        )
