"""The routes that describe what a team may read. They never name anything else."""

import re
from collections.abc import Iterator
from typing import Annotated, cast

import sqlalchemy as sa
import xxhash
from fastapi import Query, Response

from embedbank.aliases import Json
from embedbank.analysis.caching import cached_for
from embedbank.catalog import schema
from embedbank.embeddings.releases import as_of_text
from embedbank.lifecycle.access import Team
from embedbank.lifecycle.diff import Diff, diff_versions
from embedbank.lifecycle.lineage import LABELS, lineage, summaries
from embedbank.serving.call import CurrentCall, TeamCall, team_router
from embedbank.serving.replies import example, json_reply
from embedbank.serving.routes.entities import listed_features
from embedbank.serving.routes.opening import Ref, features_of, open_for_team, version_id
from embedbank.serving.schemas.browsing import (
    DiffReply,
    EmbeddingDescription,
    EmbeddingsReply,
    EmbeddingSummary,
    Ownership,
    TablesReply,
    TableSummary,
)
from embedbank.serving.schemas.common import EXAMPLE_ID
from embedbank.tables.definition import is_vector
from embedbank.tables.revisions import Table, find_table

router = team_router()
_SAMPLE_KEYS = 5
_OWNERSHIP_EXAMPLE = {"owner": "growth", "description": None}
_SUMMARY_EXAMPLE = (
    EXAMPLE_ID | _OWNERSHIP_EXAMPLE | {"key": "user_id", "dim": 2, "count": 400, "as_of": "2025-03-01T00:00:00Z"}
)
_VERSION_EXAMPLE = {"version": 3, "state": "current", "as_of": "2025-03-01T00:00:00Z", "count": 400, "dim": 2}
_DESCRIPTION_EXAMPLE = _SUMMARY_EXAMPLE | {
    "versions": [_VERSION_EXAMPLE | {"space": 1, "method": "svd", "sources": ["orders@4"], "residual": 0.08}],
    "models": [{"model": "churn@2", "versions": [3], "follows": True}],
    "teams": [{"team": "ads", "access": "granted", "pinned": None, "requests": 12, "keys_read": 90, "last_read": None}],
    "features": ["plans:plan"],
    "encodes_rows": False,
    "encodes_text": False,
    "sample": [7, 8],
}
_DIFF_EXAMPLE = (
    EXAMPLE_ID
    | {"old": "user@2", "new": "user@3", "shared": 399, "gained": 1, "lost": 0, "gained_keys": [8], "lost_keys": []}
    | {"overlap": 0.85, "drift": 0.011, "raw_drift": 0.012, "residual": 0.08, "moved": [{"key": 7, "drift": 0.4}]}
)
_TABLE_EXAMPLE = _OWNERSHIP_EXAMPLE | {"name": "plans", "keys": ["user_id"], "features": ["plan"]}


@router.get(
    "/v1/embeddings",
    response_model=EmbeddingsReply,
    responses=example({"team": "ads", "embeddings": [_SUMMARY_EXAMPLE], "fingerprint": "5c1f0e7a9b3d2468"}),
)
async def embeddings(call: CurrentCall) -> Response:
    """The embeddings that this team may read, and the vector columns of its tables."""

    def listing() -> EmbeddingsReply:
        team = call.team
        readable_tables = _tables(call)
        found = [one for one in summaries(call.live.store, team.pins) if team.may_read("embedding", one["name"])]
        found += [one for table in readable_tables for one in _vector_columns(call, table)]
        access = repr([sorted(team.readable), [table.schema.names for table in readable_tables]])
        fingerprint = xxhash.xxh3_64_hexdigest(access.encode())
        return EmbeddingsReply(team=team.name, embeddings=cast(list[EmbeddingSummary], found), fingerprint=fingerprint)

    return json_reply(await call.live.run_checking_grants(call.team, listing))


