"""Choosing features with quick probes on a sample of the labels: how to treat time, which groups, which columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from embedbank.learning.labels import Labels
from embedbank.learning.splits import Fold, at_most
from embedbank.models.features.history import WHOLE_TABLE
from embedbank.models.features.matrix import EMBEDDINGS
from embedbank.models.features.pipeline import Feature, Recipe
from embedbank.models.features.planning import COLUMNS, REQUESTED, SNAPSHOTS
from embedbank.models.learners.boosters import Trees
from embedbank.models.learners.protocol import Problem, Tuning
from embedbank.models.learners.trees import fixed_trees, side_by_side
from embedbank.models.margins import Matrix
from embedbank.models.validation.drift import censored, time_shares
from embedbank.models.validation.fold import Exercise
from embedbank.models.validation.splits import Layout

SAMPLE_CELLS = 16_000_000
SAMPLE_ROWS = 50_000
KEPT = 90
"""How many derived columns a model gets, besides the labels' own and the embeddings."""
SLOW_SHARE = 0.2
CLOCK_SHARE = 0.8
"""How much of a column the period may explain: of one derived here, and of one that the user supplied."""
_GIVEN = (COLUMNS, REQUESTED, EMBEDDINGS)


def probe(problem: Problem, tuning: Tuning, **options: float) -> Trees:
    """A few coarse trees: enough to rank columns, or to compare two sets of them."""
    rounds = (25 if tuning.fast else 50) // (2 if problem.outputs > 1 else 1)
    params: dict[str, float] = {"rounds": rounds, "max_bin": 32, "max_depth": 4 if tuning.fast else 5}
    if len(problem.design.columns) > 300:
        params["colsample_bytree"] = 0.2
    return fixed_trees(problem, tuning, params | options)


def clearly_better(new: Matrix, old: Matrix, by: float, errors: float) -> bool:
    """Whether one set of row losses is below another by at least this share, and by so many standard errors."""
    gains = old - new
    return bool(gains.mean() > max(errors * gains.std() / np.sqrt(len(gains)), by * old.mean()))


