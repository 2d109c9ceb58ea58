"""Storing a fitted model, in one transaction with the embeddings that its fit trained.

A model is not saved if it would be broken already. Two things can break it: writes by others during the fit, and
embedding versions that start after its last label, which serve its predictions though it learned nothing from them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import orjson
import sqlalchemy as sa

from embedbank.aliases import Json
from embedbank.catalog import schema
from embedbank.catalog.identity import is_present, last_ending, last_number_before
from embedbank.catalog.records import check_name, claim_name, log_event, next_number, record_uses
from embedbank.embeddings.publishing import Decision, current_release, decide, record, warn_if_refused
from embedbank.embeddings.releases import Release, find_head, head, load_release
from embedbank.embeddings.versions import not_promoted
from embedbank.errors import ConflictError
from embedbank.joins.plan import Plan
from embedbank.learning.labels import Labels
from embedbank.learning.splits import at_most
from embedbank.models.ensemble.stacking import Ensemble
from embedbank.models.erasing import check_no_erased_key
from embedbank.models.features.pipeline import FeaturePipeline
from embedbank.models.following import Replayer, judge, ruins
from embedbank.models.model import Model
from embedbank.models.options import Options
from embedbank.models.report.data import ReportData
from embedbank.models.validation.preparation import PreparedFolds
from embedbank.storage.packing import pack, pack_table
from embedbank.storage.repository import Repository
from embedbank.tables.revisions import revision_row, table_from_row
from embedbank.tables.times import now
from embedbank.tables.writing.compatibility import breaking_change

SAMPLE_ROWS = 5000
"""A model keeps this many of its latest labels, as docs/gate.md promises for the promotion gate."""


@dataclass(frozen=True)
class FittedModel:
    """A model before it is saved. `releases` are the embeddings to publish with it."""

    labels: Labels
    options: Options
    folds: PreparedFolds
    ensemble: Ensemble
    releases: list[Release]
    report: ReportData


def check_embedding_names(store: Repository, model: str, names: Sequence[str]) -> None:
    """Refuse, before the work is done, to publish over anything but this model's own earlier vectors."""
    if len({name.casefold() for name in names}) < len(names):
        listed = ", ".join(names)
        raise ConflictError(f"Two ID columns would give their embeddings one name, among {listed}. Rename one.")
    for name in names:
        with store.catalog.read() as db:
            claim_name(db, check_name(name, "embedding"), "embedding")
        current = current_release(store, name)
        if current is not None and current.newest.info.get("model") != model:
            raise ConflictError(
                f"This fit would publish its vectors as {name!r}, but that embedding did not come from the model "
                f"{model!r}. Give the model another name."
            )


def save_model(store: Repository, fitted: FittedModel, follow: bool, owner: str | None, description: str | None) -> str:
    """Store the model and publish the vectors that it trained. Return its reference, such as "churn@2".

    The model always reads its own vectors. They also take over their names, unless the promotion gate refuses.

    Raises:
        ConflictError: The model would not work on what the store holds now.
    """
    name = fitted.options.name
    used = fitted.ensemble.names
    texts = fitted.folds.texts if "text" in fitted.ensemble.members else {}
    recipe = FeaturePipeline.of([feature for feature in fitted.folds.features if feature.column.name in used], texts)
    own = {release.name for release in fitted.releases}
    shared = [release.name for release in recipe.plan.releases if not release.pinned and release.is_stored]
    info = _info(fitted, recipe, following=[name for name in dict.fromkeys(shared) if follow and name not in own])
    contents = {
        "ensemble": (fitted.ensemble.to_bytes(), ".safetensors"),
        "statistics": (fitted.folds.statistics.to_bytes(), ".safetensors"),
        "sample": (_sample(fitted.labels, info["inputs"]), ".safetensors"),
        "report": (orjson.dumps(fitted.report, option=orjson.OPT_SERIALIZE_NUMPY), ".json"),
    }
    if texts:
        contents["text"] = (fitted.folds.text_scores.to_bytes(), ".safetensors")
    with store.writing():
        info["parts"] = {part: store.files.put_bytes(data, suffix) for part, (data, suffix) in contents.items()}
        row = {"name": name, "number": 0, "created_at": now(), "owner": owner, "description": description, "info": info}
        unsaved = Model(store, cast("sa.Row[Any]", SimpleNamespace(**row)))
        recipe, info["refusals"] = screen_later_versions(unsaved, recipe, int(fitted.labels.asked_times.max()))
        stored = [_stored(store, release, name) for release in fitted.releases]
        # The gate's checks are slow, so they run outside the transaction, and again if what they judged has changed.
        while True:
            decisions = [decide(store, current_release(store, release.name), release) for release in stored]
            check_embedding_names(store, name, sorted(own))
            followed = check_followed(store, unsaved, recipe)
            with store.catalog.write() as db:
                check_sources(store, db, name, recipe.plan)
                if still_served(db, followed) and all(one.holds(db) and not one.moved(db) for one in decisions):
                    published = [_publish(store, db, row, *pair) for pair in zip(stored, decisions, strict=True)]
                    ref = _insert(store, db, row, recipe, published)
                    break
    for release in published:
        warn_if_refused(release.newest)
    return ref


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
        if change:
            cause = f"Going from {fitted.ref}, which it was fitted on, to {current.ref} would {change}."
            raise _unsaved(model, cause, "Fit it again on the table as it is now.")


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


