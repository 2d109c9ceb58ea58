"""Storing a fitted model, in one transaction with the embeddings that its fit trained."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import orjson

from embedbank.catalog import schema
from embedbank.catalog.records import check_name, claim_name, log_event, next_number, record_uses
from embedbank.embeddings.publishing import current_release, record
from embedbank.embeddings.releases import Release
from embedbank.errors import ConflictError, PromotionRefused
from embedbank.joins.plan import Plan
from embedbank.learning.labels import Labels
from embedbank.learning.splits import at_most
from embedbank.models.options import Options
from embedbank.models.packing import pack, table_bytes
from embedbank.models.recipe import Recipe
from embedbank.models.stacking import Ensemble
from embedbank.models.stages import Stage
from embedbank.storage.repository import Repository
from embedbank.tables.arrays import is_text
from embedbank.tables.times import now

SAMPLE_ROWS = 5000


@dataclass(frozen=True)
class Fitted:
    """A model before it is saved. `releases` are the embeddings to publish with it."""

    labels: Labels
    options: Options
    stage: Stage
    ensemble: Ensemble
    releases: list[Release]
    report: dict[str, Any]


def check_embedding_names(store: Repository, model: str, names: Sequence[str]) -> None:
    """Refuse, before the work is done, to publish over anything but this model's own earlier vectors."""
    if len({name.casefold() for name in names}) < len(names):
        raise ConflictError(
            f"Two ID columns would give their embeddings one name, among {', '.join(names)}. Rename one."
        )
    for name in names:
        with store.catalog.read() as db:
            claim_name(db, check_name(name, "embedding"), "embedding")
        current = current_release(store, name)
        if current is not None and current.newest.info.get("model") != model:
            raise ConflictError(
                f"This fit would publish its vectors as {name!r}, but that embedding did not come from the model "
                f"{model!r}. Give the model another name."
            )


def save_model(store: Repository, fitted: Fitted, *, follow: bool, owner: str | None, description: str | None) -> str:
    """Returns the new model's reference."""
    name, labels, statistics = fitted.options.name, fitted.labels, fitted.stage.statistics
    used = fitted.ensemble.names
    recipe = Recipe.of([feature for feature in fitted.stage.features if feature.column.name in used])
    own = {release.name for release in fitted.releases}
    shared = [release.name for release in recipe.plan.releases if not release.pinned and all(release.numbers)]
    ids = list(fitted.stage.exercise.problem.design.ids)
    inputs = [column for column in labels.rows.column_names if column in {*recipe.inputs, *ids, labels.time}]
    contents = {
        "ensemble": fitted.ensemble.to_bytes(),
        "statistics": statistics.to_bytes(),
        "sample": _sample(labels, inputs),
        "report": orjson.dumps(fitted.report, option=orjson.OPT_SERIALIZE_NUMPY),
    }
    with store.writing():
        check_embedding_names(store, name, sorted(own))
        files = {
            part: store.files.put_bytes(data, ".json" if part == "report" else ".safetensors")
            for part, data in contents.items()
        }
        stored = [_stored(store, release, name) for release in fitted.releases]
        refusals = [_refusal(store, release) for release in stored]
        with store.catalog.write() as db:
            number, plan, published = next_number(db, schema.models, name), recipe.plan, []
            for release, refusal in zip(stored, refusals, strict=True):
                about = {"owner": owner, "description": f"Vectors of {release.key}, trained by the model {name}."}
                added = record(
                    store, db, release.name, release.versions, key=release.key, space="new", refusal=refusal, **about
                )
                drafts = [one for one in plan.releases if one.name == release.name and not all(one.numbers)]
                numbered = Release(release.name, release.key, tuple(added))
                plan = Plan(
                    [
                        replace(f, embedding=numbered) if getattr(f, "embedding", None) in drafts else f
                        for f in plan.features
                    ]
                )
                published.append(added[-1].ref)
            following = [one for one in shared if follow and one not in own]
            info = {
                "parts": files,
                "recipe": replace(recipe, plan=plan).to_json(),
                "kind": labels.target.task,
                "target": labels.target.name,
                "classes": list(labels.target.classes),
                "time": labels.time,
                "timezone": fitted.options.timezone,
                "ids": ids,
                "keys": list(dict.fromkeys([*ids, *plan.keys])),
                "texts": [column for column in inputs if is_text(labels.rows[column].type)],
                "inputs": inputs,
                "follows": following,
                "embeddings": published,
                "refusals": [refusal for refusal in refusals if refusal],
                "summary": _summary(fitted.report),
            }
            row = {"name": name, "number": number, "created_at": now(), "owner": owner, "description": description}
            db.execute(schema.models.insert().values(**row, files=list(files.values()), info=info))
            uses = [replace(use, follows=use.kind == "table" or use.name in following) for use in plan.uses]
            record_uses(db, "model", name, number, uses)
            log_event(db, "fit", f"{name}@{number}", embeddings=published)
    return f"{name}@{number}"


def _summary(report: dict[str, Any]) -> dict[str, Any]:
    score = next(row[report["metric"]] for row in report["rows"] if row["model"] == report["chosen"])
    return {part: report[part] for part in ("chosen", "metric", "scored_on")} | {"score": score}


def _stored(store: Repository, release: Release, model: str) -> Release:
    versions = (replace(version, info=version.info | {"model": model}) for version in release.versions)
    return replace(release, versions=tuple(version.stored(store.files) for version in versions))


def _refusal(store: Repository, candidate: Release) -> str | None:
    """Other models may follow an earlier fit's vectors. If these would harm them, they are kept but not promoted."""
    try:
        if (current := current_release(store, candidate.name)) is not None:
            store.check_promotion(current, candidate)
    except PromotionRefused as error:
        return str(error)
    return None


def _sample(labels: Labels, inputs: list[str]) -> bytes:
    """Some of the latest labels, on which to replay the model and to explain it."""
    rows = np.arange(len(labels))
    if labels.times is not None:
        rows = np.flatnonzero(labels.times >= np.sort(labels.times)[-SAMPLE_ROWS:][0])
    sample = labels.take(at_most(rows, SAMPLE_ROWS))
    known = {} if sample.known is None else {"known": sample.known}
    return pack(None, {"rows": table_bytes(sample.rows.select(inputs)), "y": sample.y, **known})
