"""Choosing features with small trees on a sample of the labels.

Three steps: leave out the time proxies, keep each fold's strongest columns, and drop any group that validation does
better without. A time proxy is a column whose variance the date largely explains, such as a running total. A model
that splits on one learns the periods of its training rows, which never come again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from embedbank.aliases import Array, Int64s
from embedbank.learning.labels import Labels
from embedbank.learning.splits import Fold, at_most
from embedbank.models.features.groups import COLUMNS, EMBEDDINGS, REQUESTED, SNAPSHOTS, WHOLE_TABLE
from embedbank.models.features.pipeline import FeaturePipeline, ModelFeature
from embedbank.models.learners.boosters import Trees
from embedbank.models.learners.protocol import Problem, Tuning
from embedbank.models.learners.trees import fit_in_parallel, fixed_trees
from embedbank.models.validation.drift import censored, time_shares
from embedbank.models.validation.fold import FoldData
from embedbank.models.validation.splits import Splits

SAMPLE_CELLS = 16_000_000
SAMPLE_ROWS = 50_000
"""The sample has at most this many rows and `SAMPLE_CELLS` values, which bounds the time and memory of selection."""
KEPT = 90
"""How many derived columns a model gets, besides the labels' own and the embeddings."""
PROXY_SHARE = 0.2
"""A derived column is a time proxy if the date explains this share of its variance."""
GIVEN_PROXY_SHARE = 0.8
"""The same for a column that the user supplied. Between the two shares, such a column is seasonal."""
_GIVEN = (COLUMNS, REQUESTED, EMBEDDINGS)
Kept = dict[Fold, list[str]]


def probe(problem: Problem, tuning: Tuning, **options: float) -> Trees:
    """A few coarse trees: enough to rank columns, or to compare two sets of them."""
    rounds = (25 if tuning.fast else 50) // (2 if problem.outputs > 1 else 1)
    params: dict[str, float] = {"rounds": rounds, "max_bin": 32, "max_depth": 4 if tuning.fast else 5}
    if len(problem.design.columns) > 300:
        params["colsample_bytree"] = 0.2
    return fixed_trees(problem, tuning, params | options)


def _clearly_better(new: Array, old: Array, by: float, errors: float) -> bool:
    """Whether one set of row losses is below another by at least this share, and by so many standard errors."""
    gains = old - new
    return bool(gains.mean() > max(errors * gains.std() / np.sqrt(len(gains)), by * old.mean()))


