"""Before any training: whether an ID column is worth an embedding."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Literal, Unpack

import numpy as np
import pyarrow as pa

from embedbank.aliases import Data, Int64s, Json
from embedbank.arguments import as_tuple
from embedbank.errors import InputError
from embedbank.learning.columns import categories
from embedbank.learning.id_lists import flat_ids, row_of_each_id
from embedbank.learning.vocabulary import UNKNOWN, Vocabulary
from embedbank.storage.repository import Repository
from embedbank.tables.arrays import is_text
from embedbank.tables.reading import ReadOptions, read
from embedbank.tables.revisions import open_table
from embedbank.tables.times import nanoseconds
from embedbank.trainers.protocol import TooLittleData

LATER_SHARE = 0.2
LEAST_COVERAGE = 0.1
FEW_VALUES = 30


@dataclass(frozen=True)
class Advice:
    """What to do with an ID column, and why.

    `recurring` is the share of rows whose ID has other rows too.

    `later_coverage` is the share of the last fifth of the rows whose ID occurs before them. Without a time it is the
    share that a new row can expect, which is `recurring`.
    """

    column: str
    advice: Literal["embed", "encode", "drop"]
    distinct: int
    rows_per_id: float
    recurring: float
    later_coverage: float
    reason: str


def advise(values: pa.ChunkedArray, column: str, times: Int64s | None) -> Advice:
    """Judge an ID column by how often its values recur, and how many of the later rows they cover."""
    vocabulary, codes = Vocabulary.coding(flat_ids(values))
    distinct = len(vocabulary.values)
    counts = np.bincount(codes, minlength=len(vocabulary))
    absent = counts[UNKNOWN] / max(1, len(codes))
    counts[UNKNOWN] = 0
    recurring = float(counts[counts > 1].sum() / max(1, len(codes)))
    coverage = recurring
    if times is not None and len(codes) and times.min() < times.max():
        times = times[row_of_each_id(values)]
        later = times >= max(np.quantile(times, 1 - LATER_SHARE, method="higher"), times.min() + 1)
        earlier = np.bincount(codes[~later], minlength=len(vocabulary)) > 0
        earlier[UNKNOWN] = False
        coverage = float(earlier[codes[later]].mean()) if later.any() else recurring

    advice: Literal["embed", "encode", "drop"]
    if distinct < 2:
        advice, reason = "drop", "It has at most one value, so it tells no rows apart."
    elif recurring == 0:
        advice, reason = "drop", "It is unique per row: a vector could only memorise that row's label."
    elif coverage < LEAST_COVERAGE:
        advice, reason = "drop", f"Only {coverage:.0%} of later rows have an ID seen before, so most get no vector."
    elif distinct <= FEW_VALUES:
        advice, reason = "encode", f"With {distinct} values, one-hot or plain categories lose nothing."
    elif times is None:
        advice, reason = "embed", f"{distinct:,} values recur. Give time to learn whether later rows bring new ones."
    else:
        advice, reason = "embed", f"{distinct:,} values recur, and cover {coverage:.0%} of later rows."
    if absent >= 0.01:
        reason += f" {absent:.0%} of the rows have none."
    return Advice(column, advice, distinct, float(counts.sum() / max(1, distinct)), recurring, coverage, reason)


def check_embeddable(values: pa.ChunkedArray, column: str, min_count: int) -> None:
    """Refuse an ID column from which no vector that serves another row can be learned."""
    counts = np.bincount(Vocabulary.coding(flat_ids(values))[1])[UNKNOWN + 1 :]
    if not len(counts):
        raise TooLittleData(f"Column {column!r} is null in every row, so there is nothing to embed.")
    if counts.max() == 1:
        raise TooLittleData(
            f"Column {column!r} is unique per row ({len(counts):,} values), so a vector could only memorise its one "
            "row and would never serve another. Drop the column, or embed an ID that recurs: `embedbank check` says "
            "which."
        )
    if counts.max() < min_count:
        raise TooLittleData(
            f"No value of {column!r} occurs {min_count} times. Lower min_count to {counts.max()} or less."
        )


def names_a_table(data: object) -> bool:
    """Whether `data` is a bare name, which no file has."""
    return isinstance(data, str) and not set(data) & set("./\\*:")


def check(
    store: Repository | None,
    data: Data,
    *,
    ids: str | Sequence[str] = (),
    time: str | None = None,
    timezone: str | None = None,
    **reading: Unpack[ReadOptions],
) -> list[Json]:
    """Say for each ID column whether to embed it, encode it plainly or drop it.

    Args:
        data: The name of a table in the store, a file, or a table in memory.
        ids: The ID columns. By default a stored table's keys, and otherwise every column of text or integers.
        time: The time column, to find how many later rows bring new IDs. A stored table has its own.
        timezone: The zone of times that name none. By default, UTC.
        **reading: How to read a file, as for `add_events`.

    Returns:
        A dict for each column: `column`; `advice`, which is "embed", "encode" or "drop"; `distinct`; `rows_per_id`;
        `recurring`, the share of rows whose ID has other rows too; `later_coverage`, the share of the last fifth of
        the rows whose ID occurs before them; and `reason`, in words.

    Raises:
        InputError: The data cannot be read, or has no ID column.
        NotFoundError: The store has no table of that name.
    """
    columns: tuple[str, ...] = as_tuple(ids)
    if store is not None and names_a_table(data):
        table = open_table(store, str(data))
        columns = columns or table.definition.keys
        scan = table.scan(columns)
        rows = scan.rows
        times = scan.times if table.definition.time else None
    else:
        rows = read(data, ids=columns, times=as_tuple(time), timezone=timezone, **reading)
        times = nanoseconds(rows[time], column=time) if time else None
        columns = columns or tuple(name for name in rows.column_names if _may_be_id(flat_ids(rows[name])))
    if not columns:
        raise InputError("The data has no text or integer column. Name the ID columns in ids.")
    return [asdict(advise(rows[name], name, times)) for name in columns]


def _may_be_id(values: pa.Array) -> bool:
    """Whether values are text or integers, counting the floats that pandas makes of integers with a null."""
    if pa.types.is_floating(values.type):
        whole = categories(values)
        return bool(whole.null_count and pa.types.is_integer(whole.type))
    return bool(is_text(values.type) or pa.types.is_integer(values.type))
