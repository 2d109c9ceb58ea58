"""The routes about an embedding's entities: finding them, their features, and their places on a map."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fastapi import Response

from embedbank.aliases import Json
from embedbank.analysis.caching import cached_for
from embedbank.analysis.describing.segments import find_segments
from embedbank.analysis.embedding import Embedding
from embedbank.analysis.features import EntityFeatures
from embedbank.analysis.finding import find_entities
from embedbank.analysis.legends import legend_of
from embedbank.analysis.projection import Projection
from embedbank.embeddings.lookup import FOUND
from embedbank.errors import InputError
from embedbank.serving import limits
from embedbank.serving.call import CurrentCall, team_router
from embedbank.serving.replies import example, json_reply
from embedbank.serving.routes.opening import Ref, features_of, open_for_team, version_id
from embedbank.serving.schemas.common import EXAMPLE_ID
from embedbank.serving.schemas.entities import (
    SEARCH_WORDS,
    EntitiesReply,
    Entity,
    FeaturesRequest,
    FindReply,
    FindRequest,
    MapLegend,
    MapReply,
    MapRequest,
)
from embedbank.tables.arrays import plain
from embedbank.tables.keys import as_keys, cast_keys
from embedbank.tables.revisions import open_table

router = team_router("Analysis")
_FIND_EXAMPLE = {
    "entities": [{"key": 7, "features": {}}, {"key": 17, "features": {}}],
    "total": 19,
    "matched": ["plans:plan"],
}
_FEATURES_EXAMPLE = {
    "entities": [
        {"key": 7, "features": {"plans:plan": "pro"}, "known": True},
        {"key": 8, "features": {"plans:plan": None}, "known": False},
    ]
}
_MAP_EXAMPLE = {"keys": [7, 8], "x": [0.4, -0.1], "y": [0.2, 0.6], "colour": None, "legend": None, "explained": 0.41}


@router.post("/v1/embeddings/{ref}/find", response_model=FindReply, responses=example(EXAMPLE_ID | _FIND_EXAMPLE))
async def find(call: CurrentCall, ref: Ref, body: FindRequest) -> Response:
    """The entities whose key and readable features together hold every word of a text, in any letter case.

    An equal key comes first, then an equal feature, then a key or feature that starts with the text.

    Limits: 500 characters in 20 words, `k` of 1,000, and 500 features to show.
    """
    if len(body.text.split()) > SEARCH_WORDS:
        raise InputError(f"Keys and features can be searched for at most {SEARCH_WORDS} words at once.")
    embedding = await open_for_team(call, ref, body.at)

    def search() -> FindReply:
        features = features_of(call, embedding, body.at)
        read = partial(features.values, listed_features(embedding, features))
        found = find_entities(embedding.require_version().keys, read, body.text, body.k)
        entities = _entities(features, found.keys, body.show)
        return FindReply(**version_id(embedding), entities=entities, total=found.total, matched=found.features)

    return json_reply(await call.live.run_checking_grants(call.team, search))


@router.post(
    "/v1/embeddings/{ref}/features", response_model=EntitiesReply, responses=example(EXAMPLE_ID | _FEATURES_EXAMPLE)
)
async def features(call: CurrentCall, ref: Ref, body: FeaturesRequest) -> Response:
    """The features of some entities at one time, from the tables that this team may read.

    Limits: 10,000 keys, and 4 million values in the reply.
    """
    embedding = await open_for_team(call, ref, body.at, len(body.keys))

    def read() -> EntitiesReply:
        readable = features_of(call, embedding, body.at)
        keys = as_keys(body.keys, embedding.key)
        entities = _entities(readable, keys, listed_features(embedding, readable) if body.show is None else body.show)
        for entity, code in zip(entities, embedding.lookup(keys).codes.tolist(), strict=True):
            entity["known"] = code == FOUND
        return EntitiesReply(**version_id(embedding), entities=entities)

    return json_reply(await call.live.run_checking_grants(call.team, read))


@router.post(
    "/v1/embeddings/{ref}/map", response_model=MapReply, name="map", responses=example(EXAMPLE_ID | _MAP_EXAMPLE)
)
async def map_(call: CurrentCall, ref: Ref, body: MapRequest) -> Response:
    """A sample of the entities as points in a plane, by the directions of their vectors.

    Limits: the sample has 2,000 entities, and 10,000 keys may be added. The first t-SNE of a version takes seconds.
    """
    if body.colour is not None and body.segments is not None:
        raise InputError("Give either colour or segments.")
    embedding = await open_for_team(call, ref, body.at, len(body.keys))

    def draw() -> MapReply:
        version = embedding.require_version()
        project = partial(Projection, version.vectors, body.method)
        projection = cached_for(call.live.store, version, (Projection, body.method), project)
        keys = cast_keys(as_keys(body.keys, embedding.key), version.keys.type).unique()
        looked_up = embedding.lookup(keys)  # An encoder also knows entities that are newer than its snapshot.
        keys = keys.filter(looked_up.codes == FOUND)
        vectors = looked_up.vectors[looked_up.codes == FOUND]
        if body.sample:
            others = np.setdiff1d(projection.sample, version.positions(keys))
            keys = pa.concat_arrays([keys, version.keys.take(others)])
            vectors = np.concatenate([vectors, version.vectors[others]])
        x, y = np.ascontiguousarray(projection.place(vectors).T)
        colour, legend = _colours(embedding, features_of(call, embedding, body.at), keys, body)
        return MapReply(
            **version_id(embedding),
            keys=keys.to_pylist(),
            x=x,
            y=y,
            colour=colour,
            legend=legend,
            explained=projection.explained,
        )

    return json_reply(await call.live.run_checking_grants(call.team, draw))


def listed_features(embedding: Embedding, features: EntityFeatures) -> list[str]:
    """Name the features that describe an entity. A ticket is an event itself, so its event's columns are among them."""
    return features.available(events=embedding.encodes_rows)


def _entities(features: EntityFeatures, keys: pa.Array, show: Sequence[str]) -> list[Entity]:
    limits.check_reply_size(len(keys) * features.width(show))
    rows: list[Json] = pa.table(features.values(show, keys)).to_pylist() or [{}] * len(keys)
    return [Entity(key=key, features=row) for key, row in zip(keys.to_pylist(), rows, strict=True)]


def _colours(
    embedding: Embedding, features: EntityFeatures, keys: pa.Array, body: MapRequest
) -> tuple[list[object] | None, MapLegend | None]:
    """Return each key's segment or feature, as the request asks, and the legend for those values."""
    if body.segments is not None:
        version = embedding.require_version()
        found = find_segments(version, features, body.segments)
        numbers = pa.array(found.numbers).take(pc.index_in(keys, version.keys))
        return numbers.to_pylist(), MapLegend(kind="categories", values=[one.number for one in found.segments])
    if body.colour is None:
        return None, None
    values = next(iter(features.values([body.colour], keys).values()))
    columns = features.available() + features.available(events=True)  # A bare name prefers a table of features.
    refs = [ref for ref in columns if body.colour in (ref, ref.partition(":")[2])]
    if not refs:
        raise InputError(f"A map is coloured by one column of single values, and {body.colour!r} is not one.")
    name, _, column = refs[0].partition(":")
    table = open_table(features.store, name)
    legend = features.store.memory_cache.get((legend_of, table.digest, column), partial(legend_of, table, column))
    return plain(values).to_pylist(), MapLegend(kind=legend.kind, values=legend.values)
