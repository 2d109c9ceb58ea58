"""Choosing features with small trees on a sample of the labels.

Three steps: leave out the time proxies, keep each fold's strongest columns, and decide whether the learners start from
a linear model of the history's averages. A time proxy is a column whose variance the date largely explains, such as a
running total. A model that splits on one learns the periods of its training rows, which never come again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from embedbank.aliases import Array, Int64s
from embedbank.learning.labels import Labels
from embedbank.learning.splits import Fold, at_most
from embedbank.models.features.groups import AVERAGES, CALENDAR, COLUMNS, EMBEDDINGS, REQUESTED, SNAPSHOTS, WHOLE_TABLE
from embedbank.models.features.pipeline import FeaturePipeline, ModelFeature
from embedbank.models.learners.boosting.boosters import Trees
from embedbank.models.learners.protocol import Problem, Threads, Tuning
from embedbank.models.learners.trees import fit_in_parallel, fixed_trees
from embedbank.models.validation.drift import censored, time_shares
from embedbank.models.validation.fold import FoldData
from embedbank.models.validation.splits import Splits

SAMPLE_CELLS = 16_000_000
SAMPLE_ROWS = 50_000
"""The sample has at most this many rows and `SAMPLE_CELLS` values, which bounds the time and memory of selection."""
KEPT = 90
"""How many derived columns a model gets, besides the labels' own and the embeddings. It bounds the time of a fit."""
PROXY_SHARE = 0.2
"""A derived column is a time proxy if the date explains this share of its variance. A rule of thumb."""
GIVEN_PROXY_SHARE = 0.8
"""The same for a column that the user supplied. Between the two shares, such a column is seasonal."""
LEAST_GAIN = 0.002
"""A change must save this share of the validation loss. Another seed moves the loss by about as much."""
_GIVEN = (COLUMNS, REQUESTED, EMBEDDINGS)


def probe(problem: Problem, tuning: Tuning, **options: float) -> Trees:
    """A few coarse trees: enough to rank columns, or to compare two sets of them."""
    rounds = (25 if tuning.fast else 50) // (2 if problem.outputs > 1 else 1)
    params: dict[str, float] = {"rounds": rounds, "max_bin": 32, "max_depth": 4 if tuning.fast else 5}
    if len(problem.design.columns) > 300:
        params["colsample_bytree"] = 0.2
    return fixed_trees(problem, tuning, params | options)


def _clearly_better(new: Array, old: Array, errors: float) -> bool:
    """Whether one set of row losses is below another by `LEAST_GAIN`, and by so many standard errors."""
    gains = old - new
    return bool(gains.mean() > max(errors * gains.std() / np.sqrt(len(gains)), LEAST_GAIN * old.mean()))


@dataclass
class FeatureSelection:
    """The chosen features.

    Attributes:
        levelled: Whether each period's mean (its level) is taken out of the target, as it is for censored labels.
        seasonal: The user's own columns that move with time. A linear model fits their effect first.
        averages: The history's averages, if validation favours fitting their effect first too.
        kept: The columns of each fold, chosen on that fold's training rows alone.
        notes: What was left out and why, for the report.
    """

    levelled: bool
    seasonal: list[str]
    averages: list[str] = field(default_factory=list)
    kept: dict[Fold, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def linear(self) -> list[str]:
        """The columns of the linear model that every learner starts from."""
        return [*self.seasonal, *self.averages]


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
        screened = {}
        if splits.split == "time" and not is_censored and (proxies or AVERAGES in self.groups.values()):
            (fold,) = splits.validation
            screened[fold] = self._screened(fold, names, selection)
            losses = self._losses(fold, screened[fold], selection)
            if proxies:
                with_proxies = self._screened(fold, [*screened[fold], *proxies], selection)
                proxy_losses = self._losses(fold, with_proxies, selection)
                if _clearly_better(proxy_losses, losses, errors=0.5):
                    names = list(self.groups)
                    screened[fold] = with_proxies
                    losses = proxy_losses
                    proxies = []
            selection = self._with_averages(fold, screened[fold], selection, losses)
        users_proxies = [name for name in proxies if self.groups[name] in (COLUMNS, SNAPSHOTS)]
        if users_proxies:
            selection.notes.append(f"Left out because they mostly tell the time: {', '.join(users_proxies)}.")
        others = [fold for fold in splits.folds if not screened.get(fold)]
        kept = fit_in_parallel(lambda fold, threads: self._screened(fold, names, selection, threads), others)
        selection.kept = screened | dict(zip(others, kept, strict=True))
        return selection

    def _with_averages(
        self, fold: Fold, names: list[str], selection: FeatureSelection, losses: Array
    ) -> FeatureSelection:
        """The selection with a linear start from the history's averages, if that clearly improves on `losses`."""
        averages = [name for name, group in self.groups.items() if group == AVERAGES]
        note = "Every model starts from a linear fit to the history's averages, which validation favoured."
        tried = replace(selection, averages=averages, notes=[*selection.notes, note])
        return tried if averages and _clearly_better(self._losses(fold, names, tried), losses, errors=2) else selection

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
        limits = {REQUESTED: np.inf, CALENDAR: np.inf, COLUMNS: GIVEN_PROXY_SHARE, SNAPSHOTS: GIVEN_PROXY_SHARE}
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
        return FoldData.prepare(*sides, levelled=selection.levelled, linear=selection.linear)

    def _screened(
        self, fold: Fold, names: list[str], selection: FeatureSelection, threads: Threads | None = None
    ) -> list[str]:
        """`names` without the weakest derived columns, by their gain in small trees on the fold's training rows."""
        limit = KEPT * 2 // 3 if self.tuning.fast else KEPT
        derived = [name for name in names if self.groups[name] not in _GIVEN and name not in selection.seasonal]
        if len(derived) <= limit:
            return names
        if len(self._in_sample(fold.train)) < 20:
            return [name for name in names if name not in derived[limit:]]
        problem = self._prepare(fold, names, replace(selection, averages=[])).problem
        trees = probe(problem, replace(self.tuning, threads=threads))
        gains = dict(zip(names, trees.gains(), strict=True))
        weakest = set(sorted(derived, key=lambda name: -gains[name])[limit:])
        return [name for name in names if name not in weakest]

    def _losses(self, fold: Fold, names: list[str], selection: FeatureSelection) -> Array:
        """The loss of each validation row under small trees on these columns."""
        data = self._prepare(fold, names, selection)
        return data.validation_losses(data.predict(probe(data.problem, self.tuning)) if names else data.intercept_only)
