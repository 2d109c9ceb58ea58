"""Judging what new vectors would do to a model that follows their embedding.

A model fitted with `follow=True` reads the embedding's current release, and not the versions that it was fitted on. So
before a release is promoted, the model predicts its stored sample of labels with both, and the results are compared.
That shows how far predictions move, but not whether for the worse. Outcomes from after the fit, which `monitor` keeps,
show that too.

docs/gate.md states the thresholds below, and benchmarks/suites/gate.py tries them on retrains of real data.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from embedbank.aliases import Array, Bools, Int64s
from embedbank.embeddings.releases import Release
from embedbank.embeddings.versions import STATIC, Version, draft
from embedbank.joins.plan import Plan
from embedbank.learning import metrics
from embedbank.learning.signature import PreparedRows
from embedbank.models.features.pipeline import FeaturePipeline
from embedbank.models.model import Model
from embedbank.models.recording import newer_outcomes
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
        outcomes: How many outcomes from after the fit were scored, whether or not the candidate has seen them.
        metric, metric_before, metric_after: The headline metric's name, and its values on the unseen labels, or else
            on those outcomes.
        undecided: Whether the gate refuses only because it cannot tell if the change does harm.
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
    outcomes: int = 0
    undecided: bool = False


@dataclass(frozen=True)
class Replay:
    """A model's predictions for its stored labels. `coverage` is the share of those rows that found a vector."""

    task: str
    predictions: Array
    y: Array
    known: Array | None
    coverage: float


@dataclass(frozen=True)
class Trial:
    """The headline metric of two versions on `rows` labels, the gain of the second, and its standard error."""

    rows: int
    before: float
    after: float
    gain: float
    error: float

    @classmethod
    def on(cls, task: str, y: Array, before: Array, after: Array, wanted: Bools) -> "Trial | None":
        """Compare predictions on the wanted rows, unless those are too few to score."""
        rows = np.flatnonzero(wanted)
        if len(rows) < FEWEST_LABELS or len(np.unique(y[rows])) < 2:
            return None
        bootstrap = metrics.Bootstrap(task, y[rows], rows)
        old, new = (bootstrap.headlines(predictions[rows]) for predictions in (before, after))
        gains = metrics.gain(task, new, old)
        return cls(len(rows), float(old[0]), float(new[0]), float(gains[0]), float(np.nanstd(gains[1:])))

    @property
    def shows_harm(self) -> bool:
        return -self.gain > max(METRIC_LOSS, 2 * self.error)

    @property
    def rules_out_harm(self) -> bool:
        return -self.gain <= METRIC_LOSS and self.error - self.gain <= GREATEST_RISK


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
        self.trial = cache(self._trial)
        self._predict_outcomes = cache(self._predict_outcomes_with)

    @classmethod
    def of_saved(cls, store: Repository, model: Model, name: str) -> "Replayer":
        """The replayer of a stored model, with the releases that the model was saved with."""
        saved = model._info["recipe"]
        return cls(model, FeaturePipeline.from_json(saved, Plan.from_json(store, saved["plan"])), name)

    def _replay(self, version: Version) -> Replay:
        """Predict the sample as if `version` had always been served."""
        always, plan = self._always_serving(version)
        coverage = plan.run(self._rows, self._times).coverage
        found = np.mean([coverage[join.name]["found"] for join in plan.readers(always)])
        predictions = self.model._predict(self._rows, self._times, replace(self._recipe, plan=plan))
        sample = self.model._sample
        return Replay(self.model.kind, predictions, sample["y"], sample.get("known"), float(found / len(self._times)))

    def _trial(self, baseline: Version, version: Version, unseen: bool) -> Trial | None:
        """Score both versions on the outcomes from after the fit: all, or only those that neither can have seen."""
        if self._outcomes is None:
            return None
        rows, y, known = self._outcomes
        wanted = np.ones(len(y), bool)
        for one in (baseline, version) if unseen else ():
            # Events from after a row's time give its outcome away. Labels do so only once they are known.
            wanted &= one.as_of is not None and (known if one.info.get("label_set") else rows.times) >= one.as_of_ns
        if not wanted.any():
            return None
        return Trial.on(self.model.kind, y, self._predict_outcomes(baseline), self._predict_outcomes(version), wanted)

    @cached_property
    def _outcomes(self) -> tuple[PreparedRows, Array, Int64s] | None:
        return newer_outcomes(self.model._store, self.model)

    def _predict_outcomes_with(self, version: Version) -> Array:
        assert self._outcomes is not None
        rows = self._outcomes[0]
        return self.model._predict(rows.rows, rows.times, replace(self._recipe, plan=self._always_serving(version)[1]))

    def _always_serving(self, version: Version) -> tuple[Release, Plan]:
        always = Release(self.fitted.name, self.fitted.key, (replace(version, as_of_ns=STATIC),))
        return always, self._recipe.plan.with_release(always)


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
        return replace(verdict, problem=", and ".join(problems), undecided=False)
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
            yield _judge_period(replayer, candidate, start, is_past=end <= now())