@dataclass
class FeatureSelection:
    """The chosen features.

    Attributes:
        levelled: Whether each period's mean (its level) is taken out of the target, as it is for censored labels.
        seasonal: The user's own columns that move with time. A linear model fits their effect first.
        dropped_groups: The groups that validation did better without.
        kept: The columns of each fold, chosen on that fold's training rows alone.
        notes: What was left out and why, for the report.
    """

    levelled: bool
    seasonal: list[str]
    dropped_groups: list[str] = field(default_factory=list)
    kept: Kept = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class FeatureSelector:
    """Computes the proposed features for a sample of the labels, and chooses among them."""

    def __init__(self, labels: Labels, features: Sequence[ModelFeature], tuning: Tuning) -> None:
        features = [feature for feature in features if feature.column.group != EMBEDDINGS]
        limit = min(SAMPLE_ROWS, SAMPLE_CELLS // max(len(features), 1)) // (2 if tuning.fast else 1)
        self.tuning = tuning
        self.rows = at_most(np.arange(len(labels)), max(limit, 2000), tuning.seed)
        self.labels = labels.take(self.rows)
        self.design = FeaturePipeline.of(features).run(self.labels.rows, self.labels.asked_times)
        self.groups = {column.name: column.group for column in self.design.columns}

    def select(self, splits: Splits) -> FeatureSelection:
        """Choose the columns of each fold. Time proxies stay only if validation on later, uncensored labels gains."""
        known = self._in_sample(splits.development_rows)
        shares = self._time_shares(known)
        is_censored = len(known) > 0 and censored(self.labels.take(known))
        selection = FeatureSelection(is_censored, self._seasonal(shares))
        proxies = self._time_proxies(shares, is_censored)
        names = [name for name in self.groups if name not in proxies]
        screened = {fold: self._screened(fold, names, selection) for fold in splits.validation}
        if splits.split == "time" and proxies and not is_censored:
            first = splits.validation[0]
            with_proxies = {first: self._screened(first, [*screened[first], *proxies], selection)}
            losses = self._losses(with_proxies, selection)
            if _clearly_better(losses, self._losses(screened, selection), by=0.002, errors=0.5):
                names = list(self.groups)
                screened = with_proxies
                proxies = []
        users_proxies = [name for name in proxies if self.groups[name] in (COLUMNS, SNAPSHOTS)]
        if users_proxies:
            selection.notes.append(f"Left out because they mostly tell the time: {', '.join(users_proxies)}.")
        if not self.tuning.fast:
            self._drop_groups(screened, selection)
        names = [name for name in names if self.groups[name] not in selection.dropped_groups]
        for fold in splits.folds:
            kept = screened[fold] if fold in screened else self._screened(fold, names, selection)
            selection.kept[fold] = [name for name in kept if self.groups[name] not in selection.dropped_groups]
        return selection

    def _time_shares(self, rows: Int64s) -> dict[str, float]:
        """The share of each column's variance that time explains."""
        if self.labels.times is None or len(rows) < 100 or not self.groups:
            return {}
        return dict(zip(self.groups, time_shares(self.design.values[rows], self.labels.times[rows]), strict=True))

    def _seasonal(self, shares: dict[str, float]) -> list[str]:
        """The user's columns that move with time, but no requested time proxy: a linear model would extrapolate it."""
        limits = {REQUESTED: GIVEN_PROXY_SHARE, COLUMNS: np.inf, SNAPSHOTS: np.inf}
        return [name for name, share in shares.items() if PROXY_SHARE < share <= limits.get(self.groups[name], 0)]

    def _time_proxies(self, shares: dict[str, float], is_censored: bool) -> list[str]:
        """The columns that the date largely explains. With censored labels, all those of a whole table count."""
        limits = {REQUESTED: np.inf, COLUMNS: GIVEN_PROXY_SHARE, SNAPSHOTS: GIVEN_PROXY_SHARE}
        limits[WHOLE_TABLE] = -1 if is_censored else PROXY_SHARE
        return [name for name, share in shares.items() if share > limits.get(self.groups[name], PROXY_SHARE)]

    def _in_sample(self, rows: Int64s) -> Int64s:
        """The positions in the sample of those of these labels that are in it."""
        return np.flatnonzero(np.isin(self.rows, rows))

    def _prepare(self, fold: Fold, names: list[str], selection: FeatureSelection) -> FoldData:
        train = self._in_sample(fold.train)
        test = self._in_sample(fold.test)
        design = self.design.select(names)
        sides = (self.labels.take(train), design.take(train), self.labels.take(test), design.take(test))
        return FoldData.prepare(*sides, levelled=selection.levelled, seasonal=selection.seasonal)

    def _screened(self, fold: Fold, names: list[str], selection: FeatureSelection) -> list[str]:
        """`names` without the weakest derived columns, by their gain in small trees on the fold's training rows."""
        limit = KEPT * 2 // 3 if self.tuning.fast else KEPT
        derived = [name for name in names if self.groups[name] not in _GIVEN and name not in selection.seasonal]
        if len(derived) <= limit:
            return names
        if len(self._in_sample(fold.train)) < 20:
            return [name for name in names if name not in derived[limit:]]
        trees = probe(self._prepare(fold, names, selection).problem, self.tuning)
        gains = dict(zip(names, trees.gains(), strict=True))
        weakest = set(sorted(derived, key=lambda name: -gains[name])[limit:])
        return [name for name in names if name not in weakest]

    def _losses(self, kept: Kept, selection: FeatureSelection, threads: int | None = None) -> Array:
        """The loss of each validation row under small trees on these columns."""
        tuning = replace(self.tuning, threads=threads)
        found = []
        for fold, names in kept.items():
            data = self._prepare(fold, names, selection)
            predicted = data.predict(probe(data.problem, tuning)) if names else data.intercept_only
            found.append(data.validation_losses(predicted))
        return np.concatenate(found)

    def _drop_groups(self, screened: Kept, selection: FeatureSelection) -> None:
        """Drop the first group whose absence clearly helps, then try the later ones without it, and so on."""

        def without(group: str | None) -> Kept:
            gone = {group, *selection.dropped_groups}
            return {fold: [name for name in names if self.groups[name] not in gone] for fold, names in screened.items()}

        def losses(group: str | None, threads: int | None) -> Array:
            return self._losses(without(group), selection, threads)

        groups = list(dict.fromkeys(self.groups[name] for names in screened.values() for name in names))
        while True:
            groups = [group for group in groups if group not in _GIVEN and all(without(group).values())]
            if not groups:
                return
            best, *tried = fit_in_parallel(losses, [None, *groups], len(self.rows))
            better = [place for place, new in enumerate(tried) if _clearly_better(new, best, by=0.005, errors=2)]
            if not better:
                return
            selection.dropped_groups.append(groups[better[0]])
            groups = groups[better[0] + 1 :]
