"""The promotion gate: replays each model that follows an embedding on a candidate, and judges the change."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from embedbank.catalog import schema
from embedbank.embeddings.releases import Release, open_release
from embedbank.embeddings.versions import Version, draft
from embedbank.errors import PromotionRefused
from embedbank.learning import metrics
from embedbank.models.model import Replay, open_model
from embedbank.storage.repository import Repository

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
    """What one model does on the candidate.

    `agreement` is 1 for equal predictions and near 0 for unrelated ones. `risk` is what the metric would lose if all
    of the change were noise.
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
class Review:
    """A verdict for the newest version of each model that follows the embedding."""

    verdicts: list[Verdict]

    @property
    def passed(self) -> bool:
        return not any(verdict.problem for verdict in self.verdicts)

    def __str__(self) -> str:
        lines = [f"Model {verdict.model} {verdict.problem or 'passes'}." for verdict in self.verdicts]
        return " ".join(lines) or "No model follows this embedding."

    def to_json(self) -> list[dict[str, Any]]:
        return [asdict(verdict) for verdict in self.verdicts]


def review(store: Repository, ref: str) -> Review:
    """What the gate would say to promoting a version, such as "user@3". Nothing changes."""
    candidate = open_release(store, ref)
    return _review(store, open_release(store, candidate.name), replace(candidate, pinned=False))


def check(store: Repository, current: Release, candidate: Release) -> None:
    """Raise `PromotionRefused` if a following model would suffer."""
    if not (report := _review(store, current, candidate)).passed:
        raise PromotionRefused(f"{report} Refit the model without follow, or promote with force (--force).", report)


def _review(store: Repository, current: Release, candidate: Release) -> Review:
    uses, models = schema.uses.c, schema.models.c
    newest = sa.select(sa.func.max(models.number)).where(models.name == uses.user_name).scalar_subquery()
    following = sa.select(uses.user_name, uses.user_number).distinct().order_by(uses.user_name)
    following = following.filter_by(user_kind="model", kind="embedding", name=current.name, follows=True)
    with store.catalog.read() as db:
        refs = [f"{name}@{number}" for name, number in db.execute(following.where(uses.user_number == newest))]
    return Review([_judge(store, ref, current, candidate) for ref in refs])


def _judge(store: Repository, ref: str, current: Release, candidate: Release) -> Verdict:
    if candidate.dim != current.dim:
        return Verdict(ref, f"reads {current.dim} dimensions, and the new version has {candidate.dim}")
    model = open_model(store, ref)
    before, after = model.replay(current), model.replay(candidate)
    agreement, risk = _agreement(before.predictions, after.predictions), _risk(before, after.predictions)
    verdict, name = Verdict(ref, None, agreement, risk, before.coverage, after.coverage), metrics.HEADLINES[before.kind]
    problems, overruled = [], False
    if before.coverage - after.coverage > COVERAGE_LOSS:
        problems.append(f"would find vectors for {after.coverage:.0%} of its rows, down from {before.coverage:.0%}")

    unseen = np.flatnonzero(_unseen(current.newest, before) & _unseen(candidate.newest, before))
    if len(unseen) >= FEWEST_LABELS and len(np.unique(before.y[unseen])) > 1:
        bootstrap = metrics.Bootstrap(before.kind, before.y[unseen], unseen)
        scores = [bootstrap.headlines(one.predictions[unseen]) for one in (after, before)]
        gains, (new, old) = metrics.gain(before.kind, *scores), (float(drawn[0]) for drawn in scores)
        gain, error = gains[0], np.nanstd(gains[1:])
        verdict = replace(verdict, unseen_labels=len(unseen), metric=name, metric_before=old, metric_after=new)
        overruled = gain >= 0 and len(unseen) >= LABELS_THAT_OVERRULE
        if -gain > max(METRIC_LOSS, 2 * error):
            problems.append(f"would go from {name} {old:.3f} to {new:.3f} on {len(unseen):,} unseen labels")

    if not overruled:
        harmful = risk > GREATEST_RISK or agreement < LEAST_AGREEMENT
        if harmful or (risk > METRIC_LOSS and risk > _risk(before, model.replay(_shuffled(current)).predictions) / 2):
            cost = f"{risk:.3f} AUC" if before.kind == "binary" else f"{risk:.1%} in {name}"
            problems.append(f"would change its predictions too much (agreement {agreement:.2f}, risking {cost})")
    return replace(verdict, problem=", and ".join(problems) or None)


def _unseen(version: Version, replay: Replay) -> NDArray[np.bool_]:
    """The labels that a version cannot have learned from. Static labels have no time to tell by."""
    if replay.known is not None and version.as_of is not None:
        return replay.known >= version.as_of_ns
    return np.full(len(replay.y), version.info.get("method") != "published" and not version.info.get("label_set"))


def _agreement(before: NDArray[Any], after: NDArray[Any]) -> float:
    """Lin's concordance correlation, which unlike Pearson's also falls when predictions shift or shrink."""
    spread = np.sum(before.var(axis=0) + after.var(axis=0) + np.square(before.mean(axis=0) - after.mean(axis=0)))
    return float(1 - np.square(before - after).mean(axis=0).sum() / spread) if spread else 1.0


def _risk(current: Replay, changed: NDArray[Any]) -> float:
    """The loss to expect from `changed` predictions if the current ones are right. It needs no unseen label."""
    right = current.predictions
    if current.kind == "binary":
        return _expected_auc(right, right) - _expected_auc(right, changed)
    if current.kind == "multiclass":
        now, then = (-np.sum(right * np.log(np.maximum(one, 1e-15))) for one in (right, changed))
    else:
        error = np.square(current.y - right).mean()
        now, then = np.sqrt([error, error + np.square(changed - right).mean()])
    return float(-metrics.gain(current.kind, then, now))


def _expected_auc(chances: NDArray[Any], scores: NDArray[Any]) -> float:
    _, rank = np.unique(scores, return_inverse=True)
    positive, negative = np.bincount(rank, chances), np.bincount(rank, 1 - chances)
    return float(positive @ (negative.cumsum() - negative / 2) / (positive.sum() * negative.sum()))


def _shuffled(release: Release) -> Release:
    version = release.newest
    vectors = np.random.default_rng(0).permutation(version.vectors)
    shuffled = draft(version.keys, vectors, as_of=version.as_of_ns, fallback=version.fallback)
    return Release(release.name, release.key, [shuffled])