def _same(one: Version | None, other: Version | None) -> bool:
    if one is None or other is None:
        return one is other
    return one.number == other.number != 0


def _judge_period(replayer: Replayer, candidate: Release, start: int, is_past: bool) -> Verdict:
    when = "" if start == STATIC else f", for rows from {to_datetime(start):%Y-%m-%d %H:%M} UTC"
    served = candidate.at(start)
    if served is None:
        return Verdict(replayer.model.ref, f"would get no vectors{when}")
    baseline = replayer.fitted.at(start) or replayer.fitted.versions[0]
    verdict = _compare(replayer, baseline, served, is_past)
    if not verdict.problem:
        return verdict
    # A baseline that starts after the last label taught the model nothing, so try the version that did as well.
    learned_from = replayer.fitted.at(min(start, replayer.last_label))
    others = [] if learned_from is None or learned_from is baseline else [learned_from]
    if verdict.undecided:
        others += _last_proven(replayer, baseline, candidate, start)
    for other in others:
        second = _compare(replayer, other, served, is_past)
        if not second.problem:
            return second
    return replace(verdict, problem=verdict.problem + when)


def _last_proven(replayer: Replayer, baseline: Version, candidate: Release, start: int) -> list[Version]:
    """The latest version before `start` that unseen outcomes can judge, if it does as well as the baseline.

    Changes are measured from that version too, so that a long series of harmless retrains does not add up to a refusal.
    """
    between = [version for version in candidate.versions if baseline.as_of_ns < version.as_of_ns < start]
    for version in reversed(between):
        if trial := replayer.trial(baseline, version, unseen=True):
            return [version] if trial.rules_out_harm else []
    return []


def _compare(replayer: Replayer, baseline: Version, version: Version, is_past: bool) -> Verdict:
    """Replay the model on both versions, and check coverage, the metric, and the risk."""
    before = replayer.replay(baseline)
    after = replayer.replay(version)
    metric = metrics.HEADLINES[before.task]
    agreement = _agreement(before.predictions, after.predictions)
    risk = _risk(before, after.predictions)
    verdict = Verdict(replayer.model.ref, None, agreement, risk, before.coverage, after.coverage)
    problems = []
    if before.coverage - after.coverage > COVERAGE_LOSS:
        problems.append(f"would find vectors for {after.coverage:.0%} of its rows, down from {before.coverage:.0%}")

    # The best evidence is newer outcomes that neither version has seen, and next such labels of the model's own.
    newer = replayer.trial(baseline, version, unseen=False)
    fair = replayer.trial(baseline, version, unseen=True)
    unseen = _unseen(baseline, before) & _unseen(version, before)
    own = None if fair else Trial.on(before.task, before.y, before.predictions, after.predictions, unseen)
    if scored := fair or own or newer:
        verdict = replace(verdict, metric=metric, metric_before=scored.before, metric_after=scored.after)
        verdict = replace(verdict, unseen_labels=scored.rows if fair or own else 0, outcomes=newer.rows if newer else 0)
    # Outcomes that the candidate has seen flatter it, so they can count against it, but never for it. The model was
    # fitted on its own labels beside the baseline, so for a past period any other version scores lower on those.
    outcomes = fair or newer
    trials = [trial for trial in (outcomes, None if is_past else own) if trial]
    if harm := next((trial for trial in trials if trial.shows_harm), None):
        labels = f"{harm.rows:,} unseen labels" if harm in (fair, own) else f"{harm.rows:,} newer outcomes"
        problems.append(f"would go from {metric} {harm.before:.3f} to {harm.after:.3f} on {labels}")

    is_excused = (fair and fair.rules_out_harm) or (own and _excuses(own, is_past))
    is_ruin = not is_excused and ruins(replayer, baseline, version)
    seems_worse = outcomes is not None and min(-outcomes.gain, risk) > METRIC_LOSS
    if not is_excused and (is_ruin or seems_worse or risk > GREATEST_RISK or agreement < LEAST_AGREEMENT):
        verdict = replace(verdict, undecided=not problems and not is_ruin)
        cost = f"{risk:.3f} AUC" if before.task == "binary" else f"{risk:.1%} in {metric}"
        problems.append(f"would change its predictions too much (agreement {agreement:.2f}, risking {cost})")
    return replace(verdict, problem=", and ".join(problems) or None)


def _excuses(own: Trial, is_past: bool) -> bool:
    """Whether the metric on the model's own labels excuses any change in its predictions."""
    return -own.gain <= GREATEST_RISK if is_past else own.gain >= 0 and own.rows >= LABELS_THAT_OVERRULE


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
