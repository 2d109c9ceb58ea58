"""The routes that read vectors: lookup and neighbours."""

from itertools import islice
from typing import Annotated, Any

import pyarrow as pa
from fastapi import Path, Response

from embedbank.catalog.records import split_ref
from embedbank.embeddings.lookup import MISSING
from embedbank.embeddings.versions import to_vector_column
from embedbank.errors import InputError
from embedbank.joins.request import status_column
from embedbank.joins.training_sets.snapshot import resolve_release
from embedbank.neighbours.embedding import Embedding, Neighbours
from embedbank.neighbours.features import EntityFeatures
from embedbank.neighbours.results import COLUMNS
from embedbank.serving import limits
from embedbank.serving.guard import Call
from embedbank.serving.replies import arrow_reply, json_reply
from embedbank.serving.routing import ALSO_ARROW, Caller, closed_router
from embedbank.serving.schemas import LookupReply, LookupRequest, NeighboursReply, NeighboursRequest
from embedbank.tables.times import instant_or_now

router = closed_router()
Ref = Annotated[
    str, Path(max_length=512, description="`user`, `user@3`, or a vector column `table:column`.", examples=["user"])
]


@router.post("/v1/embeddings/{ref}/lookup", response_model=LookupReply, responses=ALSO_ARROW)
async def lookup(call: Caller, ref: Ref, body: LookupRequest) -> Response:
    """The vector of each key, all from one version. An unknown key gets the fallback vector, and a null key null."""
    embedding = await opened(call, ref, body.at, len(body.keys))
    check_reply_size(len(body.keys) * embedding.dim)
    found = embedding.lookup(body.keys)
    about = {"name": embedding.name, "version": embedding.version}
    if call.wants_arrow:
        columns = [to_vector_column(found.vectors, found.codes == MISSING), status_column(found.codes)]
        return arrow_reply(pa.Table.from_arrays(columns, ["vector", "status"]), about)
    vectors: Any = found.vectors
    if "missing" in (status := found.status.tolist()):
        vectors = [None if state == "missing" else vector for state, vector in zip(status, vectors, strict=True)]
    return json_reply(about | {"vectors": vectors, "status": status})


@router.post("/v1/embeddings/{ref}/neighbours", response_model=NeighboursReply, responses=ALSO_ARROW)
async def neighbours(call: Caller, ref: Ref, body: NeighboursRequest) -> Response:
    """The nearest entities to each key or vector. `where` and `show` need a grant of the features' table."""
    queries = len(body.keys or body.vectors or ())
    if queries * body.k > limits.NEIGHBOURS:
        raise InputError(f"Queries times k may be {limits.NEIGHBOURS:,}; got {queries * body.k:,}. Send fewer queries.")
    embedding = await opened(call, ref, body.at, queries)

    def search() -> Response:
        options = body.model_dump(include={"k", "metric", "where", "show", "exact"})
        features = features_of(call, embedding, body.at)
        check_reply_size(queries * body.k * features.width(body.show))
        found = embedding.nearest(keys=body.keys, vectors=body.vectors, features=features, **options)
        about = {"name": embedding.name, "version": embedding.version}
        if call.wants_arrow:
            return arrow_reply(found.rows, about | {"queries": queries})
        return json_reply(about | {"neighbours": _nested(found)})

    run = call.live.browse if body.where or body.show else call.live.work
    return await run(call.team, search)


async def opened(call: Call, ref: str, at: str | None, keys: int = 0) -> Embedding:
    """The embedding, if the team may read it, with nothing left to load on the event loop."""
    live, store = call.live, call.live.store
    source, column, _ = ref.partition(":")
    call.read("table" if column else "embedding", split_ref(source)[0], keys)
    time = None if at is None else instant_or_now(at)
    when = time if column else None
    release = await call.open(ref, lambda: resolve_release(store, ref, when), variant=when, brief=bool(column))
    embedding = Embedding(store, release, time)
    if embedding.version is not None:
        await live.open(("loaded", embedding.name, embedding.version), lambda: embedding.lookup([0]))
    return embedding


def features_of(call: Call, embedding: Embedding, at: str | None) -> EntityFeatures:
    time = None if at is None else instant_or_now(at)
    return EntityFeatures(call.live.store, embedding.key, time, lambda table: call.team.may_read("table", table))


def check_reply_size(values: int) -> None:
    if values > limits.VALUES:
        raise InputError(
            f"A reply may hold {limits.VALUES:,} values, and this one would hold {values:,}. Ask for less."
        )


def _nested(found: Neighbours) -> list[list[dict[str, Any]]]:
    rows = found.rows
    items = [{"key": k, "score": s} for k, s in zip(rows["key"].to_pylist(), found.columns["score"], strict=True)]
    if rows.num_columns > len(COLUMNS):
        for item, features in zip(items, rows.drop_columns(list(COLUMNS)).to_pylist(), strict=True):
            item["features"] = features
    remaining = iter(items)
    return [list(islice(remaining, count)) for count in found.filled.sum(axis=1).tolist()]
