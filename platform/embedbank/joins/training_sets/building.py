"""Building training sets from labels of any size, and the same values online."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from html import escape
from itertools import chain
from typing import Unpack

import pyarrow as pa

from embedbank import progress
from embedbank.aliases import Data, Time
from embedbank.arguments import as_tuple
from embedbank.engines import Engine, is_local, map_batches
from embedbank.errors import InputError
from embedbank.joins.features import FeatureLike
from embedbank.joins.plan import Plan
from embedbank.joins.request import Coverage
from embedbank.joins.saved_plans import SavedPlan
from embedbank.joins.training_sets.result import ChunkedTrainingSet, TrainingSet, total_coverage
from embedbank.joins.training_sets.saved import save_training_set
from embedbank.joins.untimed import check_untimed, date_columns
from embedbank.kernels import ahead
from embedbank.storage.repository import Repository
from embedbank.tables.reading import ReadOptions, read, read_batches
from embedbank.tables.reading.typed import categoricals
from embedbank.tables.times import instant_or_now, now

EAGER_ROWS = 4_000_000
"""More labels than this are joined only when the result is used, so that `to_parquet` can stream them."""
PIECE_BYTES = 128 << 20
"""The size of each piece of a streamed result. A few pieces are in memory at a time."""


def training_set(
    store: Repository,
    labels: Data,
    *,
    features: Iterable[FeatureLike],
    time: str | None = None,
    at: Time | None = None,
    keys: Mapping[str, str] | None = None,
    full_names: bool = False,
    allow_leakage: bool = False,
    save: str | None = None,
    engine: Engine = "local",
    timezone: str | None = None,
    **reading: Unpack[ReadOptions],
) -> TrainingSet:
    """Join features to labels, giving each row what was known at its own time.

    Args:
        labels: The rows, with the key columns that the features need. Their other columns are kept.
        features: Text such as "table:column", "table:*", "embedding" or "embedding@3", and `Window`, `History`,
            `Pool`, `Calendar`, `Columns` and `Vectors` objects.
        time: The column that says when each row is asked.
        at: One time for all rows, or "now", in place of `time`. Features that have a history need one of the two.
        keys: Maps the store's key columns to those of the labels, as in `{"user_id": "buyer_id"}`.
        full_names: Put the table's name before each of its columns, as in "usage__minutes".
        allow_leakage: Join a pinned version even to rows from before its `as_of`.
        save: A name under which to keep the result in the store, so that it can be read or rebuilt later.
        engine: "local", or "ray" to share the rows among the workers of a Ray cluster.
        timezone: The zone of times that state none. By default, UTC.
        **reading: How to read a file or database, such as `time_format`. See docs/files.md.

    Returns:
        One row for each label, in the labels' order.

    Raises:
        InputError: A feature, a column or an option cannot be used.
        NotFoundError: A table, embedding or version does not exist.
        LeakageError: A row could see its future.
    """
    check_one_time(time, at)
    plan = Plan.resolve(store, features, keys, full_names)
    if allow_leakage:
        plan = plan.allowing_leakage()
    instant = None if time else instant_or_now(at, timezone)
    source = LabelSource(labels, plan.keys, time, timezone, reading)
    if time is None and at is None and plan.timed:
        check_untimed(store, plan, source.date_columns())
    run = plan.run_at if is_local(engine) else partial(_run_saved, store, plan.to_json())
    result = source.join(partial(run, time=time, at=instant), engine)
    if save or all(release.is_stored for release in plan.releases):
        result.manifest = {"time": time, "at": instant, "labels": source.columns, "plan": plan.to_json()}
    if save is not None:
        save_training_set(store, save, result, plan)
    return result


def online(
    store: Repository,
    rows: Data,
    features: Iterable[FeatureLike],
    *,
    keys: Mapping[str, str] | None = None,
    full_names: bool = False,
) -> TrainingSet:
    """Get the present features of some rows. The code, and so the values, are those of `training_set(at="now")`.

    Args:
        rows: The rows, with the key columns that the features need, such as `{"user_id": [7]}`.
        features: As for `training_set`.
        keys: Maps the store's key columns to those of the rows.
        full_names: Put the table's name before each of its columns.

    Returns:
        One row for each row given, in the same order.

    Raises:
        InputError: A feature or a column cannot be used.
        NotFoundError: A table, embedding or version does not exist.
    """
    plan = Plan.resolve(store, features, keys, full_names)
    return plan.run_at(read(rows, ids=plan.keys), at=now())


def check_one_time(time: str | None, at: object) -> None:
    if time is not None and at is not None:
        raise InputError("Give time=, the labels' time column, or at=, one time for all rows, but not both.")


class LabelSource:
    """Labels of any size, of which the first `EAGER_ROWS` have been read. The store and the client join them alike.

    Attributes:
        columns: The names of the label columns.
    """

    def __init__(
        self, labels: Data, keys: Sequence[str], time: str | None, timezone: str | None, reading: ReadOptions
    ) -> None:
        self._batches = partial(read_batches, labels, ids=keys, times=as_tuple(time), timezone=timezone, **reading)
        self._head, self._rest = _first_rows(self._batches(), EAGER_ROWS)
        self._keys = keys
        self._time_format = reading.get("time_format")
        given = {} if reading else categoricals(labels)  # Reading options may change the values.
        self._categoricals = {name: values for name, values in given.items() if name != time}
        self.columns: list[str] = self._head.column_names

    def date_columns(self) -> dict[str, int]:
        """Find the columns that may be a forgotten `time`."""
        return date_columns(self._head, skip=self._keys, time_format=self._time_format)

    def join(self, join: Callable[[pa.Table], TrainingSet], engine: Engine = "local") -> TrainingSet:
        """Join all the labels now, or if they are many, when the result is used."""
        if self._rest is None:
            result = _join_all(join, [self._head], engine)
        else:
            sample = join(self._head.slice(0, 1000)).to_arrow()
            result = _LazyTrainingSet(join, engine, self._batches, chain([self._head], self._rest), sample)
        result.categoricals = self._categoricals
        return result


def _run_saved(store: Repository, plan: SavedPlan, rows: pa.Table, *, time: str | None, at: int | None) -> TrainingSet:
    """A Ray worker gets the plan as JSON, and maps the store's files itself."""
    return Plan.from_json(store, plan, current_tables=False).run_at(rows, time=time, at=at)


