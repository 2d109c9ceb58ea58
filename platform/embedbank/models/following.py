"""Judging what new vectors would do to a model that follows their embedding.

A model fitted with `follow=True` reads the embedding's current release, and not the versions that it was fitted on. So
before a release is promoted, the model predicts its stored sample of labels with both, and the results are compared.

docs/sharing.md states the thresholds below, and tests/sharing/test_gate.py tries them on retrains of real data.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from embedbank.aliases import Array, Bools
from embedbank.embeddings.releases import Release
from embedbank.embeddings.versions import STATIC, Version, draft
from embedbank.joins.plan import Plan
from embedbank.learning import metrics
from embedbank.models.features.pipeline import FeaturePipeline
from embedbank.models.model import Model
from embedbank.storage.repository import Repository
from embedbank.tables.times import now, to_datetime

METRIC_LOSS = 0.005
"""In AUC, or as a share of log loss or RMSE. A measured loss counts only if it is also twice its standard error."""
GREATEST_RISK = 0.02
"""A risk between METRIC_LOSS and this passes if it is under half that of shuffled vectors."""
LEAST_AGREEMENT = 0.75
COVERAGE_LOSS = 0.05
FEWEST_LABELS = 100
LABELS_THAT_OVERRULE = 1_000
"""This many unseen labels, on which the metric does not fall, excuse any change in predictions."""


@dataclass(frozen=True)
class Verdict:
    """What one model would do on the candidate vectors. "Before" means on the vectors that it was fitted on.

    Attributes:
        model: The model's name and version.
        problem: Why the gate refuses, or None if the model passes.
        agreement: 1 for equal predictions, and near 0 for unrelated ones. None if the model could not be replayed.
        risk: What the metric would lose if all of the change in predictions were noise.
        coverage_before, coverage_after: The share of the model's rows that find a vector.
        unseen_labels: How many labels neither version can have learned from, or 0 if they are too few to score.
        metric, metric_before, metric_after: The headline metric's name, and its values on those labels.
    """

    model: str
    problem: str | None = None
    agreement: float | None = None
    risk: float | None = None
    coverage_before: float | None = None
    coverage_after: float | None = None
    unseen_labels: int = 0
    metric: str | None = None
    metric_before: float | None = None
    metric_after: float | None = None


@dataclass(frozen=True)
class Replay:
    """A model's predictions for its stored labels. `coverage` is the share of those rows that found a vector."""

    task: str
    predictions: Array
    y: Array
    known: Array | None
    coverage: float


class Replayer:
    """Replays one model on versions of the embedding `name`. Its other embeddings stay as they were at the fit.

    `fitted` is the release that the model was fitted on, and `last_label` the time of the latest stored label.
    """

    def __init__(self, model: Model, recipe: FeaturePipeline, name: str) -> None:
        self.model = model
        self.fitted = next(release for release in recipe.plan.releases if release.name == name and not release.pinned)
        self._recipe = recipe
        self._rows, self._times = model._sample_rows()
        self.last_label = int(self._times.max())
        self.replay = cache(self._replay)

    @classmethod
    def of_saved(cls, store: Repository, model: Model, name: str) -> "Replayer":
        """The replayer of a stored model, with the releases that the model was saved with."""
        saved = model._info["recipe"]
        return cls(model, FeaturePipeline.from_json(saved, Plan.from_json(store, saved["plan"])), name)

    def _replay(self, version: Version) -> Replay:
        """Predict the sample as if `version` had always been served."""
        always = Release(self.fitted.name, self.fitted.key, (replace(version, as_of_ns=STATIC),))
        plan = self._recipe.plan.with_release(always)
        coverage = plan.run(self._rows, self._times).coverage
        found = np.mean([coverage[join.name]["found"] for join in plan.readers(always)])
        predictions = self.model._predict(self._rows, self._times, replace(self._recipe, plan=plan))
        sample = self.model._sample
        return Replay(self.model.kind, predictions, sample["y"], sample.get("known"), float(found / len(self._times)))


def judge(replayer: Replayer, current: Release, candidate: Release) -> Verdict:
    """Judge every period, past or future, in which `candidate` serves another version than `current`.

    Returns the verdict of the latest period that fails, or else of the latest period.
    """
    ref = replayer.model.ref
    fitted = replayer.fitted
    if candidate.dim != fitted.dim:
        return Verdict(ref, f"reads {fitted.dim} dimensions, and the new version has {candidate.dim}")
    verdicts = _judge_periods(replayer, current, candidate)
    verdict = next(verdicts, Verdict(ref, agreement=1.0, risk=0.0))
    if not verdict.problem:
        verdict = next((earlier for earlier in verdicts if earlier.problem), verdict)
    if candidate.space not in (current.space, fitted.space):
        problems = filter(None, ["would be moved to another space", verdict.problem])
        return replace(verdict, problem=", and ".join(problems))
    return verdict


def ruins(replayer: Replayer, baseline: Version, version: Version) -> bool:
    """Whether `version` in place of `baseline` risks over METRIC_LOSS, and over half of what shuffled vectors risk."""
    before = replayer.replay(baseline)
    risk = _risk(before, replayer.replay(version).predictions)
    if risk <= METRIC_LOSS:
        return False
    vectors = np.random.default_rng(0).permutation(baseline.vectors)
    shuffled = draft(baseline.keys, vectors, as_of=baseline.as_of_ns, fallback=baseline.fallback)
    return risk > _risk(before, replayer.replay(shuffled).predictions) / 2


