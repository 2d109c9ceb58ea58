"""Feast's `/get-online-features`, answered from the tables themselves and without importing Feast."""

import base64
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fastapi import Response

from embedbank.embeddings.releases import open_release
from embedbank.embeddings.versions import to_matrix
from embedbank.errors import InputError, NotFoundError, check_columns
from embedbank.feast_registry import views
from embedbank.feast_registry.declared import ViewSelection, feature_service
from embedbank.joins.feast_reply import OpenView, feature_parts, key_part, with_nulls
from embedbank.joins.views import EmbeddingView, TableView, ViewRows
from embedbank.serving.call import CurrentCall, TeamCall, team_router
from embedbank.serving.limits import check_reply_size
from embedbank.serving.replies import json_reply
from embedbank.serving.schemas import JsonValues, OnlineColumn, OnlineReply, OnlineRequest
from embedbank.storage.repository import Repository
from embedbank.tables.definition import is_vector
from embedbank.tables.keys import as_keys
from embedbank.tables.revisions import open_table
from embedbank.tables.time_units import SECOND

router = team_router()
_STATUSES = np.array(["NOT_FOUND", "PRESENT"], dtype=object)
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


@router.post("/get-online-features", response_model=OnlineReply)
async def online_features(call: CurrentCall, body: OnlineRequest) -> Response:
    """As Feast's feature server. A view is a table (`usage`), an embedding (`user`) or a version (`user__v3`)."""
    selections = await _selections(call, body)
    lengths = {len(keys) for keys in body.entities.values()}
    if len(lengths) != 1:
        raise InputError("entities must map each join key to a list of keys, all of one length.")
    count = lengths.pop()
    opened = []
    key_types: dict[str, pa.DataType] = {}
    width = 0
    for selection in selections:
        if (subject := _readable_subject(call, selection.view)) is None:
            detail = f"There is no view {selection.view!r} that this team may read. Ask its owner for a grant."
            raise NotFoundError(detail)
        call.authorize(*subject, count)
        make = partial(_open, call.live.store, *subject, selection.view)
        layout, view = await call.open(selection.view, make, variant=subject, brief=call.kind == "table")
        types = {feature.name: feature.type for feature in layout.features}
        check_columns(selection.features, types, f"the view {selection.view!r}")
        width += sum(getattr(types[name], "list_size", 1) + 2 for name in selection.features)  # With status and time.
        key_types |= {selection.join_key_map.get(key.name, key.name): key.type for key in layout.keys}
        opened.append((selection, view))
    check_reply_size(count * width)

    def answer() -> Response:
        keys = {name: as_keys(values, name) for name, values in body.entities.items()}
        parts = feature_parts(opened, keys, body.full_feature_names)
        names = [name for part in parts for name in part.features]
        if len(set(names)) < len(names):
            raise InputError(f"Two features would be named {max(names, key=names.count)!r}. Set full_feature_names.")
        results = [column for part in (key_part(keys, key_types), *parts) for column in _json_columns(part)]
        return json_reply(OnlineReply(results=results, metadata={"feature_names": [*keys, *names]}))

    return await call.live.run(call.team, answer)


async def _selections(call: TeamCall, body: OnlineRequest) -> list[ViewSelection]:
    """What the request takes from each view, from its feature service or its list of features."""
    if name := body.feature_service:
        service = await call.live.open(("service", name), lambda: feature_service(call.live.store, name), brief=True)
        if service is None or not all(_readable_subject(call, selection.view) for selection in service):
            raise NotFoundError(f"There is no feature service {name!r} whose views this team may all read.")
        return service
    by_view: dict[str, list[str]] = {}
    for ref in body.features:
        view, colon, feature = ref.partition(":")
        if not colon:
            raise InputError(f"A feature is written 'view:feature', such as 'usage:minutes'; got {ref!r}.")
        by_view.setdefault(view, []).append(feature)
    if not by_view:
        raise InputError("Give features, or a feature_service.")
    return [ViewSelection(view, "", features, {}) for view, features in by_view.items()]


def _readable_subject(call: TeamCall, view: str) -> tuple[str, str] | None:
    """The kind and name of the table or embedding that a view shows, if the team may read it."""
    choices = (("table", view), ("embedding", views.subject(view)), ("table", views.subject(view)))
    return next((choice for choice in choices if call.team.may_read(*choice)), None)


def _open(store: Repository, kind: str, name: str, view: str) -> tuple[views.ViewLayout, OpenView]:
    if kind == "table":
        table = open_table(store, name)
        for layout in views.table_views(table):
            if layout.name == view:
                return layout, TableView(table, tuple(key.name for key in layout.keys))
    elif entry := views.entries(store, name).get(view):
        layout = views.embedding_view(entry)
        return layout, EmbeddingView(open_release(store, layout.ref))
    raise NotFoundError(f"There is no view {view!r}.")


def _json_columns(part: ViewRows) -> Iterator[OnlineColumn]:
    statuses = _STATUSES.take(part.found.view(np.uint8)).tolist()
    seconds = (part.times() // SECOND).tolist()
    texts = {second: f"{np.datetime64(second, 's')}Z" for second in set(seconds)}
    times = [texts[second] for second in seconds]
    for column in part.features.values():
        yield OnlineColumn(values=_json_values(column), statuses=statuses, event_timestamps=times)


def _json_values(column: pa.Array) -> JsonValues:
    """As Feast writes them: float32 with the digits of a double, times as seconds, bytes in Base64, NaN as text."""
    kind = column.type
    if is_vector(kind):
        return with_nulls(to_matrix(column).astype(np.float64), column)
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        nanoseconds = column.cast(pa.timestamp("ns")).cast(pa.int64()).to_pylist()
        return [time if time is None else time // SECOND for time in nanoseconds]
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        return [value if value is None else base64.b64encode(value).decode() for value in column.to_pylist()]
    if pa.types.is_floating(kind) and pc.all(pc.is_finite(column)).as_py() is False:
        return [_NOT_FINITE.get(str(value), value) for value in column.to_pylist()]
    return column.to_pylist()
