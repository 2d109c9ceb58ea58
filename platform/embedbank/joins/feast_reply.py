"""Feast's online reply, as columns. The HTTP route writes it as JSON, and the Feast plug-in as protobuf or lists.

A reply is a list of `ViewRows` parts: the request's keys, then the features of each view. The columns of a part share
their statuses and event times.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from embedbank.aliases import Array
from embedbank.errors import check_columns
from embedbank.feast_registry.declared import ViewSelection
from embedbank.joins.views import EmbeddingView, TableView, ViewRows, key_columns, keys_for
from embedbank.tables.keys import cast_keys
from embedbank.tables.times import now

OpenView = TableView | EmbeddingView


def key_part(keys: Mapping[str, pa.Array], types: Mapping[str, pa.DataType]) -> ViewRows:
    """Repeat the request's keys, as Feast does: in the views' `types` if they all fit, always present, at time 0."""
    columns = {}
    for name, given in keys.items():
        typed = cast_keys(given, types.get(name, given.type))
        columns[name] = typed if typed.null_count == given.null_count else given
    count = _count(keys)
    return ViewRows(columns, np.ones(count, bool), lambda: np.zeros(count, np.int64))


def feature_parts(
    views: Iterable[tuple[ViewSelection, OpenView]], keys: Mapping[str, pa.Array], full_names: bool
) -> list[ViewRows]:
    """Read the selected features of each view for the keys, all at one moment, under their names in the reply."""
    time = now()
    parts = []
    for selection, view in views:
        columns = key_columns(view.by if isinstance(view, TableView) else [view.release.key], selection.join_key_map)
        check_columns(columns.values(), keys, "entities")
        part = view.latest(selection.features, keys_for(columns, keys, _count(keys)), time)
        part.features = {selection.reply_name(name, full_names): values for name, values in part.features.items()}
        parts.append(part)
    return parts


def with_nulls(rows: Array | list[list[float]], vectors: pa.Array) -> Array | Sequence[object]:
    """Put None in `rows`, the matrix of a column of `vectors`, wherever the column is null."""
    if not vectors.null_count:
        return rows
    return [row if valid else None for row, valid in zip(rows, vectors.is_valid().to_pylist(), strict=True)]


def _count(keys: Mapping[str, pa.Array]) -> int:
    return len(next(iter(keys.values()), ()))
