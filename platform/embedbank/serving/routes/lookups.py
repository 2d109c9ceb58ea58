"""The route that looks up vectors."""

from functools import partial

import pyarrow as pa
from fastapi import Response

from embedbank.embeddings.lookup import MISSING
from embedbank.embeddings.versions import to_vector_column
from embedbank.joins.request import status_column
from embedbank.serving import limits
from embedbank.serving.call import CurrentCall, team_router
from embedbank.serving.replies import arrow_reply, example, json_reply
from embedbank.serving.routes.opening import Ref, open_for_team, version_id
from embedbank.serving.schemas.common import EXAMPLE_ID
from embedbank.serving.schemas.lookups import LookupReply, LookupRequest

router = team_router()


@router.post(
    "/v1/embeddings/{ref}/lookup",
    response_model=LookupReply,
    responses=example(
        EXAMPLE_ID | {"vectors": [[0.5, -1.25], [0.1, 0.2]], "status": ["found", "fallback"]},
        arrow="The columns `vector` and `status`.",
    ),
)
async def lookup(call: CurrentCall, ref: Ref, body: LookupRequest) -> Response:
    """The vector of each key, all from one version. An unknown key gets the fallback vector, and a null key null.

    Limits: 10,000 keys, and 4 million values in the reply.
    """
    embedding = await open_for_team(call, ref, body.at, len(body.keys))
    limits.check_reply_size(len(body.keys) * embedding.dim)
    if embedding.is_encoder:
        found = await call.live.run(call.team, partial(embedding.lookup, body.keys))
    else:
        found = embedding.lookup(body.keys)
    if call.wants_arrow:
        columns = [to_vector_column(found.vectors, found.codes == MISSING), status_column(found.codes)]
        return arrow_reply(pa.Table.from_arrays(columns, ["vector", "status"]), version_id(embedding))
    status = found.status.tolist()
    reply = LookupReply(**version_id(embedding), vectors=found.vectors, status=status)
    if "missing" in status:
        reply["vectors"] = [None if state == "missing" else found.vectors[row] for row, state in enumerate(status)]
    return json_reply(reply)
