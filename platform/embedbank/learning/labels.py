"""Labels, read once and checked: the targets, when each is predicted, and when its outcome became known."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Unpack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Array, Data, Duration, Int64s, Time
from embedbank.arguments import as_tuple
from embedbank.embeddings.versions import Version
from embedbank.errors import InputError, check_columns
from embedbank.joins.untimed import date_columns
from embedbank.learning.columns import by_name, decoded, is_id_list, is_missing, is_numeric, numbers
from embedbank.tables.erased import ErasedKeys
from embedbank.tables.keys import as_keys
from embedbank.tables.reading import ReadOptions, read
from embedbank.tables.reading.conventions import Conventions
from embedbank.tables.times import duration, format_instant, instant_or_now, nanoseconds, now

Task = Literal["binary", "multiclass", "regression"]
ClassValue = bool | int | float | str

KNOWN_AT = "known_at"
"""The column in which `make_labels` says when each outcome became known."""
MOST_INTEGER_CLASSES = 10
"""Whole numbers with more distinct values than this are taken for a quantity, unless `task` says otherwise."""
MOST_CLASSES = 1000
LARGEST_TARGET = 1e19
"""The learners square errors in float32, which ends near 3e38."""
_AFFIRMATIVE = {"yes", "y", "true", "t", "1", "positive"}
_NEGATIVE = {"no", "n", "false", "f", "0", "negative"}


@dataclass(frozen=True)
class Target:
    """One column to predict.

    `values` are float64 for regression, else int64 positions in `classes`. Of two classes the second is the positive
    one. `declared` says that the caller gave the task, so it was not inferred from the values.
    """

    name: str
    task: Task
    classes: tuple[ClassValue, ...]
    values: Array
    declared: bool = False


@dataclass(frozen=True)
class Labels:
    """Label rows with their targets.

    Attributes:
        rows: The labels' columns, without the ignored ones.
        targets: The columns to predict. `fit` has one, and a trainer may have several.
        ids: The names of the ID columns.
        times: When each prediction is made, in nanoseconds. Static labels have None.
        known: When each outcome became known, in nanoseconds. Static labels have None.
        time: The name of the column behind `times`.
        known_at: The name of the column behind `known`, unless `horizon` gave it.
        horizon: The wait from `times` to `known`, in nanoseconds.
        at: For static labels, the one time that the caller gave for all rows.
        dates: For static labels, the latest value of each date column.
        ignored: The names of the columns that were dropped.
        joined_versions: The embedding versions that went into joined columns.
        joined_history: Whether any joined column came from data that changes with time.
        conventions: How the file was read, so that later rows can be read the same way.
        entity: The column that says whom each row is about, if any: the first ID, or else see `with_entity`.
    """

    rows: pa.Table
    targets: tuple[Target, ...]
    ids: tuple[str, ...] = ()
    times: Int64s | None = None
    known: Int64s | None = None
    time: str | None = None
    known_at: str | None = None
    horizon: int | None = None
    at: int | None = None
    dates: Mapping[str, int] = field(default_factory=dict)
    ignored: tuple[str, ...] = ()
    joined_versions: tuple[Version, ...] = ()
    joined_history: bool = False
    conventions: Conventions = field(default_factory=Conventions)
    entity: str | None = None

    def __len__(self) -> int:
        return int(self.rows.num_rows)

    @property
    def target(self) -> Target:
        return self.targets[0]

    @property
    def y(self) -> Array:
        return self.target.values

    @property
    def static(self) -> bool:
        return self.times is None

    @property
    def dated(self) -> bool:
        """Whether the labels have a time, an `at` or a date column. What is learned from them is then not static."""
        return not self.static or self.at is not None or bool(self.dates)

    @property
    def asked_times(self) -> Int64s:
        """The time at which each row reads the store: its own time, or else `at`, or else now."""
        if self.times is not None:
            return self.times
        return np.full(len(self), now() if self.at is None else self.at)

    @property
    def used_dates(self) -> list[str]:
        """The date columns of static labels that are not ignored."""
        return [name for name in self.dates if name not in self.ignored]

    @property
    def other_columns(self) -> list[str]:
        """The columns that are not a target, an ID, one of the two times, or in timed labels `KNOWN_AT`."""
        taken = {self.time, self.known_at, *self.ids, *(target.name for target in self.targets)}
        if not self.static:
            taken.add(KNOWN_AT)
        return [name for name in self.rows.column_names if name not in taken]

    def take(self, rows: Array | slice) -> "Labels":
        """The rows at these positions, or under this mask. Tasks and classes stay those of the whole."""
        positions = np.flatnonzero(rows) if isinstance(rows, np.ndarray) and rows.dtype == bool else rows
        return replace(
            self,
            rows=self.rows[positions] if isinstance(positions, slice) else self.rows.take(positions),
            targets=tuple(replace(target, values=target.values[positions]) for target in self.targets),
            times=None if self.times is None else self.times[positions],
            known=None if self.known is None else self.known[positions],
        )

    def known_before(self, time: int) -> "Labels":
        """The labels that were known strictly before `time`. Static labels always were."""
        return self if self.known is None else self.take(self.known < time)

    def narrowed(self) -> "Labels":
        """These labels with tasks and classes inferred again, from their own rows alone."""
        targets = (_target(self.rows[old.name], old.name, old.task if old.declared else None) for old in self.targets)
        return replace(self, targets=tuple(targets))

    def with_entity(self, keys: Sequence[str]) -> "Labels":
        """These labels with an entity. If no ID gives one, it is the finest of these columns whose values recur."""
        flat = [name for name in keys if name in self.other_columns and not pa.types.is_nested(self.rows[name].type)]
        counts = {name: len(pc.unique(self.rows[name].drop_null())) for name in flat}
        recurring = [name for name in flat if counts[name] < len(self) - self.rows[name].null_count]
        return replace(self, entity=self.entity or max(recurring, key=counts.__getitem__, default=None))

    def with_columns(self, columns: Mapping[str, pa.Array | pa.ChunkedArray]) -> "Labels":
        """These labels with more columns, such as joined features."""
        return replace(self, rows=pa.table({**by_name(self.rows), **columns}))


def read_labels(
    data: Data,
    *,
    target: str | Sequence[str],
    time: str | None = None,
    known_at: str | None = None,
    horizon: Duration | None = None,
    at: Time | None = None,
    ids: Sequence[str] = (),
    ignore: Sequence[str] = (),
    task: Task | dict[str, Task] | None = None,
    timezone: str | None = None,
    erased: ErasedKeys | None = None,
    **options: Unpack[ReadOptions],
) -> Labels:
    """Read labels from a file or a table, and refuse those that cannot be learned from without a leak.

    The columns in `ignore` are dropped, even from `ids`. A target or a time keeps its role. Rows that hold an `erased`
    key are dropped too.
    """
    if time is not None and at is not None:
        raise InputError("Give time=, the labels' time column, or at=, one time for all rows, but not both.")
    target_names = list(as_tuple(target))
    ids = list(dict.fromkeys(as_tuple(ids)))
    _check_roles(target_names, time, known_at, horizon, ids)
    time_columns = list(dict.fromkeys(column for column in (time, known_at) if column is not None))
    conventions = Conventions()
    rows = read(data, ids=tuple(ids), times=tuple(time_columns), timezone=timezone, conventions=conventions, **options)
    if erased:
        rows = erased.without(rows)
    check_columns(target_names, rows.column_names, "the labels")
    check_columns(ignore, rows.column_names, "the labels")
    if not rows.num_rows:
        raise InputError("The labels have no rows. Check the file or the query that makes them.")
    dates = {} if time else date_columns(rows, skip=[*target_names, *ids], time_format=options.get("time_format"))
    ignored = tuple(name for name in dict.fromkeys(ignore) if name not in (*target_names, *time_columns))
    rows = rows.drop_columns(list(ignored))
    ids = [name for name in ids if name not in ignored]
    for column in ids:
        if not is_id_list(rows[column].type):
            rows = rows.set_column(rows.column_names.index(column), column, as_keys(rows[column], column))
    rows = rows.combine_chunks()

    tasks = task if isinstance(task, dict) else dict.fromkeys(target_names, task)
    check_columns(tasks, target_names, "the targets")
    targets = tuple(_target(rows[name], name, tasks.get(name)) for name in target_names)
    entity = next((name for name in ids if not pa.types.is_nested(rows[name].type)), None)
    labels = Labels(rows, targets, tuple(ids), dates=dates, ignored=ignored, conventions=conventions, entity=entity)
    if time is None:
        return replace(labels, at=None if at is None else instant_or_now(at, timezone))

    times = nanoseconds(rows[time], column=time)
    wait = None if horizon is None else duration(horizon)
    known = nanoseconds(rows[known_at], column=known_at) if known_at else times + (wait or 0)
    early = np.flatnonzero(known < times)
    if early.size:
        first = early[0]
        raise InputError(
            f"{early.size:,} labels are known before their own time: row {first + 1} has {time} "
            f"{format_instant(int(times[first]))} and is known at {format_instant(int(known[first]))}. "
            "known_at is when the outcome was learned, so it cannot be earlier."
        )
    return replace(labels, times=times, known=known, time=time, known_at=known_at, horizon=wait)


def _check_roles(
    targets: list[str], time: str | None, known_at: str | None, horizon: Duration | None, ids: Sequence[str]
) -> None:
    if not targets:
        raise InputError("Give target, the column to predict.")
    if clash := set(targets) & {time, known_at, *ids}:
        raise InputError(f"Column {clash.pop()!r} is a target, so it cannot also be an ID or a time.")
    if time is None and (known_at or horizon is not None):
        raise InputError("known_at and horizon need time, the column that says when each prediction is made.")
    if time is not None and (known_at is None) == (horizon is None):
        raise InputError(
            "Labels with a time must say when each outcome became known, in one way: give known_at (a column) or "
            "horizon (such as '30d', or 0 for at once), and not both."
        )


def _target(column: pa.ChunkedArray, name: str, task: Task | None) -> Target:
    values = decoded(column)
    if pa.types.is_nested(values.type):
        raise InputError(f"Target {name!r} holds {values.type}. Give one number or class per row.")
    if nulls := is_missing(values).sum():
        raise InputError(f"Target {name!r} is null in {nulls:,} of {len(values):,} rows. Drop those rows or fill them.")
    distinct = pc.unique(values)
    if len(distinct) < 2:
        held = f": every row is {distinct[0].as_py()!r}" if len(distinct) else ""
        raise InputError(f"Target {name!r} has only one class{held}. Give labels with at least two outcomes.")
    chosen = task or _infer_task(distinct)

    if chosen == "regression":
        quantities = numbers(values, name)
        if bad := np.count_nonzero(~np.isfinite(quantities)):
            raise InputError(f"Target {name!r} is infinite or blank in {bad:,} rows. Drop those rows or cap them.")
        if (largest := np.abs(quantities).max()) > LARGEST_TARGET:
            raise InputError(
                f"Target {name!r} reaches {largest:.3g}, and the most is {LARGEST_TARGET:g}. "
                "Drop such rows, or use a larger unit or the logarithm."
            )
        return Target(name, chosen, (), quantities, task is not None)
    if chosen == "binary" and len(distinct) > 2:
        raise InputError(f"Target {name!r} has {len(distinct):,} classes, so task cannot be 'binary'.")
    if len(distinct) > MOST_CLASSES:
        raise InputError(
            f"Target {name!r} has {len(distinct):,} classes, and the most is {MOST_CLASSES:,}. "
            "Merge the rare ones, or give task='regression' if they are numbers."
        )
    classes = sorted(distinct.to_pylist())
    if len(classes) == 2:
        classes.sort(key=_positivity)
    codes = pc.index_in(values, pa.array(classes, values.type)).to_numpy().astype(np.int64)
    plain = tuple(value if isinstance(value, ClassValue) else str(value) for value in classes)
    return Target(name, chosen, plain, codes, task is not None)


def _infer_task(distinct: pa.Array) -> Task:
    if len(distinct) == 2:
        return "binary"
    if not is_numeric(distinct.type):
        return "multiclass"
    whole = pa.types.is_integer(distinct.type)
    return "multiclass" if whole and len(distinct) <= MOST_INTEGER_CLASSES else "regression"


def _positivity(value: object) -> int:
    """Sorts `Yes` after `no`, whatever the letter case."""
    word = str(value).strip().casefold()
    return (word in _AFFIRMATIVE) - (word in _NEGATIVE) if isinstance(value, str) else 0