@router.get("/v1/embeddings/{ref}", response_model=EmbeddingDescription, responses=example(_DESCRIPTION_EXAMPLE))
async def describe(
    call: CurrentCall, ref: Ref, at: Annotated[str | None, Query(max_length=64, description="An ISO time.")] = None
) -> Response:
    """One embedding: the version that `ref` and `at` select, all its versions, and who uses it."""
    embedding = await open_for_team(call, ref, at)

    def description() -> EmbeddingDescription:
        is_column = call.kind == "table"
        history = {} if is_column else _visible_lineage(lineage(call.live.store, embedding.name), call.team)
        return EmbeddingDescription(
            **version_id(embedding),
            key=embedding.key,
            dim=embedding.dim,
            count=len(embedding),
            as_of=as_of_text(embedding.require_version()) if embedding.version else None,
            **_ownership(call, schema.tables if is_column else schema.embeddings, call.name),
            versions=history.get("versions", []),
            models=history.get("models", []),
            teams=history.get("teams", []),
            features=listed_features(embedding, features_of(call, embedding, at)),
            encodes_rows=embedding.encodes_rows,
            encodes_text=embedding.encodes_text,
            sample=embedding.require_version().keys[:_SAMPLE_KEYS].to_pylist() if len(embedding) else [],
        )

    return json_reply(await call.live.run_checking_grants(call.team, description))


@router.get("/v1/embeddings/{ref}/diff", response_model=DiffReply, responses=example(_DIFF_EXAMPLE))
async def diff(
    call: CurrentCall, ref: Ref, against: Annotated[int, Query(ge=1, lt=10**9, description="The old version's number.")]
) -> Response:
    """What changed from an older version to this one."""
    embedding = await open_for_team(call, ref, None)
    call.team.require("embedding", embedding.name)
    earlier = await open_for_team(call, f"{embedding.name}@{against}", None)

    def compare() -> Diff:
        old = earlier.require_version()
        new = embedding.require_version()
        return cached_for(call.live.store, new, (Diff, old.ref), lambda: diff_versions(old, new))

    return json_reply(version_id(embedding) | (await call.live.run(call.team, compare)).to_json())


@router.get("/v1/tables", response_model=TablesReply, responses=example({"tables": [_TABLE_EXAMPLE]}))
async def tables(call: CurrentCall) -> Response:
    """The tables that this team may read, with their keys and features."""

    def summary(table: Table) -> TableSummary:
        ownership = _ownership(call, schema.tables, table.name)
        return TableSummary(name=table.name, keys=table.definition.keys, features=table.feature_columns, **ownership)

    found = await call.live.run_checking_grants(call.team, lambda: list(map(summary, _tables(call))))
    return json_reply(TablesReply(tables=found))


def _tables(call: TeamCall) -> list[Table]:
    found = (find_table(call.live.store, name) for name in call.team.names("table"))
    return [table for table in found if table is not None]


def _vector_columns(call: TeamCall, table: Table) -> Iterator[Json]:
    """Yield the summary of each of a table's columns that can be opened as an embedding."""
    for field in table.schema if len(table.definition.keys) == 1 else ():
        if is_vector(field.type):
            column = {"name": f"{table.name}:{field.name}", "key": table.definition.keys[0]}
            unknown = dict.fromkeys(["version", "space", "release", "as_of", "count"])
            yield {**column, "dim": field.type.list_size, **unknown, **_ownership(call, schema.tables, table.name)}


def _ownership(call: TeamCall, catalog_table: sa.Table, name: str) -> Ownership:
    """A view that the user declared to Feast has no row in the catalog, and so no owner."""
    with call.live.store.catalog.read() as db:
        row = db.execute(catalog_table.select().filter_by(name=name)).first()
    return {"owner": row.owner if row else None, "description": row.description if row else None}


def _visible_lineage(history: Json, team: Team) -> Json:
    """An embedding's versions, models and teams, without the names that this team may not read."""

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