def _join_all(join: Callable[[pa.Table], TrainingSet], batches: Iterable[pa.Table], engine: Engine) -> TrainingSet:
    if is_local(engine):
        return join(pa.concat_tables(batches))
    parts = list(map_batches(join, batches, engine))
    joined = pa.concat_tables(pa.table(part.features) for part in parts)
    return ChunkedTrainingSet(pa.concat_tables(part.rows for part in parts), joined, [part.coverage for part in parts])


def _first_rows(batches: Iterator[pa.Table], limit: int) -> tuple[pa.Table, Iterator[pa.Table] | None]:
    """Read batches until they pass `limit` rows. Return them and the unread ones, or None if they ended first."""
    taken = []
    rows = 0
    for batch in batches:
        taken.append(batch)
        rows += len(batch)
        if rows > limit:
            return pa.concat_tables(taken), batches
    return pa.concat_tables(taken), None


class _LazyTrainingSet(TrainingSet):
    """A large training set, which is joined whole when its columns are used, and in pieces when it is written.

    `started` is the first reading of the labels, and `read_again` begins another. `sample` is the first rows, joined.
    """

    def __init__(
        self,
        join: Callable[[pa.Table], TrainingSet],
        engine: Engine,
        read_again: Callable[[], Iterator[pa.Table]],
        started: Iterator[pa.Table],
        sample: pa.Table,
    ) -> None:
        self._join = join
        self._engine = engine
        self._read_again = read_again
        self._started = [started]
        self._sample = sample
        self._streamed_rows = 0
        self.manifest = {}
        self.categoricals = {}

    @cached_property
    def rows(self) -> pa.Table:
        return self._whole.rows

    @cached_property
    def features(self) -> dict[str, pa.Array]:  # type: ignore[override]
        return self._whole.features

    @cached_property
    def coverage(self) -> Coverage:  # type: ignore[override]
        return self._whole.coverage

    def __len__(self) -> int:
        return self._streamed_rows or len(self.rows)

    def __repr__(self) -> str:
        if self._streamed_rows or "_whole" in vars(self):
            return super().__repr__()
        return f"<TrainingSet: over {EAGER_ROWS:,} rows, joined when used>"

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"

    def to_arrow(self) -> pa.Table:
        return self._whole.to_arrow()

    def _first_rows(self, count: int) -> pa.Table:
        if count > len(self._sample):
            return super()._first_rows(count)
        return self._sample.slice(0, count)

    def _labels(self) -> Iterator[pa.Table]:
        if self._started:
            return self._started.pop()
        head, rest = _first_rows(self._read_again(), 0)
        if rest is None:
            raise InputError("The labels were a stream, which is used up. Write them to a file to use them twice.")
        return chain([head], rest)

    @cached_property
    def _whole(self) -> TrainingSet:
        return _join_all(self._join, self._labels(), self._engine)

    def _pieces(self) -> Iterator[pa.Table]:
        if "_whole" in vars(self):
            yield self._whole.to_arrow()
            return
        step = max(1, PIECE_BYTES * len(self._sample) // self._sample.nbytes)
        labels = (batch.slice(start, step) for batch in self._labels() for start in range(0, len(batch), step))
        # Locally, the next piece is joined while this one is written.
        pieces = (
            ahead(self._join, labels, 1) if is_local(self._engine) else map_batches(self._join, labels, self._engine)
        )
        rows = 0
        coverages = []
        with progress.task("Joining") as advance:
            for piece in pieces:
                rows += len(piece)
                coverages.append(piece.coverage)
                yield piece.to_arrow()
                advance(len(piece))
        self._streamed_rows = rows
        self.coverage = total_coverage(coverages)
