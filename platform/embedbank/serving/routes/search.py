"""The routes that search: by key or vector, and for a ticket embedding by text or by a row that is not stored."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

import orjson
from fastapi import Response
from starlette.exceptions import HTTPException

from embedbank.aliases import Json
from embedbank.analysis.embedding import Embedding
from embedbank.analysis.neighbours.results import COLUMNS
from embedbank.analysis.searching import Neighbours
from embedbank.embeddings.pins import open_release_by_number
from embedbank.errors import EmbedbankError, InputError, check_columns
from embedbank.lifecycle.access import teams_by_key_hash
from embedbank.serving import limits
from embedbank.serving.call import CurrentCall, TeamCall, team_router
from embedbank.serving.error_replies import hiding_names
from embedbank.serving.replies import arrow_reply, example, json_reply
from embedbank.serving.routes.opening import Ref, features_of, open_for_team, snapshot_id
from embedbank.serving.schemas.common import EXAMPLE_ID
from embedbank.serving.schemas.search import Neighbour, NeighboursReply, NeighboursRequest, SearchOptions, SearchRequest
from embedbank.storage.repository import Repository

router = team_router()
_EXAMPLE = example(
    EXAMPLE_ID | {"neighbours": [[{"key": 31, "score": 0.94}, {"key": 12, "score": 0.91}]]},
    arrow="The columns `query`, `rank` (from 1), `key`, `score` and the shown features.",
)


@router.post("/v1/embeddings/{ref}/neighbours", response_model=NeighboursReply, responses=_EXAMPLE)
async def neighbours(call: CurrentCall, ref: Ref, body: NeighboursRequest) -> Response:
    """The nearest entities to each key or vector.

    A key is never its own neighbour, and an unknown key is a 404.

    Limits: 1,000 queries, `k` up to 1,000, and queries times `k` up to 100,000.
    """
    count = _count_queries(body.keys or body.vectors, body.k)
    embedding = await open_for_team(call, ref, body.at, count)
    return await _nearest(call, embedding, body, count, {"keys": body.keys, "vectors": body.vectors})


@router.post("/v1/embeddings/{ref}/search", response_model=NeighboursReply, responses=_EXAMPLE)
async def search(call: CurrentCall, ref: Ref, body: SearchRequest) -> Response:
    """The tickets nearest to each text, or to each row that is not in the store.

    Only a ticket embedding can be searched in this way. With `at`, only the tickets known by then are found.

    Limits: 100,000 bytes of texts or rows, 1,000 queries, `k` up to 1,000, and queries times `k` up to 100,000.
    """
    count = _count_queries(body.texts or body.rows, body.k)
    embedding = await open_for_team(call, ref, body.at, count)
    if (body.texts is None) == (body.rows is None):
        raise InputError("Give either texts or rows. To search by keys or vectors, ask for neighbours.")
    if _size(body.texts or body.rows) > limits.SEARCH_BYTES:
        raise HTTPException(413, f"The queries of one search may have {limits.SEARCH_BYTES:,} bytes. Send fewer.")
    if embedding.encodes_rows:
        _check_row_columns(call, embedding, body.rows or [])
        with hiding_names(ref):  # Why a text model cannot be loaded is for the operator.
            await call.live.open(("warm", embedding.name, embedding.version), embedding.warm)
    return await _nearest(call, embedding, body, count, {"text": body.texts, "rows": body.rows})


def warm_up(store: Repository) -> None:
    """Load the text model and the index of each ticket embedding that some team may read."""
    with suppress(EmbedbankError):
        teams = teams_by_key_hash(store).values()
        for name, number in {(name, team.pins.get(name)) for team in teams for name in team.names("embedding")}:
            with suppress(EmbedbankError):  # A broken embedding's callers get its error. The others still load.
                embedding = Embedding(store, open_release_by_number(store, name, number))
                if embedding.encodes_rows:
                    embedding.warm()


def _count_queries(queries: Sequence[object] | None, k: int) -> int:
    count = len(queries or ())
    if count * k > limits.NEIGHBOURS:
        raise InputError(f"Queries times k may be {limits.NEIGHBOURS:,}; got {count * k:,}. Send fewer queries.")
    return count


def _size(queries: Sequence[object] | None) -> int:
    try:
        return len(orjson.dumps(queries))
    except orjson.JSONEncodeError as error:
        raise InputError(f"A row cannot be used: {error}.") from error


def _check_row_columns(call: TeamCall, embedding: Embedding, rows: list[Json]) -> None:
    """A team without a grant of the tickets' table learns only of the columns that the vectors are made of."""
    table, columns = embedding.current_version().reads[0]
    if not call.team.may_read("table", table.name):
        check_columns({name: None for row in rows for name in row}, columns, f"the rows of {embedding.name!r}")


async def _nearest(call: TeamCall, embedding: Embedding, body: SearchOptions, count: int, queries: Json) -> Response:
    def answer() -> Response:
        options = body.model_dump(include={"k", "metric", "where", "show", "exact"})
        features = features_of(call, embedding, body.at)
        limits.check_reply_size(count * body.k * features.width(body.show))
        found = embedding.nearest(features=features, **queries, **options)
        about = snapshot_id(embedding)
        if call.wants_arrow:
            return arrow_reply(found.rows, about | {"queries": count})
        return json_reply(about | {"neighbours": _by_query(found)})

    run = call.live.run_checking_grants if body.where or body.show else call.live.run
    return await run(call.team, answer)


def _by_query(found: Neighbours) -> list[list[Neighbour]]:
    rows = found.rows
    scored = zip(rows["key"].to_pylist(), found.columns["score"], strict=True)
    items: list[Neighbour] = [{"key": key, "score": score} for key, score in scored]
    if rows.num_columns > len(COLUMNS):
        for item, features in zip(items, rows.drop_columns(list(COLUMNS)).to_pylist(), strict=True):
            item["features"] = features
    remaining = iter(items)
    return [list(islice(remaining, count)) for count in found.filled.sum(axis=1).tolist()]