def _judge_periods(replayer: Replayer, current: Release, candidate: Release) -> Iterator[Verdict]:
    """Judge each period in which the candidate serves neither the current version nor the fitted one, latest first."""
    fitted = replayer.fitted
    starts = sorted({version.as_of_ns for release in (fitted, current, candidate) for version in release.versions})
    for start, end in reversed(list(zip(starts, [*starts[1:], np.inf], strict=True))):
        served = candidate.at(start)
        if not _same(served, current.at(start)) and not _same(served, fitted.at(start)):
            yield _judge_period(replayer, served, start, is_past=end <= now())


def _same(one: Version | None, other: Version | None) -> bool:
    if one is None or other is None:
        return one is other
    return one.number == other.number != 0


def _judge_period(replayer: Replayer, served: Version | None, start: int, is_past: bool) -> Verdict:
    when = "" if start == STATIC else f", for rows from {to_datetime(start):%Y-%m-%d %H:%M} UTC"
    if served is None:
        return Verdict(replayer.model.ref, f"would get no vectors{when}")
    baseline = replayer.fitted.at(start) or replayer.fitted.versions[0]
    verdict = _compare(replayer, baseline, served, is_past)
    if not verdict.problem:
        return verdict
    # A baseline that starts after the last label taught the model nothing, so try the version that did as well.
    learned_from = replayer.fitted.at(min(start, replayer.last_label))
    if learned_from is not None and learned_from is not baseline:
        second = _compare(replayer, learned_from, served, is_past)
        if not second.problem:
            return second
    return replace(verdict, problem=verdict.problem + when)


def _compare(replayer: Replayer, baseline: Version, version: Version, is_past: bool) -> Verdict:
    """Replay the model on both versions, and check coverage, the metric on unseen labels, and the risk."""
    before = replayer.replay(baseline)
    after = replayer.replay(version)
    metric = metrics.HEADLINES[before.task]
    agreement = _agreement(before.predictions, after.predictions)
    risk = _risk(before, after.predictions)
    verdict = Verdict(replayer.model.ref, None, agreement, risk, before.coverage, after.coverage)
    problems = []
    if before.coverage - after.coverage > COVERAGE_LOSS:
        problems.append(f"would find vectors for {after.coverage:.0%} of its rows, down from {before.coverage:.0%}")

    overruled = False
    unseen = np.flatnonzero(_unseen(baseline, before) & _unseen(version, before))
    if len(unseen) >= FEWEST_LABELS and len(np.unique(before.y[unseen])) > 1:
        bootstrap = metrics.Bootstrap(before.task, before.y[unseen], unseen)
        scores = [bootstrap.headlines(one.predictions[unseen]) for one in (after, before)]
        gains = metrics.gain(before.task, *scores)
        new, old = (float(drawn[0]) for drawn in scores)
        verdict = replace(verdict, unseen_labels=len(unseen), metric=metric, metric_before=old, metric_after=new)
        if is_past:  # The model was fitted on these labels beside the baseline, so any other version scores lower.
            overruled = -gains[0] <= GREATEST_RISK
        elif -gains[0] > max(METRIC_LOSS, 2 * np.nanstd(gains[1:])):
            problems.append(f"would go from {metric} {old:.3f} to {new:.3f} on {len(unseen):,} unseen labels")
        else:
            overruled = gains[0] >= 0 and len(unseen) >= LABELS_THAT_OVERRULE

    moves_too_far = risk > GREATEST_RISK or agreement < LEAST_AGREEMENT
    if not overruled and (moves_too_far or ruins(replayer, baseline, version)):
        cost = f"{risk:.3f} AUC" if before.task == "binary" else f"{risk:.1%} in {metric}"
        problems.append(f"would change its predictions too much (agreement {agreement:.2f}, risking {cost})")
    return replace(verdict, problem=", and ".join(problems) or None)


def _unseen(version: Version, replay: Replay) -> Bools:
    """The labels that a version cannot have learned from. Static labels have no time to tell by."""
    if replay.known is not None and version.as_of is not None:
        return replay.known >= version.as_of_ns
    return np.full(len(replay.y), version.info.get("method") != "published" and not version.info.get("label_set"))


def _agreement(before: Array, after: Array) -> float:
    """Lin's concordance correlation, which unlike Pearson's also falls when predictions shift or shrink."""
    spread = np.sum(before.var(axis=0) + after.var(axis=0) + np.square(before.mean(axis=0) - after.mean(axis=0)))
    return float(1 - np.square(before - after).mean(axis=0).sum() / spread) if spread else 1.0


def _risk(current: Replay, changed: Array) -> float:
    """The loss to expect from `changed` predictions if the current ones are right. It needs no unseen label."""
    right = current.predictions
    if current.task == "binary":
        return _expected_auc(right, right) - _expected_auc(right, changed)
    if current.task == "multiclass":
        loss, changed_loss = (-np.sum(right * np.log(np.maximum(one, 1e-15))) for one in (right, changed))
    else:
        error = np.square(current.y - right).mean()
        loss, changed_loss = np.sqrt([error, error + np.square(changed - right).mean()])
    return float(-metrics.gain(current.task, changed_loss, loss))


def _expected_auc(chances: Array, scores: Array) -> float:
    """The AUC to expect of `scores` if each row is positive with its probability in `chances`."""
    _, rank = np.unique(scores, return_inverse=True)
    positive = np.bincount(rank, chances)
    negative = np.bincount(rank, 1 - chances)
    return float(positive @ (negative.cumsum() - negative / 2) / (positive.sum() * negative.sum()))
