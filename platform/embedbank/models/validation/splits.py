"""Splitting a fit's labels into a hold-out, and validation folds that know nothing of the hold-out."""

from dataclasses import dataclass, field, replace

import numpy as np

from embedbank.aliases import Int64s
from embedbank.errors import InputError
from embedbank.learning import splits
from embedbank.learning.labels import Labels
from embedbank.learning.leakage.repeated_rows import repeats
from embedbank.learning.splits import FEWEST_TRAINING_ROWS, Fold, entities, start_of_last
from embedbank.models.options import Options
from embedbank.tables.times import format_instant, instant

FOLDS = 5
ENOUGH_ROWS = 8000
ENOUGH_RARE_ROWS = 400
"""Default folds end once they score this many rows, with this many outside the commonest class. An AUC near 0.8 then
has a standard error of about 0.01 at most, and a paired lift far less."""
HOLDOUT_SHARE = 0.2
LEAST_BEFORE_HOLDOUT = 0.4
"""If the hold-out leaves a smaller share of the labels than this, the saved model is tuned again on all labels."""
VALIDATION_SHARES = (0.25, 0.15)
"""A split by time validates on the first of these last shares of the rows that leaves enough to train on."""
LEAST_AFTER_PURGE = 0.25
"""If purging leaves a smaller share of the rows than this to train on, validation falls back to shuffled folds."""
FALLBACK_FOLDS = 3
FALLBACK_SHARE = 0.45
"""Where they can, the fallback folds score only this last share of the rows, and train only on earlier rows."""


@dataclass(frozen=True)
class Splits:
    """The folds of one fit.

    Attributes:
        split: How the validation folds were cut: "time", "group" or "stratified".
        validation: The folds that features, models and settings are chosen on.
        holdout: The fold that is scored after those choices.
        final: The fold of the refit, which trains on all labels and scores none.
        notes: What the report should say about the split.
    """

    split: str
    validation: list[Fold]
    holdout: Fold | None = None
    final: Fold | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def folds(self) -> list[Fold]:
        return [*self.validation, *(fold for fold in (self.holdout, self.final) if fold)]

    @property
    def scored(self) -> list[Fold]:
        """The folds behind the report's scores: the hold-out if there is one, and otherwise validation."""
        return [self.holdout] if self.holdout else self.validation

    @property
    def development_rows(self) -> Int64s:
        """The labels that choices may use: those known at the hold-out's start, or all if there is no hold-out."""
        return (self.holdout or self.folds[-1]).train


def split_labels(labels: Labels, options: Options) -> tuple[Splits, Splits | None]:
    """Split the labels as the options ask.

    Returns:
        The splits to score on, and usually None. If the hold-out leaves too few labels to tune well on, the second
        value splits all labels again, for the model that is saved.

    Raises:
        InputError: The split does not suit the labels, or they are too few.
    """
    split = options.split or ("stratified" if labels.static else "time")
    if split == "time" and labels.static:
        raise InputError("split='time' needs time, the labels' time column.")
    if split == "group" and not (labels.ids or labels.entity):
        raise InputError("split='group' needs ids. The first of them is the entity whose rows stay together.")
    rows = np.arange(len(labels))
    final = Fold(rows, rows[:0], None if labels.known is None else int(labels.known.max()) + 1)
    holdout = _holdout(labels, split, options)
    development = _validation(labels, holdout.train, split, options) if holdout else None
    if holdout and development and len(holdout.train) >= LEAST_BEFORE_HOLDOUT * len(labels):
        return replace(development, holdout=holdout, final=final), None
    whole = _validation(labels, rows, split, options)
    if holdout and development and whole:
        note = (
            f"Only {len(holdout.train):,} of the {len(labels):,} labels could be used before the hold-out, so its "
            "scores are those of a weaker model. The saved model's features and settings were chosen on all labels."
        )
        return replace(development, holdout=holdout, notes=[*development.notes, note]), replace(whole, final=final)
    if options.holdout not in (None, False):
        raise InputError(
            f"Too few labels come before the hold-out {options.holdout!r} to choose a model. Make it smaller."
        )
    if whole:
        return replace(whole, final=final), None
    raise InputError(
        f"{len(labels):,} labels are too few, or too alike, to validate a model: every fold needs at least "
        f"{FEWEST_TRAINING_ROWS} rows to train on, and two different outcomes on each side. Give more labels."
    )


