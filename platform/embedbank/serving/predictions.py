"""The routes of models. A grant of a model lets a team predict, and shows nothing of what the model reads."""

import asyncio
from contextlib import suppress
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa
from fastapi import Path, Response

from embedbank.catalog import schema
from embedbank.catalog.records import split_ref
from embedbank.embeddings.versions import to_vector_column
from embedbank.errors import EmbedbankError
from embedbank.lifecycle.access import teams_by_key_hash
from embedbank.models import Model, open_model
from embedbank.serving.discretion import discreet
from embedbank.serving.guard import Call
from embedbank.serving.replies import arrow_reply, json_reply
from embedbank.serving.routing import ALSO_ARROW, Caller, closed_router
from embedbank.serving.schemas import ModelDescription, PredictReply, PredictRequest
from embedbank.storage.repository import Repository

router = closed_router()
Ref = Annotated[str, Path(max_length=512, description="`churn` or `churn@2`.", examples=["churn"])]


@router.get("/v1/models")
async def models(call: Caller) -> Response:
    """The models that this team may use."""
    opened = [await _opened(call, name) for name in call.team.names("model")]
    # A name may have passed to another team's model while it was being opened.
    return json_reply({"models": [_about(one) for one in opened if call.team.may_read("model", one.name)]})


@router.get("/v1/models/{name}", response_model=ModelDescription)
async def model(call: Caller, name: Ref) -> Response:
    """One model: its kind, its classes, and the columns that a row needs, with their types and categories."""
    call.read("model", split_ref(name)[0])
    return json_reply(_about(await _opened(call, name)))


@router.post("/v1/models/{name}/predict", response_model=PredictReply, responses=ALSO_ARROW)
async def predict(call: Caller, name: Ref, body: PredictRequest) -> Response:
    """A probability or value for each row; for several classes, a list in the order of `classes`."""
    call.read("model", split_ref(name)[0], len(body.rows))
    opened = await _opened(call, name)

    def answer() -> Response:
        asked = opened.signature.read(body.rows, at=body.at)
        with discreet(opened.ref):
            found = opened.predictions(asked, allow_stale=True)
        granted = [one for one in found.stale if call.team.may_read("table", str(one.table))]
        about = {"name": opened.name, "version": opened.number, "classes": opened.classes}
        about |= {"positive_class": opened.signature.positive_class, "unknown": found.unknown}
        about |= {"stale": bool(found.stale), "stale_tables": granted}
        values = np.ascontiguousarray(found.values)
        if call.wants_arrow:
            return arrow_reply(
                pa.table({"prediction": values if values.ndim == 1 else to_vector_column(values)}), about
            )
        return json_reply(about | {"predictions": values.astype(np.float64)})

    return await call.live.work(call.team, answer)


def warm_up(store: Repository) -> None:
    """Have each model that some team may use predict one blank row, which loads the libraries that it needs."""
    with suppress(EmbedbankError):
        for name in {name for team in teams_by_key_hash(store).values() for name in team.names("model")}:
            with suppress(EmbedbankError):  # One model's fault is for its callers to hear, and keeps no other cold.
                model = _load(store, name)
                blank = {column: None for column in model.inputs if column != model.time}
                model.predictions([blank], allow_stale=True)


async def _opened(call: Call, ref: str) -> Model:
    """Not before the warm-up ends: a library that another thread is still importing can be met half made."""
    if (warming := call.live.warming) and not warming.done():
        await asyncio.wait([warming])
    return await call.open(ref, lambda: _load(call.live.store, ref), variant="model")


def _load(store: Repository, ref: str) -> Model:
    """A version that is loaded stays so when the catalog changes, unless its name was deleted and used again."""
    with store.catalog.read() as db:
        models = schema.models.c
        since = db.scalar(sa.select(sa.func.min(models.created_at)).where(models.name == split_ref(ref)[0]))
    model = open_model(store, ref)
    return store.remember(("model", model.ref, since), lambda: model)


def _about(model: Model) -> dict[str, Any]:
    return {"name": model.name, "version": model.number, "inputs": model.inputs, **model.signature.to_json()}
