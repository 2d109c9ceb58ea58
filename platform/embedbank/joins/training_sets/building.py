"""Building training sets from labels of any size, and the same values online."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from embedbank import progress
from embedbank.engines import Engine, is_local, map_batches
from embedbank.errors import InputError
from embedbank.joins.plan import Plan
from embedbank.joins.training_sets.result import Coverage, TrainingSet
from embedbank.joins.training_sets.saved import ask, save_training_set
from embedbank.joins.untimed import check_untimed, date_columns
from embedbank.kernels import ahead
from embedbank.storage.repository import Repository
from embedbank.tables.reading import ReadOptions, read, read_batches
from embedbank.tables.reading.typed import categoricals
from embedbank.tables.times import instant_or_now, now
from embedbank.tables.writing.adding import names

EAGER_ROWS = 4_000_000
"""More labels than this are joined when the result is used, so that `to_parquet` can stream them."""
PIECE_BYTES = 128 << 20


def training_set(
    store: Repository,
    labels: Any,
    *,
    features: Iterable[Any],
    time: str | None = None,
    at: Any = None,
    keys: Mapping[str, str] | None = None,
    full_names: bool = False,
    allow_leakage: bool = False,
    save: str | None = None,
    engine: Engine = "local",
    timezone: str | None = None,
    **reading: Unpack[ReadOptions],
) -> TrainingSet:
    """Join features to labels, each row with what was known at its own `time`, or all of them as of `at`.

    One of the two is needed for timed tables, and for embeddings that learned from timed rows.

    `features` lists "table:column", "table:*", "embedding", "embedding@3", and `Window`, `History`, `Pool`,
    `Calendar`, `Columns` and `Vectors` objects. `keys` maps the store's key columns to the labels' own, as in
    `{"user_id": "buyer_id"}`. `save` keeps the result in the store under that name, to be rebuilt identically later.
    `engine="ray"` shares the rows among the workers of a Ray cluster.
    """
    if time is not None and at is not None:
        raise InputError("Give time=, the labels' time column, or at=, one time for all rows, but not both.")
    plan = Plan.resolve(store, features, keys, full_names)
    if allow_leakage:
        plan = Plan([replace(f, allow_leakage=True) if hasattr(f, "allow_leakage") else f for f in plan.features])
    asked: dict[str, Any] = {"time": time, "at": None if time else instant_or_now(at, timezone)}
    batches = partial(read_batches, labels, ids=plan.keys, times=names(time), timezone=timezone, **reading)
    head, rest = _first_rows(batches(), EAGER_ROWS)
    if time is None and at is None and plan.timed:
        check_untimed(store, plan, date_columns(head, skip=plan.keys, time_format=reading.get("time_format")))
    local = is_local(engine)
    join = partial(ask, plan, **asked) if local else partial(_ask_saved, store, plan.to_json(), **asked)
    if rest is not None:
        sample = ask(plan, head.slice(0, 1000), **asked).to_arrow()
        result: TrainingSet = _Deferred(join, engine, batches, chain([head], rest), sample.nbytes / len(sample))
    else:
        result = join(head) if local else _joined(map_batches(join, [head], engine))
    if not reading:  # The options may change values.
        result.categoricals = {name: values for name, values in categoricals(labels).items() if name != time}
    if all(all(release.numbers) for release in plan.releases) or save:
        result.manifest = {**asked, "labels": head.column_names, "plan": plan.to_json()}
    if save is not None:
        save_training_set(store, save, result, plan)
    return result


def _ask_saved(store: Repository, plan: dict[str, Any], rows: pa.Table, **asked: Any) -> TrainingSet:
    return ask(Plan.from_json(store, plan, current_tables=False), rows, **asked)


def _joined(pieces: Iterable[TrainingSet]) -> TrainingSet:
    parts, totals = list(pieces), _Totals()
    for part in parts:
        totals.add(part)
    features = {name: pa.concat_arrays([part.features[name] for part in parts]) for name in parts[0].features}
    return TrainingSet(pa.concat_tables(part.rows for part in parts), features, totals.coverage)


class _Totals:
    """The rows and coverage of the pieces so far."""

    def __init__(self) -> None:
        self.rows = 0
        self.coverage: Coverage = {}

    def add(self, piece: TrainingSet) -> None:
        self.rows += len(piece)
        for name, counts in piece.coverage.items():
            before = self.coverage.get(name, {})
            self.coverage[name] = {state: before.get(state, 0) + count for state, count in counts.items()}


def online(
    store: Repository,
    rows: Any,
    features: Iterable[Any],
    *,
    keys: Mapping[str, str] | None = None,
    full_names: bool = False,
) -> TrainingSet:
    """The features of these rows now: a training set at the present time, so the values are the same."""
    plan = Plan.resolve(store, features, keys, full_names)
    table = read(rows, ids=plan.keys)
    return plan.run(table, np.full(len(table), now()))


def _first_rows(batches: Iterator[pa.Table], limit: int) -> tuple[pa.Table, Iterator[pa.Table] | None]:
    """The batches up to the first that passes `limit` rows, and the later ones unless they ended before that."""
    taken, rows = [], 0
    for batch in batches:
        taken.append(batch)
        if (rows := rows + len(batch)) > limit:
            return pa.concat_tables(taken), batches
    return pa.concat_tables(taken), None


class _Deferred(TrainingSet):
    """A training set too large to join unasked. Writing it holds a few pieces in memory at a time."""

    def __init__(
        self,
        join: Callable[[pa.Table], TrainingSet],
        engine: Engine,
        batches: Callable[[], Iterator[pa.Table]],
        started: Iterator[pa.Table],
        row_bytes: float,
    ) -> None:
        self._join, self._engine, self._batches, self._started = join, engine, batches, [started]
        self._piece_rows = max(1, int(PIECE_BYTES / row_bytes))
        self._streamed: _Totals | None = None
        self.manifest, self.categoricals = {}, {}

    def _labels(self) -> Iterator[pa.Table]:
        if self._started:
            return self._started.pop()
        head, rest = _first_rows(self._batches(), 0)
        if rest is None:
            raise InputError("The labels were a stream, which is used up. Write them to a file to use them twice.")
        return chain([head], rest)

    @cached_property
    def _whole(self) -> TrainingSet:
        if is_local(self._engine):
            return self._join(pa.concat_tables(self._labels()))
        return _joined(map_batches(self._join, self._labels(), self._engine))

    def __getattr__(self, name: str) -> Any:
        if name == "coverage" and self._streamed:
            return self._streamed.coverage
        if name in ("rows", "features", "coverage"):
            return getattr(self._whole, name)
        raise AttributeError(name)

    def __len__(self) -> int:
        return self._streamed.rows if self._streamed else len(self._whole)

    def __repr__(self) -> str:
        known = self._streamed or "_whole" in vars(self)
        return super().__repr__() if known else f"<TrainingSet: over {EAGER_ROWS:,} rows, joined when used>"

    def _pieces(self) -> Iterator[pa.Table]:
        if "_whole" in vars(self):
            yield self._whole.to_arrow()
            return
        step, totals = self._piece_rows, _Totals()
        labels = (batch.slice(start, step) for batch in self._labels() for start in range(0, len(batch), step))
        local = is_local(self._engine)  # The next piece is then joined while this one is written.
        with progress.task("Joining") as advance:
            for piece in ahead(self._join, labels, 1) if local else map_batches(self._join, labels, self._engine):
                totals.add(piece)
                yield piece.to_arrow()
                advance(len(piece))
        self._streamed = totals