def _info(fitted: FittedModel, recipe: FeaturePipeline, following: list[str]) -> Json:
    """What the catalog says about the model. `_insert` adds what depends on the numbers of its own versions."""
    labels = fitted.labels
    ids = list(fitted.folds.last.problem.design.ids)
    inputs = [column for column in labels.rows.column_names if column in {*recipe.inputs, *ids, labels.time}]
    return {
        "kind": labels.target.task,
        "target": labels.target.name,
        "classes": list(labels.target.classes),
        "time": labels.time,
        "timezone": fitted.options.timezone,
        "ids": ids,
        "keys": list(dict.fromkeys([*ids, *recipe.plan.keys])),
        "inputs": inputs,
        "texts": [name for name in inputs if name in recipe.texts.values()],
        "label_ids": list(dict.fromkeys(filter(None, [labels.entity, *labels.ids]))),
        "known_at": labels.known_at,
        "last_known": None if labels.known is None else int(labels.known.max()),
        "label_columns": [*labels.rows.column_names, *fitted.options.ignore],
        "conventions": labels.conventions.to_json(),
        "follows": following,
        "embeddings": [],
        "summary": {name: getattr(fitted.report, name) for name in ("chosen", "metric", "scored_on", "score")},
    }


def _publish(store: Repository, db: sa.Connection, row: Json, release: Release, decision: Decision) -> Release:
    """Record the vectors that the fit trained as versions of a new space, and return them with their numbers."""
    _check_inherited(db, release.name, row["name"], row["owner"])
    description = f"Vectors of {release.key}, trained by the model {row['name']}."
    about: Json = {"key": release.key, "owner": row["owner"], "description": description}
    added = record(store, db, release.name, release.versions, space="new", refusal=decision.refusal, **about)
    return Release(release.name, release.key, tuple(added))


def _check_inherited(db: sa.Connection, name: str, model: str, owner: str | None) -> None:
    """Refuse to take over the vectors that a deleted model of this name left to another owner."""
    row = find_head(db, name)
    if row is None or row.owner in (None, owner):
        return
    newest = next_number(db, schema.versions, name) - 1
    if newest <= last_number_before(db, "embedding", name, last_ending(db, "model", model)):
        raise ConflictError(
            f"This fit would publish its vectors as {name!r}, which a deleted model left to {row.owner!r}. "
            f"Give owner={row.owner!r}, delete that embedding, or give the model another name."
        )


def _insert(store: Repository, db: sa.Connection, row: Json, recipe: FeaturePipeline, published: list[Release]) -> str:
    """Add the model to the catalog as the next version of its name, with what it uses."""
    name = row["name"]
    number = next_number(db, schema.models, name)
    plan = recipe.plan.with_published(published)
    newest = [release.newest for release in published]
    info = row["info"] | {
        "recipe": replace(recipe, plan=plan).to_json(),
        "embeddings": [version.ref for version in newest],
        "refusals": [*row["info"]["refusals"], *(not_promoted(version) for version in newest if version.refusal)],
    }
    check_no_erased_key(store, db, name, info)
    fields = {"number": number, "created_at": now(), "files": list(info["parts"].values()), "info": info}
    db.execute(schema.models.insert().values(row | fields))
    uses = [replace(use, follows=use.kind == "table" or use.name in info["follows"]) for use in plan.uses]
    record_uses(db, "model", name, number, uses)
    log_event(db, "fit", f"{name}@{number}", embeddings=info["embeddings"])
    return f"{name}@{number}"


def _stored(store: Repository, release: Release, model: str) -> Release:
    """Write the files of a release that the fit trained, marked as this model's."""
    versions = (replace(version, info=version.info | {"model": model}) for version in release.versions)
    kept = (store.without_erased_keys(version, release.key) for version in versions)
    return replace(release, versions=tuple(version.stored(store.files) for version in kept))


def _sample(labels: Labels, inputs: list[str]) -> bytes:
    """Pack some of the latest labels, on which the model is later replayed and explained."""
    rows = np.arange(len(labels))
    if labels.times is not None:
        rows = np.flatnonzero(labels.times >= np.sort(labels.times)[-SAMPLE_ROWS:][0])
    sample = labels.take(at_most(rows, SAMPLE_ROWS))
    known = {} if sample.known is None else {"known": sample.known}
    columns = list(dict.fromkeys([*inputs, *labels.ids]))  # Erasure finds a row by its IDs, even unused ones.
    return pack(None, {"rows": pack_table(sample.rows.select(columns)), "y": sample.y, **known})
