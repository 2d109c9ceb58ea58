"""An online reply in Feast's forms: a protobuf message, or lists that are made without building the message."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from feast.protos.feast.serving.ServingService_pb2 import FieldStatus, GetOnlineFeaturesResponse
from feast.type_map import python_values_to_proto_values
from feast.value_type import ValueType

from embedbank.embeddings.versions import to_matrix
from embedbank.feast_plugin.private_api import FeaturesByView, LazyResponse
from embedbank.feast_registry import wire_format
from embedbank.joins.feast_reply import with_nulls
from embedbank.joins.views import ViewRows
from embedbank.tables.definition import is_vector

_SAME_IN_FEAST = {
    kind.id for kind in (pa.int64(), pa.int32(), pa.float64(), pa.float32(), pa.bool_(), pa.large_string())
}
"""The Arrow types for which Feast's `to_dict` gives the same Python values as Arrow does."""
_STATUSES = np.array([FieldStatus.NOT_FOUND, FieldStatus.PRESENT], np.uint8)


class ReplyPart(NamedTuple):
    """A part of the reply. `conversions` has the columns that a user's view declares in another type than they have."""

    rows: ViewRows
    conversions: Mapping[str, ValueType] = {}

    def encoded(self, name: str) -> pa.Array:
        """A column as serialised `Value` messages."""
        values = self.rows.features[name]
        if name not in self.conversions:
            return wire_format.encode(values)
        converted = python_values_to_proto_values(values.to_pylist(maps_as_pydicts="lossy"), self.conversions[name])
        return pa.array([value.SerializeToString() for value in converted], pa.large_binary())


def to_message(parts: Iterable[ReplyPart]) -> GetOnlineFeaturesResponse:
    """Each column becomes a `FeatureVector`, whose fields are 1: values, 2: statuses and 3: event times."""
    response = GetOnlineFeaturesResponse()
    for part in parts:
        statuses = pa.array([_STATUSES.take(part.rows.found).tobytes()], pa.large_binary())
        shared = _field(2, statuses) + _field(3, wire_format.timestamps(part.rows.times()))
        for name in part.rows.features:
            response.metadata.feature_names.val.append(name)
            response.results.add().ParseFromString(_field(1, part.encoded(name)) + shared)
    return response


class ColumnarResponse(LazyResponse):
    """A response that stays in Arrow columns until somebody asks for its protobuf message."""

    def __init__(self, parts: list[ReplyPart], views: FeaturesByView) -> None:
        super().__init__(views)
        self._parts = parts

    @cached_property
    def proto(self) -> GetOnlineFeaturesResponse:
        return to_message(self._parts)

    def to_dict(self, include_event_timestamps: bool = False) -> Mapping[str, object]:
        # A caller who has taken the message may have changed it.
        if not (include_event_timestamps or "proto" in vars(self) or any(part.conversions for part in self._parts)):
            lists = {name: _to_list(values) for part in self._parts for name, values in part.rows.features.items()}
            if None not in lists.values():
                return lists
        return super().to_dict(include_event_timestamps)


def _field(number: int, bodies: pa.Array) -> bytes:
    return wire_format.contents(wire_format.delimited(number, bodies))


def _to_list(values: pa.Array) -> object | None:
    """The values as Feast would give them, or None if Feast must convert values of this type."""
    if values.type.id in _SAME_IN_FEAST:
        return values.to_pylist()
    return with_nulls(to_matrix(values).tolist(), values) if is_vector(values.type) else None
