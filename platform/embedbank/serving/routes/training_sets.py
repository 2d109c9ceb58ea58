"""The routes of point-in-time training sets. A large one is a plan, and then a request for each piece of its labels."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import pyarrow as pa
from fastapi import Response

from embedbank.arguments import as_tuple
from embedbank.embeddings.releases import Release
from embedbank.embeddings.versions import to_matrix
from embedbank.errors import InputError, check_columns
from embedbank.joins.feast_reply import with_nulls
from embedbank.joins.plan import Plan, check_label_columns
from embedbank.joins.request import Coverage
from embedbank.joins.resolved import ColumnsJoin, EmbeddingJoin, Join, WindowJoin
from embedbank.joins.training_sets.building import check_one_time
from embedbank.joins.training_sets.result import TrainingSet
from embedbank.joins.untimed import date_columns
from embedbank.joins.vectors import check_leakage
from embedbank.learning.leakage.targets import check_targets, learned_labels
from embedbank.serving import limits
from embedbank.serving.arrow_bodies import documented_body
from embedbank.serving.bulk_replies import BulkReply, Pieces, arrow_pieces
from embedbank.serving.call import CurrentCall, TeamCall, team_router
from embedbank.serving.error_replies import hiding_names
from embedbank.serving.replies import example, json_reply
from embedbank.serving.schemas.common import JsonValues
from embedbank.serving.schemas.training_sets import (
    PlanReply,
    PlanRequest,
    ReleaseRead,
    Sources,
    TableRead,
    TrainingSetReply,
    TrainingSetRequest,
)
from embedbank.serving.team_plans import TeamResolver, at_revisions, check_untimed_for_team
from embedbank.tables.definition import is_vector
from embedbank.tables.keys import as_keys
from embedbank.tables.reading import read
from embedbank.tables.times import instant_or_now, nanoseconds

router = team_router("Training sets")


_SOURCES = {
    "embeddings": [{"name": "user", "space": 1, "release": 12, "versions": [1, 2, 3]}],
    "tables": [{"name": "usage", "revision": 5}],
}
_PLAN = _SOURCES | {
    "inputs": ["user_id"],
    "keys": ["user_id"],
    "outputs": ["user", "user_status", "minutes"],
    "releases": {"user": 12},
    "revisions": [5],
    "timed": True,
    "learned_labels": False,
    "max_rows": limits.TRAINING_ROWS,
    "max_bytes": limits.BODY_BYTES,
}
_JOINED = _SOURCES | {
    "features": {"user": [[0.5, -1.25], [0.1, 0.2]], "user_status": ["found", "fallback"], "minutes": [31.5, 4.0]},
    "coverage": {
        "user": {"found": 1, "fallback": 1, "expired": 0, "missing": 0},
        "minutes": {"found": 2, "fallback": 0, "expired": 0, "missing": 0},
    },
}


@router.post(
    "/v1/training-set",
    response_model=TrainingSetReply,
    responses=example(_JOINED, arrow="A column for each output. A vector is a fixed-size list of float32."),
    openapi_extra=documented_body("The labels"),
)
async def training_set(call: CurrentCall, body: TrainingSetRequest) -> Response:
    """Join features to labels, giving each row only what was known at its own time.

    Every table and embedding that the features name needs a grant. A row that could see its future is a
    `LeakageError`. The reply has the features alone, with one row for each label.

    For more than a few rows, send an uncompressed Arrow stream of the labels, with that `Content-Type`, and the other
    fields as JSON in its schema's metadata, under `embedbank`. For more than one request holds, first get a plan.

    Limits: 500 features. In JSON, 10,000 rows and 4 million values. In Arrow, 1,000,000 rows and 32 million values,
    where a text or list counts as 64. A team has 2 of these or exports answered at a time, and 16 more may wait.
    """
    check_one_time(body.time, body.at)

    def answer() -> Response | Pieces:
        resolver, plan = _resolve(call, body)
        if body.revisions is not None:
            with _hiding_tables(call, plan):
                plan = at_revisions(call.live.store, plan, body.revisions)
        rows = _labels(call, body, plan)
        for kind, name in resolver.named:
            call.authorize(kind, name, len(rows))
        joined = _join(call, body, plan, rows)
        return _reply(call, plan, joined.features, joined.coverage)

    return BulkReply(call, answer)


@router.post("/v1/training-set/plan", response_model=PlanReply, responses=example(_PLAN), name="training_set_plan")
async def plan_(call: CurrentCall, body: PlanRequest) -> Response:
    """Check some features, and say what they need, what they give, and how large a piece of the labels may be.

    Send the reply's `releases` and `revisions` with each piece. The pieces then make one training set, whatever is
    written meanwhile. Nothing is stored.

    Limits: 500 features.
    """

    def describe() -> PlanReply:
        resolver, plan = _resolve(call, body)
        return PlanReply(
            **_sources(call, plan),
            inputs=plan.inputs,
            keys=plan.keys,
            outputs=plan.outputs,
            releases=resolver.releases,
            revisions=[table.revision for table in plan.tables],
            timed=plan.timed,
            learned_labels=learned_labels(plan),
            max_rows=_max_rows(plan),
            max_bytes=call.limits.body_bytes,
        )

    return json_reply(await call.live.run_checking_grants(call.team, describe))


def _resolve(call: TeamCall, body: PlanRequest) -> tuple[TeamResolver, Plan]:
    resolver = TeamResolver(call.live.store, call.team, body.releases, body.keys, body.full_names)
    plan = Plan.of(resolver, body.features)
    return resolver, plan.allowing_leakage() if body.allow_leakage else plan


def _labels(call: TeamCall, body: TrainingSetRequest, plan: Plan) -> pa.Table:
    """Read the request's rows, after checking their number."""
    sent = body.arrow_rows()
    if sent is not None and body.labels:
        raise InputError("An Arrow body holds the labels as its rows. Leave labels out of its metadata.")
    count = max(map(len, body.labels.values()), default=0) if sent is None else len(sent)
    most = _max_rows(plan) if call.wants_arrow else min(limits.ROWS, _max_rows(plan, limits.VALUES))
    limits.check_rows(count, most, in_arrow=call.wants_arrow)
    rows = read(body.labels if sent is None else sent, ids=plan.keys, times=as_tuple(body.time))
    check_label_columns(rows.column_names, plan.inputs, plan.outputs)
    check_columns(body.targets, rows.column_names, "the labels")
    return rows