def _holdout(labels: Labels, split: str, options: Options) -> Fold | None:
    """The hold-out that was asked for. The default hold-out is left out if the labels are too few for it."""
    if options.holdout is False or (options.holdout is None and split != "time"):
        return None
    asked = HOLDOUT_SHARE if options.holdout is None else options.holdout
    rows = np.arange(len(labels))
    if not isinstance(asked, int | float):
        if labels.times is None:
            raise InputError(f"The labels have no time, so holdout must be a share such as 0.2; got {asked!r}.")
        fold = splits.time_fold(labels, rows, instant(asked, options.timezone))
    elif not 0 < asked < 1:
        raise InputError(f"holdout must be a start time, a share between 0 and 1, or False; got {asked!r}.")
    elif labels.times is not None:
        fold = splits.time_fold(labels, rows, start_of_last(labels.times, asked))
    elif split == "group":
        fold = splits.group_holdout(_entity_groups(labels), rows, asked, options.seed + 1)
    else:
        fold = splits.stratified_holdout(labels, rows, asked, options.seed + 1)
    if fold.usable(labels):
        return fold
    if options.holdout is None:
        return None
    since = "" if fold.start is None else f" from {format_instant(fold.start)}"
    raise InputError(
        f"The hold-out{since} has {len(fold.test):,} labels and leaves {len(fold.train):,} to train on. Each side "
        f"needs two different outcomes, and training at least {FEWEST_TRAINING_ROWS} rows. Move the hold-out."
    )


def _validation(labels: Labels, rows: Int64s, split: str, options: Options) -> Splits | None:
    """Validation folds within `rows`, or None if the rows are too few."""
    if split == "time":
        return _validation_by_time(labels, rows, options.seed)
    note = f"With split={split!r} models train on rows later than those they score, which can flatter them."
    folds = _shuffled_folds(labels, rows, split, options.folds or FOLDS, options.seed)
    if options.folds is None:
        folds = _first_that_suffice(labels, folds)
    usable = all(fold.usable(labels) for fold in folds)
    return Splits(split, folds, notes=[] if labels.static else [note]) if usable else None


def _first_that_suffice(labels: Labels, folds: list[Fold]) -> list[Fold]:
    """The fewest folds that score enough rows to choose and report on, or all of them."""
    for count in range(1, len(folds)):
        y = labels.y[np.concatenate([fold.test for fold in folds[:count]])]
        rare = len(y) - np.unique(y, return_counts=True)[1].max(initial=0)
        if len(y) >= ENOUGH_ROWS and rare >= ENOUGH_RARE_ROWS:
            return folds[:count]
    return folds


def _validation_by_time(labels: Labels, rows: Int64s, seed: int) -> Splits | None:
    """One fold that scores the latest rows, or shuffled folds if purging leaves too little to train on."""
    assert labels.times is not None
    for share in VALIDATION_SHARES:
        fold = splits.time_fold(labels, rows, start_of_last(labels.times[rows], share))
        if fold.usable(labels) and len(fold.train) >= LEAST_AFTER_PURGE * len(rows):
            return Splits("time", [fold])
    late = labels.times >= start_of_last(labels.times[rows], FALLBACK_SHARE)
    # An entity's labels overlap in time, so they are parted only if the entities are too few to fill the folds.
    for split in ("group", "stratified") if labels.entity else ("stratified",):
        note = f"Purging left too few rows to validate in time, so choices were made on {split} folds."
        shuffled = _shuffled_folds(labels, rows, split, FALLBACK_FOLDS, seed)
        forward = [Fold(fold.train[~late[fold.train]], fold.test[late[fold.test]]) for fold in shuffled]
        for folds in (forward, shuffled):
            if all(fold.usable(labels) for fold in folds):
                return Splits(split, folds, notes=[note])
    return None


def _shuffled_folds(labels: Labels, rows: Int64s, split: str, count: int, seed: int) -> list[Fold]:
    if split == "group":
        return splits.group_folds(_entity_groups(labels), rows, count, seed)
    return splits.stratified_folds(labels, rows, count, seed)


def _entity_groups(labels: Labels) -> Int64s:
    """A group number for each row's entity. A row without an entity shares its number with its copies."""
    groups = entities(labels)
    without_entity = np.flatnonzero(groups < len(labels))
    if len(without_entity):
        groups[without_entity] = repeats(labels.take(without_entity))
    return groups
