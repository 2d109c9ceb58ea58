"""An online reply that stays in columns until somebody asks for its protobuf message."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from feast.online_response import OnlineResponse
from feast.protos.feast.serving.ServingService_pb2 import FieldStatus, GetOnlineFeaturesResponse
from feast.type_map import python_values_to_proto_values
from feast.value_type import ValueType

from embedbank.embeddings.versions import to_matrix
from embedbank.feast_registry import values
from embedbank.joins.views import Found
from embedbank.tables.definition import is_vector

_AS_IN_PYTHON = {
    kind.id for kind in (pa.int64(), pa.int32(), pa.float64(), pa.float32(), pa.bool_(), pa.large_string())
}
_STATUSES = np.array([FieldStatus.NOT_FOUND, FieldStatus.PRESENT], np.uint8)


@dataclass(slots=True)
class Column:
    """A column of the reply. A key column, which repeats the request, has no `origin`.

    A user's view may declare another type than its source has. Feast then converts the values `to` that type.
    """

    name: str
    data: pa.Array
    origin: Found | None = None
    to: ValueType | None = None

    def encoded(self) -> pa.Array:
        if self.to is None:
            return values.encode(self.data)
        converted = python_values_to_proto_values(self.data.to_pylist(maps_as_pydicts="lossy"), self.to)
        return pa.array([value.SerializeToString() for value in converted], pa.large_binary())

    def add_to(self, response: GetOnlineFeaturesResponse) -> None:
        count = len(self.data)
        found = self.origin.found if self.origin else np.ones(count, bool)
        times = self.origin.times() if self.origin else np.zeros(count, np.int64)
        statuses = pa.array([_STATUSES.take(found).tobytes()], pa.large_binary())
        fields = enumerate([self.encoded(), statuses, values.timestamps(times)], start=1)
        serialised = b"".join(values.contents(values.delimited(number, bodies)) for number, bodies in fields)
        response.metadata.feature_names.val.append(self.name)
        response.results.add().ParseFromString(serialised)

    def to_list(self) -> list[Any] | None:
        """The values as Feast would give them, unless Feast converts values of this type."""
        data = self.data
        if self.to is not None:
            return None
        if data.type.id in _AS_IN_PYTHON:
            return data.to_pylist()
        if not is_vector(data.type):
            return None
        vectors = to_matrix(data).tolist()
        for row in pc.indices_nonzero(data.is_null()).to_pylist() if data.null_count else ():
            vectors[row] = None
        return vectors


class ColumnarResponse(OnlineResponse):
    def __init__(self, columns: list[Column], feature_types: dict[str, ValueType]) -> None:
        self._columns, self._feature_types = columns, feature_types

    @cached_property
    def proto(self) -> GetOnlineFeaturesResponse:
        response = GetOnlineFeaturesResponse()
        for column in self._columns:
            column.add_to(response)
        return response

    def to_dict(self, include_event_timestamps: bool = False) -> dict[str, Any]:
        if not include_event_timestamps and "proto" not in vars(self):
            lists = {column.name: column.to_list() for column in self._columns}
            if all(items is not None for items in lists.values()):
                return lists
        return super().to_dict(include_event_timestamps)