@dataclass
class Selection:
    """`kept` has the columns of each fold, chosen on that fold's training rows alone.

    Censored labels are `levelled`. The `seasonal` columns are the user's own that move with time.
    """

    levelled: bool
    seasonal: list[str]
    dropped_groups: list[str] = field(default_factory=list)
    kept: dict[Fold, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class Selector:
    def __init__(self, labels: Labels, features: Sequence[Feature], tuning: Tuning) -> None:
        features = [feature for feature in features if feature.column.group != EMBEDDINGS]
        limit = min(SAMPLE_ROWS, SAMPLE_CELLS // max(len(features), 1)) // (2 if tuning.fast else 1)
        self.rows, self.tuning = at_most(np.arange(len(labels)), max(limit, 2000), tuning.seed), tuning
        self.labels = labels.take(self.rows)
        self.design = Recipe.of(features).run(self.labels.rows, self.labels.asked_times)
        self.groups = {column.name: column.group for column in self.design.columns}

    def select(self, layout: Layout) -> Selection:
        """Slow columns are left out, unless validation looks ahead, has complete labels, and favours them."""
        known, first = self._within(layout.open_rows), layout.validation[0]
        shares, is_censored = self._time_shares(known), len(known) > 0 and censored(self.labels.take(known))
        selection, slow = Selection(is_censored, self._seasonal(shares)), self._slow(shares, is_censored)
        names = [name for name in self.groups if name not in slow]
        screened = {fold: self._screened(fold, names, selection) for fold in layout.validation}
        if layout.split == "time" and slow and not is_censored:
            with_slow = self._screened(first, [*screened[first], *slow], selection)
            new, old = self._losses({first: with_slow}, selection), self._losses(screened, selection)
            if clearly_better(new, old, by=0.002, errors=0.5):
                names, screened, slow = list(self.groups), {first: with_slow}, []
        if clocks := [name for name in slow if self.groups[name] in (COLUMNS, SNAPSHOTS)]:
            selection.notes.append(f"Left out because they mostly tell the time: {', '.join(clocks)}.")
        if not self.tuning.fast:
            self._drop_groups(screened, selection)
        names = [name for name in names if self.groups[name] not in selection.dropped_groups]
        for fold in layout.folds:
            kept = screened[fold] if fold in screened else self._screened(fold, names, selection)
            selection.kept[fold] = [name for name in kept if self.groups[name] not in selection.dropped_groups]
        return selection

    def _time_shares(self, rows: Matrix) -> dict[str, float]:
        if self.labels.times is None or len(rows) < 100 or not self.groups:
            return {}
        return dict(zip(self.groups, time_shares(self.design.values[rows], self.labels.times[rows]), strict=True))

    def _seasonal(self, shares: dict[str, float]) -> list[str]:
        """A requested column is kept unchecked, so if it is a clock, no line may carry it into the future."""
        limits = {REQUESTED: CLOCK_SHARE, COLUMNS: np.inf, SNAPSHOTS: np.inf}
        return [name for name, share in shares.items() if SLOW_SHARE < share <= limits.get(self.groups[name], 0)]

    def _slow(self, shares: dict[str, float], is_censored: bool) -> list[str]:
        """The columns that mostly tell the time. Under censoring, anything about a whole table counts as one."""
        limits = {REQUESTED: np.inf, COLUMNS: CLOCK_SHARE, SNAPSHOTS: CLOCK_SHARE}
        limits[WHOLE_TABLE] = -1 if is_censored else SLOW_SHARE
        return [name for name, share in shares.items() if share > limits.get(self.groups[name], SLOW_SHARE)]

    def _within(self, rows: Matrix) -> Matrix:
        return np.flatnonzero(np.isin(self.rows, rows))

    def _exercise(self, fold: Fold, names: list[str], selection: Selection) -> Exercise:
        train, test, design = self._within(fold.train), self._within(fold.test), self.design.select(names)
        sides = (self.labels.take(train), design.take(train), self.labels.take(test), design.take(test))
        return Exercise.pose(*sides, levelled=selection.levelled, seasonal=selection.seasonal)

    def _screened(self, fold: Fold, names: list[str], selection: Selection) -> list[str]:
        limit = KEPT * 2 // 3 if self.tuning.fast else KEPT
        derived = [name for name in names if self.groups[name] not in _GIVEN and name not in selection.seasonal]
        if len(derived) <= limit:
            return names
        if len(self._within(fold.train)) < 20:
            return [name for name in names if name not in derived[limit:]]
        gains = dict(
            zip(names, probe(self._exercise(fold, names, selection).problem, self.tuning).gains(), strict=True)
        )
        weakest = set(sorted(derived, key=lambda name: -gains[name])[limit:])
        return [name for name in names if name not in weakest]

    def _losses(self, kept: dict[Fold, list[str]], selection: Selection, threads: int | None = None) -> Matrix:
        found, tuning = [], replace(self.tuning, threads=threads)
        for fold, names in kept.items():
            exercise = self._exercise(fold, names, selection)
            answered = exercise.answer(probe(exercise.problem, tuning)) if names else exercise.no_answer
            found.append(exercise.choice_losses(answered))
        return np.concatenate(found)

    def _drop_groups(self, screened: dict[Fold, list[str]], selection: Selection) -> None:
        """Drop the first group whose absence clearly helps, then try the later ones without it, and so on."""

        def without(group: str | None) -> dict[Fold, list[str]]:
            gone = {group, *selection.dropped_groups}
            return {fold: [name for name in names if self.groups[name] not in gone] for fold, names in screened.items()}

        def losses(group: str | None, threads: int | None) -> Matrix:
            return self._losses(without(group), selection, threads)

        groups = list(dict.fromkeys(self.groups[name] for names in screened.values() for name in names))
        while groups := [group for group in groups if group not in _GIVEN and all(without(group).values())]:
            best, *tried = side_by_side(losses, [None, *groups], len(self.rows))
            better = [place for place, new in enumerate(tried) if clearly_better(new, best, by=0.005, errors=2)]
            if not better:
                return
            selection.dropped_groups.append(groups[better[0]])
            groups = groups[better[0] + 1 :]
