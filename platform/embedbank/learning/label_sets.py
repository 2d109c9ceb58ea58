"""Which static labels a version learned from. With no time to keep them apart, they must not score it afterwards."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from embedbank.embeddings.versions import Version
from embedbank.errors import LeakageError
from embedbank.learning.labels import Labels
from embedbank.learning.preprocessing import categories, is_numeric, numbers

SAME_ANSWERS = 0.999
_MIX = np.uint64(0x9E3779B97F4A7C15)


def row_hashes(rows: pa.Table, columns: Sequence[str]) -> NDArray[np.uint64]:
    """A hash of each row's values in these columns, whichever numeric or text types hold them."""
    from pandas.util import hash_array

    hashes = np.zeros(rows.num_rows, np.uint64)
    for name in columns:
        if is_numeric(rows[name].type):
            column = hash_array(numbers(rows[name], name))
        else:
            coded = categories(rows[name]).fill_null("").dictionary_encode()
            column = hash_array(coded.dictionary.to_numpy(zero_copy_only=False))[coded.indices.to_numpy()]
        hashes = hashes * _MIX + column
    return hashes


def _answered(hashes: NDArray[np.uint64], answers: NDArray[Any]) -> NDArray[np.uint64]:
    from pandas.util import hash_array

    return hash_array(hashes * _MIX + hash_array(answers.astype(np.float64)))


def _flat(rows: pa.Table, columns: Sequence[str]) -> list[str]:
    return [name for name in sorted(columns) if not pa.types.is_nested(rows[name].type)]


def fingerprint(labels: Labels) -> str:
    """Equal for labels with the same IDs and answers, in any order."""
    hashes = row_hashes(labels.rows, _flat(labels.rows, labels.ids))
    for target in labels.targets:
        hashes = _answered(hashes, target.values)
    return f"{int(hashes.sum()):016x}"


def record(labels: Labels, key: str) -> tuple[dict[str, Any], dict[str, bytes]]:
    """An entry for a version's `info["label_set"]` list, and the attachment that goes with it."""
    views = [_flat(labels.rows, [*labels.ids, *labels.other_columns]), _flat(labels.rows, [key])]
    entry = {
        "fingerprint": fingerprint(labels),
        "rows": len(labels),
        "targets": [target.name for target in labels.targets],
        "views": views,
    }
    arrays = [row_hashes(labels.rows, view) for view in views]
    arrays += [target.values.astype(np.float64).view(np.uint64) for target in labels.targets]
    return entry, {attachment_name(entry): np.stack(arrays).tobytes()}


def attachment_name(entry: dict[str, Any]) -> str:
    return f"labels-{entry['fingerprint']}"


def check_unseen(version: Version, labels: Labels, key: str | None = None) -> None:
    """Refuse labels that this version, or one it started from, learned from: reordered, renamed or only in part.

    Rows are matched by all their other columns, or by the key alone if some of those are gone. They are the same
    labels if the matched rows also have the same answers. `key` is the key's column, if it has another name here.
    """
    for entry in version.info.get("label_set") or ():
        saved = np.frombuffer(version.attachment(attachment_name(entry)), np.uint64).reshape(-1, entry["rows"])
        views = [entry["views"][0], [key] if key and entry["views"][1] else entry["views"][1]]
        usable = [index for index, view in enumerate(views) if set(view) <= set(labels.rows.column_names)]
        if not usable:
            continue
        theirs, ours = saved[usable[0]], row_hashes(labels.rows, views[usable[0]])
        shared = _shared_rows(theirs, ours)
        for target in labels.targets:
            if len(np.unique(target.values[np.isin(ours, theirs)])) < 2:
                continue
            answered = _answered(ours, target.values)
            agreeing = max(_shared_rows(_answered(theirs, old.view(np.float64)), answered) for old in saved[2:])
            if agreeing >= SAME_ANSWERS * shared:
                raise LeakageError(
                    f"{version.ref} learned from these labels ({shared:,} of the {len(labels):,} rows, target "
                    f"{target.name!r}), so a score on them would be too good. Use other labels, or let fit train its "
                    "own embedding inside each fold by naming the column in ids."
                )


def _shared_rows(first: NDArray[np.uint64], second: NDArray[np.uint64]) -> int:
    """The size of the intersection, counting repeats."""
    (left, left_counts), (right, right_counts) = (np.unique(side, return_counts=True) for side in (first, second))
    _, in_left, in_right = np.intersect1d(left, right, assume_unique=True, return_indices=True)
    return int(np.minimum(left_counts[in_left], right_counts[in_right]).sum())
