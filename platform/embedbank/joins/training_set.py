"""Building training sets from labels of any size, and the same values online."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from embedbank import progress
from embedbank.errors import InputError
from embedbank.joins.plan import Plan
from embedbank.joins.results import Coverage, TrainingSet
from embedbank.joins.saved import ask, save_training_set
from embedbank.storage.repository import Repository
from embedbank.tables.adding import names
from embedbank.tables.reading import ReadOptions, read, read_batches
from embedbank.tables.times import instant, now

EAGER_ROWS = 4_000_000
"""More labels than this are joined when the result is used, so that `to_parquet` can stream them."""
PIECE_BYTES = 256 << 20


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
    timezone: str | None = None,
    **reading: Unpack[ReadOptions],
) -> TrainingSet:
    """Join features to labels, each row with what was known at its own `time`, or all of them as of `at`.

    `features` lists "table:column", "table:*", "embedding", "embedding@3", and `Window`, `History`, `Pool`,
    `Calendar`, `Columns` and `Vectors` objects. `keys` maps the store's key columns to the labels' own, as in
    `{"user_id": "buyer_id"}`. `save` keeps the result in the store under that name, to be rebuilt identically later.
    """
    if time is not None and at is not None:
        raise InputError("Give time=, the labels' time column, or at=, one time for all rows, but not both.")
    plan = Plan.resolve(store, features, keys, full_names)
    if allow_leakage:
        plan = Plan([replace(f, allow_leakage=True) if hasattr(f, "allow_leakage") else f for f in plan.features])
    asked = {"time": time, "at": None if time else now() if at is None else instant(at, timezone)}
    batches = partial(read_batches, labels, ids=plan.keys, times=names(time), timezone=timezone, **reading)
    head, rest = _first_rows(batches(), EAGER_ROWS)
    if time is None and at is None and plan.timed:
        _check_untimed(head.schema)
    join = partial(ask, plan, **asked)
    result = join(head) if rest is None else _Deferred(join, batches, head, rest)
    if all(all(release.numbers) for release in plan.releases) or save:
        result.manifest = {**asked, "labels": head.column_names, "plan": plan.to_json()}
    if save is not None:
        save_training_set(store, save, result, plan)
    return result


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


def _check_untimed(labels: pa.Schema) -> None:
    """Asking at now is right for rows without a time, and would show the future to rows that have one."""
    for field in labels:
        if pa.types.is_timestamp(field.type) or pa.types.is_date(field.type):
            raise InputError(
                f"These features change over time. Give time={field.name!r} if that column says when each row is "
                "asked, or at= to ask all rows at one time."
            )


def _first_rows(batches: Iterator[pa.Table], limit: int) -> tuple[pa.Table, Iterator[pa.Table] | None]:
    """The batches up to the first that passes `limit` rows, and the later ones unless they ended before that."""
    taken, rows = [], 0
    for batch in batches:
        taken.append(batch)
        if (rows := rows + len(batch)) > limit:
            return pa.concat_tables(taken), batches
    return pa.concat_tables(taken), None


class _Deferred(TrainingSet):
    """A training set too large to join unasked. Writing it holds one piece in memory at a time."""

    def __init__(
        self,
        join: Callable[[pa.Table], TrainingSet],
        batches: Callable[[], Iterator[pa.Table]],
        head: pa.Table,
        rest: Iterator[pa.Table],
    ) -> None:
        self._join, self._batches, self._started = join, batches, [chain([head], rest)]
        self._streamed: tuple[int, Coverage] | None = None
        self._piece_rows = max(1, PIECE_BYTES * 1000 // max(1, join(head.slice(0, 1000)).to_arrow().nbytes))
        self.manifest = {}

    def _labels(self) -> Iterator[pa.Table]:
        if self._started:
            return self._started.pop()
        head, rest = _first_rows(self._batches(), 0)
        if rest is None:
            raise InputError("The labels were a stream, which is used up. Write them to a file to use them twice.")
        return chain([head], rest)

    @cached_property
    def _whole(self) -> TrainingSet:
        return self._join(pa.concat_tables(self._labels()))

    def __getattr__(self, name: str) -> Any:
        if name == "coverage" and self._streamed:
            return self._streamed[1]
        if name in ("rows", "features", "coverage"):
            return getattr(self._whole, name)
        raise AttributeError(name)

    def __len__(self) -> int:
        return self._streamed[0] if self._streamed else len(self._whole)

    def __repr__(self) -> str:
        known = self._streamed or "_whole" in vars(self)
        return super().__repr__() if known else f"<TrainingSet: over {EAGER_ROWS:,} rows, joined when used>"

    def _pieces(self) -> Iterator[pa.Table]:
        if "_whole" in vars(self):
            yield self._whole.to_arrow()
            return
        rows, totals = 0, dict[str, Counter[str]]()
        with progress.task("Joining") as advance:
            for batch in self._labels():
                for start in range(0, len(batch), self._piece_rows):
                    piece = self._join(batch.slice(start, self._piece_rows))
                    for name, counts in piece.coverage.items():
                        totals.setdefault(name, Counter()).update(counts)
                    rows += len(piece)
                    yield piece.to_arrow()
                    advance(len(piece))
        self._streamed = rows, {name: dict(counts) for name, counts in totals.items()}
