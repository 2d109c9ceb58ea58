"""The routes of models. A grant of a model lets a team predict, and shows nothing of what the model reads."""

import asyncio
from contextlib import suppress
from typing import Annotated, cast

import numpy as np
import pyarrow as pa
from fastapi import Path, Response

from embedbank.aliases import Json
from embedbank.catalog.records import split_ref
from embedbank.embeddings.versions import to_vector_column
from embedbank.errors import EmbedbankError, InputError
from embedbank.lifecycle.access import teams_by_key_hash
from embedbank.models import Model, open_model
from embedbank.models.model import keep_loaded
from embedbank.serving import limits
from embedbank.serving.arrow_bodies import documented_body
from embedbank.serving.call import CurrentCall, TeamCall, team_router
from embedbank.serving.error_replies import hiding_names
from embedbank.serving.replies import arrow_reply, example, json_reply
from embedbank.serving.schemas.predictions import (
    ModelDescription,
    ModelsReply,
    PredictionNotes,
    PredictReply,
    PredictRequest,
)
from embedbank.storage.repository import Repository

router = team_router("Models")
Ref = Annotated[str, Path(max_length=512, description="`churn` or `churn@2`.", examples=["churn"])]
_ID = {"name": "churn", "version": 2, "classes": [False, True], "positive_class": True}
_INPUTS = {"user_id": "id", "time": "time"}
_MODEL = _ID | {
    "kind": "binary",
    "inputs": list(_INPUTS),
    "columns": [{"name": name, "type": kind, "categories": None, "dim": None} for name, kind in _INPUTS.items()],
    "time": "time",
    "timezone": "Europe/Paris",
    "reading": {},
    "max_rows": limits.PREDICTED_ROWS,
    "max_bytes": limits.BODY_BYTES,
}
_PREDICTED = _ID | {"predictions": [0.12, 0.48], "unknown": {"user_id": [8]}, "stale": False, "stale_tables": []}


@router.get("/v1/models", response_model=ModelsReply, responses=example({"models": [_MODEL]}))
async def models(call: CurrentCall) -> Response:
    """The models that this team may use."""
    opened = [await _open(call, name) for name in call.team.names("model")]
    # A name may have passed to another team's model while it was being opened.
    return json_reply({"models": [_describe(call, one) for one in opened if call.team.may_read("model", one.name)]})


@router.get("/v1/models/{name}", response_model=ModelDescription, responses=example(_MODEL))
async def model(call: CurrentCall, name: Ref) -> Response:
    """One model: its kind, its classes, and the columns that a row needs, with their types and categories."""
    call.authorize("model", split_ref(name)[0])
    return json_reply(_describe(call, await _open(call, name)))


@router.post(
    "/v1/models/{name}/predict",
    response_model=PredictReply,
    responses=example(_PREDICTED, arrow="The column `prediction`."),
    openapi_extra=documented_body("The rows"),
)
async def predict(call: CurrentCall, name: Ref, body: PredictRequest) -> Response:
    """A probability or value for each row; for several classes, a list in the order of `classes`.

    The model reads its features as they were at each row's time. The team needs no grant of those.

    For many rows, send an uncompressed Arrow stream of them, with that `Content-Type`, and the other fields as JSON in
    its schema's metadata, under `embedbank`. Their columns are read by the same rules.

    Limits: 10,000 rows in JSON. With both the body and the reply in Arrow, 100,000 rows and 4 million probabilities.
    """
    call.authorize("model", split_ref(name)[0])
    opened = await _open(call, name)

    def answer() -> Response:
        rows = _rows(call, body, opened)
        call.authorize("model", opened.name, len(rows))
        asked = opened.signature.read(rows, at=body.at)
        with hiding_names(opened.ref):
            found = opened.predictions(asked, allow_stale=True)
        notes = PredictionNotes(
            name=opened.name,
            version=opened.number,
            classes=opened.classes,
            positive_class=opened.signature.positive_class,
            unknown=found.unknown,
            stale=bool(found.stale),
            stale_tables=[stale for stale in found.stale if call.team.may_read("table", str(stale.table))],
        )
        values = np.ascontiguousarray(found.values)
        if call.wants_arrow:
            column = values if values.ndim == 1 else to_vector_column(values)
            return arrow_reply(pa.table({"prediction": column}), notes)
        return json_reply(PredictReply(**notes, predictions=values.astype(np.float64)))

    return await call.live.run(call.team, answer)


def warm_up(store: Repository) -> None:
    """Have each model that some team may use predict one blank row, which loads the libraries that it needs."""
    with suppress(EmbedbankError):
        for name in {name for team in teams_by_key_hash(store).values() for name in team.names("model")}:
            with suppress(EmbedbankError):  # A broken model's callers get its error. The others still load.
                model = _load(store, name)
                blank = {column: None for column in model.inputs if column != model.time}
                model.predictions([blank], allow_stale=True)


def _rows(call: TeamCall, body: PredictRequest, model: Model) -> pa.Table | list[Json]:
    """Return the request's rows, after checking their number."""
    sent = body.arrow_rows()
    if sent is None:
        if body.rows is None:
            raise InputError("Give rows: a list of objects, each with the model's inputs.")
        return body.rows
    if body.rows is not None:
        raise InputError("An Arrow body holds the rows itself. Leave rows out of its metadata.")
    most = _max_rows(model) if call.wants_arrow else min(limits.ROWS, _max_rows(model))
    limits.check_rows(len(sent), most, in_arrow=call.wants_arrow)
    return sent


def _max_rows(model: Model) -> int:
    width = len(model.classes) if model.kind == "multiclass" else 1
    return min(limits.PREDICTED_ROWS, limits.VALUES // width)


async def _open(call: TeamCall, ref: str) -> Model:
    """Open a model after the warm-up, whose thread may still be half way through importing a library."""
    if call.live.warming and not call.live.warming.done():
        await asyncio.wait([call.live.warming])
    opened = await call.open(ref, lambda: _load(call.live.store, ref), variant="model")
    return keep_loaded(opened)  # on every request, so that a model in use keeps counting toward the cache's budget


def _load(store: Repository, ref: str) -> Model:
    """Open a model. A loaded version stays cached across writes."""
    return keep_loaded(open_model(store, ref))


def _describe(call: TeamCall, model: Model) -> ModelDescription:
    identity = {"name": model.name, "version": model.number, "inputs": model.inputs}
    sizes = {"max_rows": _max_rows(model), "max_bytes": call.limits.body_bytes}
    return cast(ModelDescription, identity | model.signature.to_json() | sizes)
