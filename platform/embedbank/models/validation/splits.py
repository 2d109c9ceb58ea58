"""Laying out a fit's folds: the hold-out, and the validation that may not know anything of it."""

from dataclasses import dataclass, field

import numpy as np

from embedbank.errors import InputError
from embedbank.learning.labels import Labels
from embedbank.learning.leakage.repeated_rows import repeats
from embedbank.learning.splits import (
    FEWEST_TRAINING_ROWS,
    Fold,
    Rows,
    entities,
    group_folds,
    group_holdout,
    start_of_last,
    stratified_folds,
    stratified_holdout,
    time_fold,
)
from embedbank.models.options import Options
from embedbank.tables.times import format_instant, instant

HOLDOUT_SHARE = 0.2
VALIDATION_SHARES = (0.25, 0.15)
LEAST_AFTER_PURGE = 0.25
"""If purging leaves a smaller share of the rows than this to train on, validation is by entity."""
FALLBACK_FOLDS = 3
FALLBACK_SHARE = 0.45
"""Those folds still look ahead where they can: they score this last share of the rows, and train on earlier ones."""


@dataclass(frozen=True)
class Layout:
    """`split` is how `validation` was cut. `final` has all the labels to train on, and none to score."""

    split: str
    validation: list[Fold]
    holdout: Fold | None = None
    final: Fold | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def folds(self) -> list[Fold]:
        return [*self.validation, *(fold for fold in (self.holdout, self.final) if fold)]

    @property
    def open_rows(self) -> Rows:
        """The labels that choices may rest on: all but those that were unknown at the hold-out's start."""
        return (self.holdout or self.folds[-1]).train


def lay_out(labels: Labels, options: Options) -> list[Layout]:
    """One layout; or two, the second for the final model, if the hold-out leaves too few labels to choose well on."""
    split = options.split or ("stratified" if labels.static else "time")
    if split == "time" and labels.static:
        raise InputError("split='time' needs time, the labels' time column.")
    if split == "group" and not labels.ids:
        raise InputError("split='group' needs ids. The first of them is the entity whose rows stay together.")
    rows = np.arange(len(labels))
    final = Fold(rows, rows[:0], None if labels.known is None else int(labels.known.max()) + 1)
    holdout = _holdout(labels, split, options)
    if holdout and (scoring := _validated(labels, holdout.train, split, options)):
        if len(holdout.train) >= 0.4 * len(labels):
            return [Layout(scoring.split, scoring.validation, holdout, final, scoring.notes)]
        if whole := _validated(labels, rows, split, options):
            note = (
                f"Only {len(holdout.train):,} of the {len(labels):,} labels could be used before the hold-out, so its "
                "scores are those of a weaker model. The saved model's features and settings were chosen on all labels."
            )
            first = Layout(scoring.split, scoring.validation, holdout, None, [*scoring.notes, note])
            return [first, Layout(whole.split, whole.validation, None, final)]
    if options.holdout not in (None, False):
        raise InputError(
            f"Too few labels come before the hold-out {options.holdout!r} to choose a model. Make it smaller."
        )
    if whole := _validated(labels, rows, split, options):
        return [Layout(whole.split, whole.validation, None, final, whole.notes)]
    raise InputError(
        f"{len(labels):,} labels are too few, or too alike, to validate a model: every fold needs at least "
        f"{FEWEST_TRAINING_ROWS} rows to train on, and two different outcomes on each side. Give more labels."
    )


def _holdout(labels: Labels, split: str, options: Options) -> Fold | None:
    asked, rows = options.holdout, np.arange(len(labels))
    if asked is False or (asked is None and split != "time"):
        return None
    share = HOLDOUT_SHARE if asked is None else asked if isinstance(asked, int | float) else None
    if share is not None and not 0 < share < 1:
        raise InputError(f"holdout must be a start time, a share between 0 and 1, or False; got {asked!r}.")
    if labels.times is not None:
        start = instant(asked, options.timezone) if share is None else start_of_last(labels.times, share)
        fold = time_fold(labels, rows, start)
    elif share is None:
        raise InputError(f"The labels have no time, so holdout must be a share such as 0.2; got {asked!r}.")
    elif split == "group":
        fold = group_holdout(_entity_groups(labels), rows, share, options.seed + 1)
    else:
        fold = stratified_holdout(labels, rows, share, options.seed + 1)
    if fold.usable(labels):
        return fold
    if asked is None:
        return None
    since = "" if fold.start is None else f" from {format_instant(fold.start)}"
    raise InputError(
        f"The hold-out{since} has {len(fold.test):,} labels and leaves {len(fold.train):,} to train on. Each side "
        f"needs two different outcomes, and training at least {FEWEST_TRAINING_ROWS} rows. Move the hold-out."
    )


def _validated(labels: Labels, rows: Rows, split: str, options: Options) -> Layout | None:
    notes = []
    if split == "time":
        assert labels.times is not None
        for share in VALIDATION_SHARES:
            fold = time_fold(labels, rows, start_of_last(labels.times[rows], share))
            if fold.usable(labels) and len(fold.train) >= LEAST_AFTER_PURGE * len(rows):
                return Layout(split, [fold])
        many = labels.ids and len(np.unique(entities(labels)[rows])) >= 10 * FALLBACK_FOLDS
        split = "group" if many else "stratified"
        notes = [f"Purging left too few rows to validate in time, so choices were made on {split} folds."]
        folds = _shuffled(labels, rows, split, FALLBACK_FOLDS, options.seed)
        late = labels.times >= start_of_last(labels.times[rows], FALLBACK_SHARE)
        forward = [Fold(fold.train[~late[fold.train]], fold.test[late[fold.test]]) for fold in folds]
        usable = [tried for tried in (forward, folds) if all(fold.usable(labels) for fold in tried)]
        return Layout(split, usable[0], notes=notes) if usable else None
    if not labels.static:
        notes = [f"With split={split!r} models train on rows later than those they score, which can flatter them."]
    folds = _shuffled(labels, rows, split, options.folds, options.seed)
    return Layout(split, folds, notes=notes) if all(fold.usable(labels) for fold in folds) else None


def _entity_groups(labels: Labels) -> Rows:
    """A number for each row's entity. Rows without one share theirs with their copies."""
    groups = entities(labels)
    nameless = np.flatnonzero(groups < len(labels))
    if len(nameless):
        groups[nameless] = repeats(labels.take(nameless))
    return groups


def _shuffled(labels: Labels, rows: Rows, split: str, count: int, seed: int) -> list[Fold]:
    if split == "group":
        return group_folds(_entity_groups(labels), rows, count, seed)
    return stratified_folds(labels, rows, count, seed)
