"""The routes that give all of an embedding: its keys, or its keys and vectors."""

from fastapi import Response

from embedbank.analysis.embedding import Embedding
from embedbank.embeddings.versions import to_vector_column
from embedbank.serving import limits
from embedbank.serving.bulk_replies import BulkReply, Pieces, arrow_pieces
from embedbank.serving.call import CurrentCall, TeamCall, team_router
from embedbank.serving.replies import example, json_reply
from embedbank.serving.routes.opening import Ref, open_for_team, snapshot_id
from embedbank.serving.schemas.common import EXAMPLE_ID
from embedbank.serving.schemas.export import ExportReply, KeysReply, PageRequest

router = team_router("Embeddings")


_KEYS = EXAMPLE_ID | {"key": "user_id", "count": 500, "keys": [7, 8]}
_EXPORT = _KEYS | {"vectors": [[0.5, -1.25], [0.75, 0.2]]}


@router.post("/v1/embeddings/{ref}/keys", response_model=KeysReply, responses=example(_KEYS, arrow="The column `key`."))
async def keys(call: CurrentCall, ref: Ref, body: PageRequest) -> Response:
    """The keys that have a vector of their own.

    Ask for later pages by the `version` of the first, as in `user@3`, and with its `indexed_at`, if any, as `at`.

    Limits: 10,000 keys in JSON. Arrow gives all in one stream. A team has 2 of these, exports or training sets
    answered at a time, and 16 more may wait.
    """
    return _page(call, await open_for_team(call, ref, body.at), body, with_vectors=False)


@router.post(
    "/v1/embeddings/{ref}/export",
    response_model=ExportReply,
    responses=example(_EXPORT, arrow="The columns `key` and `vector`."),
)
async def export(call: CurrentCall, ref: Ref, body: PageRequest) -> Response:
    """Every key with its vector, from one version. Pages work as for keys.

    Limits: 10,000 keys and 4 million values in JSON. Arrow gives all in one stream. A team has 2 of these, key lists
    or training sets answered at a time, and 16 more may wait.
    """
    return _page(call, await open_for_team(call, ref, body.at), body, with_vectors=True)


def _page(call: TeamCall, embedding: Embedding, body: PageRequest, *, with_vectors: bool) -> Response:
    def answer() -> Response | Pieces:
        version = embedding.require_version()
        width = embedding.dim if with_vectors else 1
        most = version.rows if call.wants_arrow else min(limits.LOOKUP_KEYS, limits.VALUES // width)
        start = min(body.offset, version.rows)
        stop = min(version.rows, start + min(body.limit or most, most))
        call.authorize(call.kind, call.name, stop - start)
        about = snapshot_id(embedding) | {"key": embedding.key, "count": version.rows}
        keys = version.keys[start:stop]
        vectors = version.vectors[start:stop]
        if call.wants_arrow:
            columns = {"key": keys} | ({"vector": to_vector_column(vectors)} if with_vectors else {})
            return arrow_pieces(columns, about)
        return json_reply(about | {"keys": keys.to_pylist()} | ({"vectors": vectors} if with_vectors else {}))

    return BulkReply(call, answer)
