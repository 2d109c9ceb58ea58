"""Checks that keep a model from being saved already broken.

Two things can break it: writes by others during the fit, and embedding versions that start after its last label. The
model learned nothing from those versions, yet they serve its predictions.
"""

from dataclasses import replace

import sqlalchemy as sa

from embedbank.catalog.identity import is_present
from embedbank.embeddings.releases import find_head, head, load_release
from embedbank.errors import ConflictError
from embedbank.joins.plan import Plan
from embedbank.models.features.pipeline import FeaturePipeline
from embedbank.models.following import judge, ruins
from embedbank.models.model import Model
from embedbank.models.replay import Replayer
from embedbank.storage.repository import Repository
from embedbank.tables.revisions import Table, revision_row, table_from_row
from embedbank.tables.times import now
from embedbank.tables.writing.compatibility import breaking_change


def screen_later_versions(model: Model, recipe: FeaturePipeline, last_label: int) -> tuple[FeaturePipeline, list[str]]:
    """Drop the shared versions after the last label that are only scheduled, or that would ruin the model.

    The promotion gate's other limits are too tight here: labels often end months before the fit, and honest retrains
    drift past those limits in that time. A model that follows the embedding would read the dropped versions anyway, so
    `check_followed` then judges them.

    Returns:
        The recipe to save, and notes for the report.
    """
    notes = []
    for release in recipe.plan.releases:
        learned_from = release.at(last_label)
        if not release.is_stored or learned_from is None or learned_from is release.newest:
            continue
        replayer = Replayer(model, recipe, release.name)
        started = [version for version in release.versions if version.as_of_ns <= max(last_label, now())]
        ruinous = [later for later in started if later.as_of_ns > last_label and ruins(replayer, learned_from, later)]
        kept = tuple(version for version in started if version not in ruinous)
        if len(kept) < len(release.versions):
            recipe = replace(recipe, plan=recipe.plan.with_release(replace(release, versions=kept, id=None)))
        if ruinous and release.name not in model.follows:
            refs = ", ".join(version.ref for version in ruinous)
            notes.append(f"The model does not read {refs}: it learned from {learned_from.ref}, which is too different.")
    return recipe, notes


def check_sources(store: Repository, db: sa.Connection, model: str, plan: Plan) -> None:
    """Refuse a model if a table or embedding that it reads has gone, or a table has changed past its use."""
    columns = {(use.name, use.numbers[0]): use.columns for use in plan.uses if use.kind == "table"}
    for use in plan.uses:
        if not is_present(db, use.kind, use.name, use.numbers[0]):
            raise _unsaved(model, f"The {use.kind} {use.name!r}, which it reads, was deleted.", "Fit it again.")
    for fitted in plan.tables:
        row = revision_row(db, fitted.name) if fitted.revision else None
        if row is None or row.number == fitted.revision:
            continue
        current = table_from_row(store, row)
        change = breaking_change(fitted, current, columns[fitted.name, fitted.revision])
        if change is None and _text_space(fitted) != _text_space(current):
            change = "put its vectors in another space"
        if change:
            cause = f"Going from {fitted.ref}, which it was fitted on, to {current.ref} would {change}."
            raise _unsaved(model, cause, "Fit it again on the table as it is now.")


def _text_space(table: Table) -> list[object]:
    """The encoder and the projection behind a table of text vectors."""
    origin = table.definition.origin or {}
    return [origin.get("model"), origin.get("projection")]


def check_followed(store: Repository, model: Model, recipe: FeaturePipeline) -> dict[str, int]:
    """Refuse a model that the gate would not let its embeddings serve. Returns the ID of each release that passed."""
    passed = {}
    for name in model.follows:
        with store.catalog.read() as db:
            check_sources(store, db, model.name, recipe.plan)
            row = head(db, name)
            current = load_release(store, db, row)
        replayer = Replayer(model, recipe, name)
        if replayer.fitted.numbers != current.numbers:
            problem = judge(replayer, replayer.fitted, current).problem
            if problem:
                cause = f"It was fitted on {replayer.fitted.newest.ref}. Under {current.newest.ref} it {problem}."
                raise _unsaved(model.name, cause, "Fit it on labels as recent as those vectors, or without follow.")
        passed[name] = row.release
    return passed


def still_served(db: sa.Connection, releases: dict[str, int]) -> bool:
    """Whether each embedding still points to the release with this ID."""
    rows = {name: find_head(db, name) for name in releases}
    return all(row is not None and row.release == releases[name] for name, row in rows.items())


def _unsaved(model: str, cause: str, remedy: str) -> ConflictError:
    return ConflictError(f"The model {model!r} was not saved, since it would not work. {cause} {remedy}")
