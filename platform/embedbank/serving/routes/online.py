"""Feast's `/get-online-features`, answered from the tables themselves and without importing Feast."""

import base64
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fastapi import Response

from embedbank.embeddings.pins import open_release_by_number
from embedbank.embeddings.releases import open_release
from embedbank.embeddings.versions import to_matrix
from embedbank.errors import InputError, NotFoundError, check_columns
from embedbank.feast_registry import views, wire_format
from embedbank.feast_registry.declared import ViewSelection, feature_service
from embedbank.joins.feast_reply import OpenView, feature_parts, key_part, with_nulls
from embedbank.joins.views import EmbeddingView, TableView, ViewRows
from embedbank.serving.call import CurrentCall, TeamCall, team_router
from embedbank.serving.limits import check_reply_size
from embedbank.serving.replies import example, json_reply
from embedbank.serving.schemas.common import JsonValues
from embedbank.serving.schemas.online import OnlineColumn, OnlineReply, OnlineRequest
from embedbank.storage.repository import Repository
from embedbank.tables.arrays import is_list, is_text
from embedbank.tables.definition import is_vector
from embedbank.tables.keys import as_keys
from embedbank.tables.revisions import open_table
from embedbank.tables.time_units import SECOND

router = team_router("Feast")
_STATUSES = np.array(["NOT_FOUND", "PRESENT"], dtype=object)
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
_SPACES = "Embedbank-Spaces"
_PRESENT = {"statuses": ["PRESENT"], "event_timestamps": ["1970-01-01T00:00:00Z"]}
_EXAMPLE = {
    "results": [
        _PRESENT | {"values": [7]},
        _PRESENT | {"values": [31.5], "event_timestamps": ["2025-04-01T00:00:00Z"]},
    ],
    "metadata": {"feature_names": ["user_id", "minutes"]},
}


@router.post("/get-online-features", response_model=OnlineReply, responses=example(_EXAMPLE))
async def online_features(call: CurrentCall, body: OnlineRequest) -> Response:
    """As Feast's feature server. A view is a table (`usage`), an embedding (`user`) or a version (`user__v3`).

    An embedding's feature has its own name, as in `user:user`. The body is Feast's, so the header `Embedbank-Spaces`
    names the space of each embedding that was read, as in `user=1`.

    Limits: 10,000 entities, 500 features, and 4 million values in the reply.
    """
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
        pinned = call.team.pins.get(selection.view)
        make = partial(_open, call.live.store, *subject, selection.view, pinned)
        layout, view = await call.open(selection.view, make, variant=(subject, pinned), brief=call.kind == "table")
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
        reply = OnlineReply(results=results, metadata={"feature_names": [*keys, *names]})
        spaces = [f"{quote(one.view)}={view.release.space}" for one, view in opened if isinstance(view, EmbeddingView)]
        return json_reply(reply, headers={_SPACES: ", ".join(spaces)} if spaces else None)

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
        view = re.sub("@(latest)?$", "", view, flags=re.IGNORECASE)  # Feast's way to ask for the current view.
        by_view.setdefault(view, []).append(feature)
    if not by_view:
        raise InputError("Give features, or a feature_service.")
    return [ViewSelection(view, "", features, {}) for view, features in by_view.items()]


def _readable_subject(call: TeamCall, view: str) -> tuple[str, str] | None:
    """The kind and name of the table or embedding that a view shows, if the team may read it."""
    choices = (("table", view), ("embedding", views.subject(view)), ("table", views.subject(view)))
    return next((choice for choice in choices if call.team.may_read(*choice)), None)


def _open(store: Repository, kind: str, name: str, view: str, pinned: int | None) -> tuple[views.ViewLayout, OpenView]:
    if kind == "table":
        table = open_table(store, name)
        for layout in views.table_views(table):
            if layout.name == view:
                return layout, TableView(table, tuple(key.name for key in layout.keys))
    elif entry := views.entries(store, name).get(view):
        ref = views.embedding_view(entry).ref
        release = open_release(store, ref) if pinned is None else open_release_by_number(store, name, pinned)
        if pinned is not None:  # The current release may be of another space.
            newest = release.newest
            entry = replace(entry, dim=release.dim, versions=((newest.file or "", str(newest.keys.type)),))
        return views.embedding_view(entry), EmbeddingView(release)
    raise NotFoundError(f"There is no view {view!r}.")


def _json_columns(part: ViewRows) -> Iterator[OnlineColumn]:
    statuses = _STATUSES.take(part.found.view(np.uint8)).tolist()
    seconds = (part.times() // SECOND).tolist()
    texts = {second: f"{np.datetime64(second, 's')}Z" for second in set(seconds)}
    times = [texts[second] for second in seconds]
    for column in part.features.values():
        yield OnlineColumn(values=_json_values(column), statuses=statuses, event_timestamps=times)


def _json_values(column: pa.Array) -> JsonValues:
    """As Feast writes them: float32 with the digits of a double, and what it has no type for as JSON text."""
    if is_vector(column.type) and _is_finite(column.flatten()):
        return with_nulls(to_matrix(column).astype(np.float64), column)
    column = wire_format.as_native(column)
    if not is_list(column.type):
        return with_nulls(_scalars(column), column)
    items = iter(_scalars(column.flatten()))
    lengths = pc.list_value_length(column).fill_null(0).to_pylist()
    return with_nulls([list(islice(items, length)) for length in lengths], column)


def _scalars(values: pa.Array) -> list[Any]:
    """Times become seconds, bytes Base64, and NaN text. Feast's lists have no nulls: those become NaN, 0 or empty."""
    match wire_format.feast_type(values.type):
        case wire_format.TIME:
            return wire_format.whole_seconds(values).tolist()
        case wire_format.BYTES:
            return [base64.b64encode(value or b"").decode() for value in values.to_pylist()]
        case wire_format.DOUBLE | wire_format.FLOAT:
            numbers = values.to_numpy(zero_copy_only=False).tolist()
            return numbers if _is_finite(values) else [_NOT_FINITE.get(str(number), number) for number in numbers]
    return values.fill_null(pa.scalar("" if is_text(values.type) else 0).cast(values.type)).to_pylist()


def _is_finite(numbers: pa.Array) -> bool:
    return bool(np.isfinite(numbers.to_numpy(zero_copy_only=False)).all())