def _join(call: TeamCall, body: TrainingSetRequest, plan: Plan, rows: pa.Table) -> TrainingSet:
    """The caller's own input is checked first, so that those errors keep their words."""
    if body.time is None and body.at is None and plan.timed:
        dates = [*body.date_columns, *date_columns(rows, skip=[*plan.keys, *body.targets])]
        check_untimed_for_team(call.live.store, plan, dates)
    if body.time is None:
        times = np.full(len(rows), instant_or_now(body.at))
    else:
        times = nanoseconds(rows[body.time], column=body.time)
    for key in plan.keys:
        rows = rows.set_column(rows.column_names.index(key), key, as_keys(rows[key], key))
    for release in plan.guarded_releases:
        check_leakage(release, times)
    if learned_labels(plan):
        check_targets(plan, rows, body.targets, time=body.time, at=body.at)
    with _hiding_tables(call, plan):
        return plan.run(rows, times)


@contextmanager
def _hiding_tables(call: TeamCall, plan: Plan) -> Iterator[None]:
    """An encoder may read tables that the team was not granted, and an error must not name those."""
    hidden = (one for one in plan.releases for table, _ in one.reads if not call.team.may_read("table", table.name))
    encoder = next(hidden, None)
    with nullcontext() if encoder is None else hiding_names(encoder.name):
        yield


def _reply(call: TeamCall, plan: Plan, features: dict[str, pa.Array], coverage: Coverage) -> Response | Pieces:
    about = {**_sources(call, plan), "coverage": coverage}
    if call.wants_arrow:
        return arrow_pieces(features, about)
    return json_reply(about | {"features": {name: _json_values(column) for name, column in features.items()}})


def _json_values(column: pa.Array) -> JsonValues:
    if is_vector(column.type):
        return with_nulls(np.ascontiguousarray(to_matrix(column)), column)
    return column.to_pylist()


def _sources(call: TeamCall, plan: Plan) -> Sources:
    tables = {(table.name, table.revision): None for table in plan.tables if call.team.may_read("table", table.name)}
    return Sources(
        embeddings=[
            ReleaseRead(name=one.name, space=one.space, release=one.id, versions=list(one.numbers))
            for one in plan.releases
        ],
        tables=[TableRead(name=name, revision=revision) for name, revision in tables],
    )


def _max_rows(plan: Plan, values: int = limits.TRAINING_VALUES) -> int:
    width = sum(map(_width, plan.features))
    return min(limits.TRAINING_ROWS, max(1, values // max(1, width)))


def _width(join: Join) -> int:
    """Count the values that a join adds to each row."""
    match join:
        case EmbeddingJoin(embedding=Release() as release):
            return release.dim + 1
        case EmbeddingJoin(embedding=ColumnsJoin() as column):
            return _width(column) + 1
        case ColumnsJoin():
            return sum(_values_in(join.table.schema.field(name).type) for name in join.columns)
        case WindowJoin(agg="last", column=str(name)):
            return _values_in(join.table.schema.field(name).type)
        case WindowJoin(agg="recent"):
            return limits.TEXT_VALUES
    return len(join.outputs)


def _values_in(kind: pa.DataType) -> int:
    if is_vector(kind):
        return kind.list_size
    return 1 if pa.types.is_primitive(kind) else limits.TEXT_VALUES
