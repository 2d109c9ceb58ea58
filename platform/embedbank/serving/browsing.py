"""The routes that describe what a team may read. Nothing that it may not read is named."""

import re
from typing import Annotated, Any

import numpy as np
import sqlalchemy as sa
from fastapi import Query, Response

from embedbank.catalog import schema
from embedbank.lifecycle.access import Team
from embedbank.lifecycle.diff import Diff, compare
from embedbank.lifecycle.lineage import LABELS, as_of_text, lineage, summaries
from embedbank.neighbours.derived import derived
from embedbank.neighbours.embedding import Embedding
from embedbank.neighbours.projection import Projection
from embedbank.serving.embeddings import Ref, features_of, opened
from embedbank.serving.guard import Call
from embedbank.serving.replies import json_reply
from embedbank.serving.routing import Caller, closed_router
from embedbank.serving.schemas import Description, Listing, MapReply, MapRequest
from embedbank.tables.definition import is_vector
from embedbank.tables.revisions import Table, find_table

router = closed_router()
_SAMPLE_KEYS = 5


@router.get("/v1/embeddings", response_model=Listing)
async def embeddings(call: Caller) -> Response:
    """The embeddings that this team may read, and the vector columns of its tables."""
    store = call.live.store

    def listing() -> list[dict[str, Any]]:
        found = [one for one in summaries(store) if call.team.may_read("embedding", one["name"])]
        for table, about in _tables(call):
            vectors = [field for field in table.schema if is_vector(field.type)]
            for field in vectors if len(table.definition.keys) == 1 else ():
                shape = {"key": table.definition.keys[0], "dim": field.type.list_size, "count": None, "as_of": None}
                found.append({"name": f"{table.name}:{field.name}", "version": None} | shape | about)
        return found

    return json_reply({"team": call.team.name, "embeddings": await call.live.browse(call.team, listing)})


@router.get("/v1/embeddings/{ref}", response_model=Description)
async def describe(
    call: Caller, ref: Ref, at: Annotated[str | None, Query(max_length=64, description="An ISO time.")] = None
) -> Response:
    """One embedding: the version that `ref` and `at` select, all its versions, and who uses it."""
    embedding = await opened(call, ref, at)

    def description() -> dict[str, Any]:
        summary = _summary(call, embedding)
        history = {} if call.kind == "table" else _visible(lineage(call.live.store, embedding.name), call.team)
        sample = embedding.require_version().keys[:_SAMPLE_KEYS].to_pylist() if len(embedding) else []
        parts = {part: history.get(part, []) for part in ("versions", "models", "teams")}
        return summary | parts | {"features": features_of(call, embedding, at).available(), "sample": sample}

    return json_reply(await call.live.browse(call.team, description))


@router.get("/v1/embeddings/{ref}/diff", response_model=Diff)
async def diff(
    call: Caller, ref: Ref, against: Annotated[int, Query(ge=1, lt=10**9, description="The old version's number.")]
) -> Response:
    """What changed from an older version to this one."""
    new = (await opened(call, ref, None)).require_version()
    call.team.require("embedding", new.name)
    old = (await opened(call, f"{new.name}@{against}", None)).require_version()
    return json_reply(await call.live.work(call.team, lambda: derived(new, old.ref, lambda: compare(old, new))))


@router.post("/v1/embeddings/{ref}/map", response_model=MapReply, name="map")
async def map_(call: Caller, ref: Ref, body: MapRequest) -> Response:
    """A sample of the entities as points in a plane."""
    embedding = await opened(call, ref, body.at)

    def draw() -> dict[str, Any]:
        version, asked = embedding.require_version(), embedding.positions(body.keys)
        projection = derived(version, body.method, lambda: Projection(version.vectors, body.method))
        positions = np.concatenate([asked, np.setdiff1d(projection.sample, asked)])
        keys, colour = version.keys.take(positions), None
        if body.colour is not None:
            colour = next(iter(features_of(call, embedding, body.at).values([body.colour], keys).values())).to_pylist()
        x, y = np.ascontiguousarray(projection.place(positions).T)
        points = {"keys": keys.to_pylist(), "x": x, "y": y, "colour": colour, "explained": projection.explained}
        return {"name": embedding.name, "version": embedding.version} | points

    return json_reply(await call.live.browse(call.team, draw))


@router.get("/v1/tables")
async def tables(call: Caller) -> Response:
    """The tables that this team may read, with their keys and features."""

    def listing() -> list[dict[str, Any]]:
        return [
            {"name": table.name, "keys": table.definition.keys, "features": table.feature_columns} | about
            for table, about in _tables(call)
        ]

    return json_reply({"tables": await call.live.browse(call.team, listing)})


def _tables(call: Call) -> list[tuple[Table, dict[str, Any]]]:
    found = (find_table(call.live.store, name) for name in call.team.names("table"))
    return [(table, _owner(call, schema.tables, table.name)) for table in found if table is not None]


def _owner(call: Call, catalog_table: sa.Table, name: str) -> dict[str, Any]:
    with call.live.store.catalog.read() as db:
        row = db.execute(catalog_table.select().filter_by(name=name)).first()
    return {"owner": row and row.owner, "description": row and row.description}


def _summary(call: Call, embedding: Embedding) -> dict[str, Any]:
    table, column, _ = embedding.name.partition(":")
    return {
        "name": embedding.name,
        "version": embedding.version,
        "key": embedding.key,
        "dim": embedding.dim,
        "count": len(embedding),
        "as_of": as_of_text(embedding.require_version()) if embedding.version else None,
    } | _owner(call, schema.tables if column else schema.embeddings, table)


def _visible(history: dict[str, Any], team: Team) -> dict[str, Any]:
    def readable(ref: str, *kinds: str) -> bool:
        if ref.startswith(f"{LABELS}model "):
            return team.may_read("model", ref.removeprefix(f"{LABELS}model "))
        if ref.startswith(LABELS):
            return history["owner"] == team.name
        return any(team.may_read(kind, re.split("[@:]", ref)[0]) for kind in kinds)

    return {
        "versions": [
            version | {"sources": [ref for ref in version["sources"] if readable(ref, "table", "embedding")]}
            for version in history["versions"]
        ],
        "models": [use for use in history["models"] if readable(use["model"], "model")],
        "teams": [use for use in history["teams"] if team.name in (history["owner"], use["team"])],
    }
