"""What embedbank writes without importing Feast, held equal to what Feast itself writes."""

from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pytest
from feast.infra.online_stores.helpers import _redis_key
from feast.infra.registry import sql
from feast.protos.feast.core import Registry_pb2
from feast.protos.feast.types.EntityKey_pb2 import EntityKey
from feast.protos.feast.types.Value_pb2 import Value
from feast.type_map import python_values_to_proto_values
from feast.value_type import ValueType
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.descriptor_pb2 import DescriptorProto
from google.protobuf.timestamp_pb2 import Timestamp

from embedbank.feast_registry import database, messages, wire_format

WHEN = datetime(2024, 1, 2, 3, 4, 5, tzinfo=UTC)
COLUMNS = [
    (ValueType.INT32, pa.int8(), [0, -128, 127]),
    (ValueType.INT32, pa.int32(), [-1, 2**31 - 1]),
    (ValueType.INT64, pa.uint32(), [2**32 - 1]),
    (ValueType.INT64, pa.int64(), [0, 127, 128, 2**53 + 1, -(2**63), 2**63 - 1]),
    (ValueType.FLOAT, pa.float32(), [0.0, 0.1, 1e-8]),
    (ValueType.DOUBLE, pa.float64(), [-0.1, float("inf")]),
    (ValueType.BOOL, pa.bool_(), [True, False]),
    (ValueType.STRING, pa.large_string(), ["", "流量", "x" * 20_000]),
    (ValueType.BYTES, pa.binary(), [b"\0\xff"]),
    (ValueType.UNIX_TIMESTAMP, pa.timestamp("ns", "UTC"), [WHEN, WHEN.replace(year=1950)]),
    (ValueType.FLOAT_LIST, pa.list_(pa.float32(), 40), [[0.1] * 40, [1e-8] * 40]),
    (ValueType.DOUBLE_LIST, pa.large_list(pa.float64()), [[0.1], [1.0, 2.0]]),
    (ValueType.INT64_LIST, pa.large_list(pa.int64()), [[-1, 300], [7], []]),
    (ValueType.STRING_LIST, pa.large_list(pa.large_string()), [["a", ""], ["é"], []]),
    (ValueType.BOOL_LIST, pa.list_(pa.bool_()), [[True, False]]),
]


def decoded(column):
    return [Value.FromString(value) for value in wire_format.encode(column).to_pylist()]


@pytest.mark.parametrize(("value_type", "kind", "items"), COLUMNS, ids=lambda part: str(part)[:20])
def test_values_are_encoded_as_feast_encodes_them(value_type, kind, items):
    expected = python_values_to_proto_values(items, value_type)
    assert wire_format.feast_type(kind) == value_type.value
    assert decoded(pa.array(items, kind)) == expected
    assert decoded(pa.array([items[0], None, *items, None], kind)[1:]) == [Value(), *expected, Value()]
    assert decoded(pa.array([None], kind)) == [Value()]
    assert decoded(pa.array([], kind)) == []


def test_dates_are_times_and_other_types_are_json():
    assert decoded(pa.array([date(1970, 1, 2)])) == [Value(unix_timestamp_val=86400)]
    assert decoded(pa.array([{"a": [1]}, None])) == [Value(string_val='{"a": [1]}'), Value()]


def test_times_are_exact():
    times = [0, 1, -1, 1_704_164_645_000_000_900, -(2**62)]
    parsed = [Timestamp.FromString(time) for time in wire_format.timestamps(np.array(times)).to_pylist()]
    assert [time.ToNanoseconds() for time in parsed] == times


def test_redis_keys_are_feasts():
    keys = {"用户": pa.array(["", "007", "é"], pa.large_string()), "a": pa.array([-1, 0, 2**53 + 1])}
    expected = [
        _redis_key("shop", EntityKey(join_keys=list(keys), entity_values=[Value(string_val=text), Value(int64_val=n)]))
        for text, n in zip(*(column.to_pylist() for column in keys.values()), strict=True)
    ]
    assert wire_format.entity_keys(keys, "shop").to_pylist() == expected


def label(field):
    """Whether a field is repeated. No attribute of the field says so in every supported version of protobuf."""
    declared = DescriptorProto()
    field.containing_type.CopyToProto(declared)
    return declared.field[field.index].label


def test_every_declared_field_has_feasts_number_and_type():
    visited = set()

    def compare(name, theirs):
        if (name, theirs.full_name) in visited:
            return
        visited.add((name, theirs.full_name))
        for ours in messages.message(name).DESCRIPTOR.fields:
            field = theirs.fields_by_name[ours.name]
            kind = FieldDescriptor.TYPE_INT32 if field.type == FieldDescriptor.TYPE_ENUM else field.type
            assert (ours.number, ours.type, label(ours)) == (field.number, kind, label(field)), field.full_name
            if ours.message_type:
                compare(ours.message_type.name, field.message_type)

    registry = Registry_pb2.Registry.DESCRIPTOR
    compare("Registry", registry)
    compare("Entity", registry.fields_by_name["entities"].message_type)
    compare("Project", registry.fields_by_name["projects"].message_type)
    assert {name for name, _ in visited} == set(messages.LAYOUT)


def test_the_registrys_tables_are_feasts():
    def shape(metadata):
        return {
            name: {column.name: (str(column.type), column.nullable, column.primary_key) for column in table.columns}
            for name, table in metadata.tables.items()
        }

    assert shape(database.schema()) == shape(sql.metadata)
