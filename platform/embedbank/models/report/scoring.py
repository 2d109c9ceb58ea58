"""From a contest to the facts of its report: scores, lifts with their intervals, curves and warnings."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import product
from typing import Any

import numpy as np

from embedbank.learning import metrics
from embedbank.learning.labels import Labels
from embedbank.learning.splits import at_most, entities
from embedbank.models.ensemble.candidates import pooled_losses
from embedbank.models.ensemble.model_selection import Contest
from embedbank.models.features.matrix import EMBEDDINGS, LEARNED, TARGET_ENCODING, Design
from embedbank.models.features.selection import probe
from embedbank.models.learners.protocol import Problem
from embedbank.models.learners.trees import side_by_side
from embedbank.models.margins import Matrix, to_predictions
from embedbank.models.options import Options
from embedbank.models.validation.drift import group_means, ranks
from embedbank.models.validation.preparation import Stage

WORTHWHILE = 0.005
"""Half a point of AUC, or half a percent of a loss."""
PROBE_ROWS = 30_000
PROBE_COLUMNS = 20
NEARLY_PERFECT_AUC = 0.99
NEARLY_PERFECT_R2 = 0.93
CURVE_POINTS = 100
FEWEST_ENTITY_ROWS = 30


class Assessor:
    """Judges on the hold-out if there is one, and otherwise on the validation folds put together."""

    def __init__(self, labels: Labels, stages: Sequence[Stage], contest: Contest, options: Options) -> None:
        self.kind, self.contest, self.options, self.stages = labels.target.task, contest, options, stages
        self.validated = [self._predictions(margins) for margins in contest.validation_margins()]
        self.validated_y = [labels.y[stage.fold.test] for stage in stages[: len(self.validated)]]
        self.judged = stages[len(self.validated) :][:1] if contest.holdout else stages[: len(self.validated)]
        by_fold = [self._predictions(contest.holdout.margins(contest.choice))] if contest.holdout else self.validated
        self.predictions = {name: np.concatenate([fold[name] for fold in by_fold]) for name in by_fold[0]}

        everyone, rows = entities(labels), np.concatenate([stage.fold.test for stage in self.judged])
        self.y, self.entities, self.static = labels.y[rows], everyone[rows], labels.static
        self.seen = np.concatenate([np.isin(everyone[one.fold.test], everyone[one.fold.train]) for one in self.judged])

    def _predictions(self, margins: dict[str, Matrix]) -> dict[str, Matrix]:
        twinned = margins | {name: margins[twin] for name, twin in self.contest.lineup.twins.items()}
        return {name: to_predictions(self.kind, found) for name, found in twinned.items()}

    def _scores(self, y: Matrix, predictions: Matrix) -> dict[str, float]:
        return metrics.scores(self.kind, y, predictions, self.options.top)

    def models(self) -> list[dict[str, Any]]:
        bootstrap = metrics.Bootstrap(self.kind, self.y, self.entities)
        resampled = {name: bootstrap.headlines(found) for name, found in self.predictions.items()}
        rows = []
        for name, found in self.predictions.items():
            row: dict[str, Any] = {"model": name, **self._scores(self.y, found)}
            row["validation"] = metrics.headline(
                self.kind, np.concatenate(self.validated_y), np.concatenate([fold[name] for fold in self.validated])
            )
            rows.append(
                row | _lifts(bootstrap, resampled[name], resampled["baseline"], resampled.get("target_encoding"))
            )
        return rows

    def folds(self) -> list[dict[str, Any]]:
        """Every model's scores on each validation fold."""
        return [
            {"model": name, "fold": place + 1, **self._scores(y, found)}
            for place, (y, fold) in enumerate(zip(self.validated_y, self.validated, strict=True))
            for name, found in fold.items()
        ]

    def by_entity(self) -> list[dict[str, Any]]:
        """Rows whose entity was among the training rows, and the others, apart."""
        sides = {"seen": self.seen, "unseen": ~self.seen}
        if not self.seen.any():
            return []
        return [
            {"model": name, "entities": side, "rows": int(rows.sum()), **self._scores(self.y[rows], found[rows])}
            for side, rows in sides.items()
            if rows.sum() >= FEWEST_ENTITY_ROWS and np.ptp(self.y[rows])
            for name, found in self.predictions.items()
        ]

    def embeddings(self) -> list[dict[str, Any]]:
        """Each embedding's lift when it alone is added to small trees on the strongest columns."""
        columns = [column for stage in self.judged for column in stage.exercise.problem.design.columns]
        labels = list(dict.fromkeys(column.label for column in columns if column.group in (LEARNED, EMBEDDINGS)))
        if not labels:
            return []
        probed = [self._probe_embeddings(stage, labels) for stage in self.judged]
        bootstrap = metrics.Bootstrap(self.kind, self.y, self.entities)
        found = {key: bootstrap.headlines(np.concatenate([fold[key] for fold in probed])) for key in probed[0]}
        rows = []
        for label in labels:
            alone, encoded = (bootstrap.lift(found[label, codes], found[None, codes]) for codes in (False, True))
            worth = {"verdict": _verdict(encoded)}
            rows.append(
                {"embedding": label, **_spread("lift", alone), **_spread("lift_over_encoding", encoded), **worth}
            )
        return rows

    def _probe_embeddings(self, stage: Stage, labels: list[str]) -> dict[tuple[str | None, bool], Matrix]:
        exercise, tuning, shrink = stage.exercise, self.options.tuning, 3 if self.options.fast else 1
        problem = exercise.problem.take(
            at_most(np.arange(len(exercise.problem)), PROBE_ROWS // shrink // len(self.judged))
        )
        columns = problem.design.columns
        plain = problem.design.without((TARGET_ENCODING, LEARNED, EMBEDDINGS)).names
        encoded = [column.name for column in columns if column.group == TARGET_ENCODING]
        plain, encoded = (
            self._strongest(problem, names, PROBE_COLUMNS // min(shrink, 2)) for names in (plain, encoded)
        )

        def margins(variant: tuple[str | None, bool], threads: int | None) -> Matrix:
            label, with_encoding = variant
            names = plain + encoded * with_encoding + [column.name for column in columns if column.label == label]
            if not names:
                return exercise.levelled(exercise.no_answer)
            trees = probe(problem.using(names), replace(tuning, threads=threads), colsample_bytree=1, subsample=1)
            return exercise.levelled(exercise.answer(trees))

        variants = list(product([None, *labels], [False, True] if encoded else [False]))
        probed = side_by_side(margins, variants, len(problem))
        level = probed[0].mean(axis=0)  # All get one level: a lucky guess at a drifting level is no lift.
        predicted = (to_predictions(self.kind, one - one.mean(axis=0) + level) for one in probed)
        found = dict(zip(variants, predicted, strict=True))
        return {(label, True): found[label, False] for label in [None, *labels]} | found

    def _strongest(self, problem: Problem, names: list[str], count: int) -> list[str]:
        if len(names) <= count:
            return names
        gains = probe(problem.using(names), self.options.tuning).gains()
        return [names[place] for place in np.argsort(-gains, kind="stable")[:count]]

    def curves(self) -> dict[str, dict[str, Any]]:
        """Points for the report's charts, by chart and model."""
        charts: dict[str, dict[str, Any]] = {"calibration": {}, "roc": {}, "pr": {}, "training": {}}
        for name, found in self.predictions.items():
            pair = (found.argmax(axis=1) == self.y, found.max(axis=1)) if self.kind == "multiclass" else (self.y, found)
            charts["calibration"][name] = metrics.calibration(*pair)
            if self.kind == "binary":
                rows, positives = metrics.hits(self.y, found)
                picks = np.unique(np.linspace(0, len(rows) - 1, CURVE_POINTS).astype(int))[len(rows) > CURVE_POINTS :]
                rows, positives, recall = rows[picks], positives[picks], positives[picks] / positives[-1]
                charts["roc"][name] = [
                    [0, 0],
                    *np.column_stack([(rows - positives) / (self.y == 0).sum(), recall]).tolist(),
                ]
                charts["pr"][name] = np.column_stack([recall, positives / rows]).tolist()
        rounds = self.contest.validation
        for name in self.contest.tunings:
            runs = [one.runs[name] for one in rounds]
            losses = np.array(pooled_losses(runs, [one.weight for one in rounds]))
            losses = np.sqrt(2 * losses) if self.kind == "regression" else losses
            longest = max(runs, key=lambda run: len(run.settings))
            charts["training"][name] = list(zip(longest.settings, losses.tolist(), strict=True))
        return charts


def _verdict(lift: metrics.Lift) -> str:
    return "not worth its cost" if lift.value < WORTHWHILE else "worth it" if lift.low > 0 else "may be chance"


def _spread(name: str, lift: metrics.Lift) -> dict[str, float]:
    return {name if part == "value" else f"{name}_{part}": value for part, value in asdict(lift).items()}


def _lifts(bootstrap: metrics.Bootstrap, own: Matrix, baseline: Matrix, encoded: Matrix | None) -> dict[str, float]:
    lifts = _spread("lift", bootstrap.lift(own, baseline))
    return lifts if encoded is None else lifts | _spread("lift_over_encoding", bootstrap.lift(own, encoded))


def giveaways(problem: Problem) -> list[str]:
    """The columns that predict the target almost perfectly by themselves."""
    sample = problem.take(at_most(np.arange(len(problem)), 10_000))
    design: Design = sample.design.without((LEARNED, EMBEDDINGS))
    ranked, places = ranks(design.values), dict[str, list[int]]()
    for place, column in enumerate(design.columns):
        places.setdefault(column.label, []).append(place)
    found = []
    for label, own in places.items():
        values = ranked[:, own]
        bins = values.argmax(axis=1) if len(own) > 1 else (values[:, 0] * min(32, len(sample) // 10)).astype(np.int64)
        left = (sample.truth - group_means(bins, sample.truth)[bins]).var(axis=0).sum() / max(
            sample.truth.var(axis=0).sum(), 1e-12
        )
        ordered = problem.kind == "binary" and any(
            abs(metrics.auc(sample.y, one) - 0.5) > NEARLY_PERFECT_AUC - 0.5 for one in values.T
        )
        if ordered or 1 - left > NEARLY_PERFECT_R2:
            found.append(label)
    return found
