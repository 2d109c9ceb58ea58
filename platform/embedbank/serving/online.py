"""Feast's `/get-online-features`, answered from the tables themselves and without Feast."""

import base64
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fastapi import Response

from embedbank.embeddings.releases import open_release
from embedbank.embeddings.versions import to_matrix
from embedbank.errors import InputError, NotFoundError, check_columns
from embedbank.feast_registry import views
from embedbank.feast_registry.declared import Projection, feature_service
from embedbank.joins.views import EmbeddingView, Found, TableView, key_columns, keys_for
from embedbank.serving.embeddings import check_reply_size
from embedbank.serving.guard import Call
from embedbank.serving.replies import json_reply
from embedbank.serving.routing import Caller, closed_router
from embedbank.serving.schemas import OnlineRequest
from embedbank.storage.repository import Repository
from embedbank.tables.definition import is_vector
from embedbank.tables.keys import as_keys, conform
from embedbank.tables.revisions import open_table
from embedbank.tables.times import SECOND, now

router = closed_router()
_NO_TIME = "1970-01-01T00:00:00Z"
_STATUSES = np.array(["NOT_FOUND", "PRESENT"], dtype=object)
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


@dataclass(frozen=True)
class _Opened:
    layout: views.View
    source: TableView | EmbeddingView


@router.post("/get-online-features")
async def online_features(call: Caller, body: OnlineRequest) -> Response:
    """As Feast's feature server. A view is a table (`usage`), an embedding (`user`) or a version (`user__v3`)."""
    live, asked = call.live, await _asked(call, body)
    if len(sizes := {len(keys) for keys in body.entities.values()}) != 1:
        raise InputError("entities must map each join key to a list of keys, all of one length.")
    count, opened = sizes.pop(), []
    for one in asked:
        if (holder := _holder(call, one.view)) is None:
            raise NotFoundError(f"There is no view {one.view!r} that this team may read. Ask its owner for a grant.")
        call.read(*holder, count)
        make = partial(_open, live.store, *holder, one.view)
        opened.append(await call.open(one.view, make, variant=holder, brief=call.kind == "table"))

    def answer() -> Response:
        keys = {name: as_keys(values, name) for name, values in body.entities.items()}
        time, width, results = now(), 0, {}
        for one, view in zip(asked, opened, strict=True):
            types = {feature.name: feature.type for feature in view.layout.features}
            check_columns(one.features, types, f"the view {one.view!r}")
            width += sum(getattr(types[name], "list_size", 1) + 2 for name in one.features)
            check_reply_size(count * width)
            found = view.source.latest(one.features, _typed_keys(one, view.layout, keys, count), time)
            for name, result in _results(found).items():
                if (output := f"{one.alias or one.view}__{name}" if body.full_feature_names else name) in results:
                    raise InputError(f"Two features would be named {output!r}. Set full_feature_names.")
                results[output] = result
        echoed = [_result(column.to_pylist(), ["PRESENT"] * count, [_NO_TIME] * count) for column in keys.values()]
        return json_reply({"results": [*echoed, *results.values()], "metadata": {"feature_names": [*keys, *results]}})

    return await live.work(call.team, answer)


async def _asked(call: Call, body: OnlineRequest) -> list[Projection]:
    if name := body.feature_service:
        service = await call.live.open(("service", name), lambda: feature_service(call.live.store, name), brief=True)
        if service is None or not all(_holder(call, one.view) for one in service):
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
    return [Projection(view, "", features, {}) for view, features in by_view.items()]


def _holder(call: Call, view: str) -> tuple[str, str] | None:
    """The kind and name of what a view shows, if the team may read that."""
    choices = (("table", view), ("embedding", views.subject(view)), ("table", views.subject(view)))
    return next((choice for choice in choices if call.team.may_read(*choice)), None)


def _open(store: Repository, kind: str, name: str, view: str) -> _Opened:
    if kind == "embedding" and (entry := views.entries(store, name).get(view)):
        layout = views.embedding_view(entry)
        return _Opened(layout, EmbeddingView(open_release(store, layout.ref)))
    if kind == "table":
        table = open_table(store, name)
        for layout in views.table_views(table):
            if layout.name == view:
                return _Opened(layout, TableView(table, tuple(key.name for key in layout.keys)))
    raise NotFoundError(f"There is no view {view!r}.")


def _typed_keys(asked: Projection, layout: views.View, keys: dict[str, pa.Array], count: int) -> dict[str, pa.Array]:
    """The request's keys under the view's names. As Feast does, the reply repeats them in the view's types."""
    columns = key_columns((key.name for key in layout.keys), asked.join_key_map)
    check_columns(columns.values(), keys, "entities")
    own = keys_for(columns, keys, count)
    for key in layout.keys if columns else ():
        own[key.name] = conform(own[key.name], key.type)
        if own[key.name].null_count == keys[columns[key.name]].null_count:
            keys[columns[key.name]] = own[key.name]
    return own


def _results(found: Found) -> dict[str, dict[str, Any]]:
    statuses = _STATUSES.take(found.found.view(np.uint8)).tolist()
    seconds = (found.times() // SECOND).astype("datetime64[s]")
    distinct, positions = np.unique(seconds, return_inverse=True)
    times = np.datetime_as_string(distinct, timezone="UTC").astype(object).take(positions).tolist()
    return {name: _result(_values(column), statuses, times) for name, column in found.features.items()}


def _result(values: Any, statuses: list[str], times: list[str]) -> dict[str, Any]:
    return {"values": values, "statuses": statuses, "event_timestamps": times}


def _values(column: pa.Array) -> Any:
    """As Feast writes them: float32 with the digits of a double, times as seconds, bytes in Base64, NaN as text."""
    kind = column.type
    if is_vector(kind):
        matrix = to_matrix(column).astype(np.float64)
        valid = column.is_valid().to_pylist() if column.null_count else None
        return matrix if valid is None else [row if ok else None for row, ok in zip(matrix, valid, strict=True)]
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        nanoseconds = column.cast(pa.timestamp("ns")).cast(pa.int64()).to_pylist()
        return [time if time is None else time // SECOND for time in nanoseconds]
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        return [value if value is None else base64.b64encode(value).decode() for value in column.to_pylist()]
    if pa.types.is_floating(kind) and pc.all(pc.is_finite(column)).as_py() is False:
        return [_NOT_FINITE.get(str(value), value) for value in column.to_pylist()]
    return column.to_pylist()
