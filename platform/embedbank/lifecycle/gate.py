"""The promotion gate: whether a name may serve another release, given the models and teams that read it."""

import math
from dataclasses import asdict, dataclass, field, replace
from html import escape
from typing import TYPE_CHECKING

import sqlalchemy as sa

from embedbank.aliases import Json
from embedbank.catalog import schema
from embedbank.catalog.records import split_ref
from embedbank.embeddings.alignment import residual, shared_vectors
from embedbank.embeddings.consumers import Follower, find_consumers, teams_granted_before
from embedbank.embeddings.publishing import promotion
from embedbank.embeddings.releases import Release, open_release
from embedbank.embeddings.versions import Version
from embedbank.errors import EmbedbankError, PromotionRefused
from embedbank.notebook import html_table
from embedbank.storage.repository import Repository

if TYPE_CHECKING:
    from embedbank.models.following import Verdict

MOST_RESIDUAL = 0.7
"""Vectors this far from the old ones, relative to the size of those, differ by half of what the old ones held."""


@dataclass(frozen=True)
class Review:
    """What the gate found.

    Attributes:
        verdicts: A verdict for each version of each following model.
        teams: The teams with a grant that would get vectors incompatible with their current ones (of another space).
    """

    verdicts: list["Verdict"]
    teams: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        """Whether the gate would let the promotion through."""
        return not self.teams and not any(verdict.problem for verdict in self.verdicts)

    def __str__(self) -> str:
        lines = list(map(_in_words, self.verdicts))
        lines += [f"Team {team!r} holds a grant, and would get vectors of another space." for team in self.teams]
        return " ".join(lines) or "No model follows this embedding, and no team would get another space."

    def _repr_html_(self) -> str:
        return f"<p>{escape(str(self))}</p>" + (html_table(self.to_json()) if self.verdicts else "")

    def to_json(self) -> list[Json]:
        """Convert the verdicts to plain values.

        Returns:
            A dict for each version of each following model.
        """
        return [asdict(verdict) for verdict in self.verdicts]


def _in_words(verdict: "Verdict") -> str:
    words = f"Model {verdict.model} {verdict.problem or 'passes'}."
    if not verdict.undecided:
        return words
    lack = "it has no outcomes from after the fit"
    if verdict.outcomes:
        lack = f"the {verdict.outcomes:,} outcomes from after the fit do not settle it"
    return f"{words} The gate cannot tell whether that is for the worse: {lack}."


def review(store: Repository, ref: str) -> Review:
    """Report what the promotion gate would say to promoting a version. Nothing changes.

    Args:
        ref: A version, such as "user@3". For the current version, or the name alone, the review says how each
            following model does on what is served now.

    Returns:
        A `Review`, with `passed`, the `verdicts` on following models, and the `teams` whose current vectors would be
        incompatible with the new ones.

    Raises:
        NotFoundError: There is no such version.
    """
    name, number = split_ref(ref)
    current, candidate = promotion(store, name, number or open_release(store, ref).newest.number)
    return _review(store, current, candidate)


def check(store: Repository, current: Release, candidate: Release) -> None:
    """Raise `PromotionRefused` if a following model or a granted team would suffer."""
    report = _review(store, current, candidate)
    if report.passed:
        return
    harmed = [verdict for verdict in report.verdicts if verdict.problem]
    remedies = ["publish these vectors under another name"]
    if harmed:
        refs = ", ".join(verdict.model for verdict in harmed)
        remedies.insert(0, f"refit (promote with force, fit again on labels as recent as the vectors, delete {refs})")
    if report.teams:
        remedies.append(f"pin the current release for each team (`embedbank pin {current.name} TEAM`)")
    elif all(verdict.undecided for verdict in harmed):
        remedies.insert(0, "give `monitor` outcomes from after these vectors' date and promote them then")
    message = (
        f"{replace(report, verdicts=harmed)} You can {'; '.join(remedies)}; or go ahead with force=True (--force)."
    )
    raise PromotionRefused(message, report)


def _review(store: Repository, current: Release, candidate: Release) -> Review:
    with store.catalog.read() as db:
        consumers = find_consumers(db, current.name)
        undone_at = _release_time_if_rollback(db, current, candidate)
        teams = list(consumers.teams) if consumers.teams and is_another_space(current, candidate) else []
        if teams and undone_at is not None:  # A team that was there before gets back what it had.
            returning = teams_granted_before(db, current.name, undone_at)
            teams = [team for team in teams if team not in returning]
    return Review([_verdict(store, model, current, candidate, undone_at) for model in consumers.models], teams)


def is_another_space(current: Release, candidate: Release) -> bool:
    """Whether the candidate is of another space, or was made in another way and no rotation brought it close."""
    if candidate.space != current.space:
        return True
    old = current.newest
    new = candidate.newest
    if new.is_encoder or old.dim != new.dim:
        return old.dim != new.dim
    # A retrain in the same way follows the data, and vectors published as of the same space are the caller's promise.
    remade = _recipe(new) != _recipe(old) if "options" in new.info else "aligned_onto" in new.info
    if not remade:
        return False
    after, before = shared_vectors(new, old)
    return not len(before) or residual(after, before) > MOST_RESIDUAL


def _recipe(version: Version) -> list[object]:
    """How a version was trained, apart from the rows: its method, options, targets and tables."""
    info = version.info
    tables = sorted({split_ref(source)[0] for source in info.get("sources", ())})
    return [info.get("method"), info.get("options"), info.get("labels", {}).get("target"), tables]


def _release_time_if_rollback(db: sa.Connection, current: Release, candidate: Release) -> int | None:
    """Return when `current` was released if going to `candidate` is a rollback, and otherwise None."""
    if candidate.id is None:
        return None
    return db.scalar(sa.select(schema.releases.c.created_at).filter_by(id=current.id, previous=candidate.id))


def _verdict(
    store: Repository, follower: Follower, current: Release, candidate: Release, undone_at: int | None
) -> "Verdict":
    """Replay a following model on the candidate release, and judge whether its predictions suffer."""
    # These are slow to load, and most embeddings have no following model.
    from embedbank.models.following import METRIC_LOSS, Replayer, Verdict, judge
    from embedbank.models.model import open_model

    try:
        replayer = Replayer.of_saved(store, open_model(store, follower.ref), current.name)
        if candidate.numbers == current.numbers and all(candidate.numbers):
            return judge(replayer, replayer.fitted, current)
        verdict = judge(replayer, current, candidate)
        if not verdict.problem or undone_at is None or follower.created_at > undone_at:
            return verdict
        # The model had the earlier release before, so that one was forced. Undoing a second forced release passes
        # unless it does much more harm. Two useless releases differ in risk by chance, hence the margin.
        standing = judge(replayer, candidate, current)
        if standing.problem and _harm(verdict) <= max(2 * _harm(standing), METRIC_LOSS):
            return replace(verdict, problem=None)
        return verdict
    except EmbedbankError as error:
        return Verdict(follower.ref, f"cannot be replayed: {str(error).rstrip('.')}")


def _harm(verdict: "Verdict") -> float:
    return math.inf if verdict.risk is None else verdict.risk
