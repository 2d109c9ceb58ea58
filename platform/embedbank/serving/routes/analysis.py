"""The analyst's routes: look-alikes, segments and why. They read only the tables that the team may read."""

from typing import cast

import numpy as np
from fastapi import Response

from embedbank.analysis.analyst import lookalike_rows, why_rows
from embedbank.analysis.clustering import sample_rows
from embedbank.analysis.describing.segments import Segments, find_segments
from embedbank.serving import limits
from embedbank.serving.bulk_replies import BulkReply, Pieces, arrow_pieces
from embedbank.serving.call import CurrentCall, team_router
from embedbank.serving.replies import arrow_reply, example, json_reply
from embedbank.serving.routes.opening import Ref, features_of, open_for_team, version_id
from embedbank.serving.schemas.analysis import (
    Lookalike,
    LookalikesReply,
    LookalikesRequest,
    Members,
    Segment,
    SegmentsReply,
    SegmentsRequest,
    WhyReply,
    WhyRequest,
)
from embedbank.serving.schemas.common import EXAMPLE_ID
from embedbank.tables.buffers import nullable

router = team_router("Analysis")
_SAMPLE_KEYS = 10
_LOOKALIKES_EXAMPLE = {
    "lookalikes": [{"key": 31, "score": 0.94, "features": {}}, {"key": 12, "score": 0.91, "features": {}}],
    "unknown_seeds": 0,
}
_PRO = {"feature": "plans:plan", "value": "pro", "inside": 0.9, "outside": 0.2, "strength": 0.7}
_SEGMENTS_EXAMPLE = {
    "segments": [
        {"segment": 0, "size": 3, "name": "plans:plan = pro", "sample": [7, 12, 31]}
        | {"differences": [_PRO | {"text": "plans:plan = pro"}]},
        {"segment": 1, "size": 1, "name": "nothing in the tables sets it apart", "sample": [8], "differences": []},
    ]
}
_WHY_EXAMPLE = {"shared": [{"feature": "orders:product", "in_common": "teapot", "share": 0.02}]}


@router.post(
    "/v1/embeddings/{ref}/lookalikes",
    response_model=LookalikesReply,
    responses=example(
        EXAMPLE_ID | _LOOKALIKES_EXAMPLE, arrow="The columns `rank`, `key`, `score` and the shown features."
    ),
)
async def lookalikes(call: CurrentCall, ref: Ref, body: LookalikesRequest) -> Response:
    """The entities that are most like a set of seeds. Each group among the seeds gets its share of the result.

    Limits: 10,000 seeds, `k` of 10,000, and 4 million values in the reply.
    """
    embedding = await open_for_team(call, ref, body.at, len(body.seeds))

    def search() -> Response:
        features = features_of(call, embedding, body.at)
        limits.check_reply_size(body.k * features.width(body.show))
        rows, unknown = lookalike_rows(embedding, features, body.seeds, body.k, body.where, body.show)
        if call.wants_arrow:
            return arrow_reply(rows, {**version_id(embedding), "unknown_seeds": unknown})
        scored = zip(rows["score"].to_numpy(), rows.drop_columns(["rank", "score"]).to_pylist(), strict=True)
        found = [Lookalike(key=row.pop("key"), score=score, features=row) for score, row in scored]
        return json_reply(LookalikesReply(**version_id(embedding), lookalikes=found, unknown_seeds=unknown))

    return await call.live.run_checking_grants(call.team, search)


@router.post(
    "/v1/embeddings/{ref}/segments",
    response_model=SegmentsReply,
    responses=example(EXAMPLE_ID | _SEGMENTS_EXAMPLE, arrow="The columns `key` and `segment`, for every entity."),
)
async def segments(call: CurrentCall, ref: Ref, body: SegmentsRequest) -> Response:
    """Clusters of the entities, and what sets each apart in the tables that this team may read.

    The clusters come from the vectors alone, so every team gets the same ones.

    Limits: 100 segments, and in JSON, `members` for up to 2 million entities. A team has 2 of these, exports or
    training sets answered at a time, and 16 more may wait.
    """
    embedding = await open_for_team(call, ref, body.at)

    def cluster() -> Response | Pieces:
        version = embedding.require_version()
        if body.members and not call.wants_arrow:
            limits.check_reply_size(2 * version.rows)
        found = find_segments(version, features_of(call, embedding, body.at), body.count)
        described = [one.to_json() | {"sample": _sample(found, one.number)} for one in found.segments]
        reply = SegmentsReply(**version_id(embedding), segments=cast(list[Segment], described))
        if call.wants_arrow:
            return arrow_pieces({"key": found.keys, "segment": nullable(found.numbers)}, reply)
        if body.members:
            reply["members"] = Members(keys=found.keys.to_pylist(), segments=found.numbers)
        return json_reply(reply)

    return BulkReply(call, cluster)


@router.post("/v1/embeddings/{ref}/why", response_model=WhyReply, responses=example(EXAMPLE_ID | _WHY_EXAMPLE))
async def why(call: CurrentCall, ref: Ref, body: WhyRequest) -> Response:
    """What two entities have in common, in the features and events that this team may read.

    Limits: `k` of 100.
    """
    embedding = await open_for_team(call, ref, body.at, 2)

    def compare() -> WhyReply:
        shared = why_rows(embedding, features_of(call, embedding, body.at), [body.first], [body.second], body.k)
        return WhyReply(**version_id(embedding), shared=list(shared))

    return json_reply(await call.live.run_checking_grants(call.team, compare))


def _sample(found: Segments, number: int) -> list[int | str]:
    members = np.flatnonzero(found.numbers == number)
    return found.keys.take(members[sample_rows(len(members), _SAMPLE_KEYS)]).to_pylist()
