"""The parts of Feast's protobuf messages that embedbank reads and writes.

They are declared again here because importing Feast's own classes imports all of Feast, which would add seconds to
every write. tests/feast/test_wire_format.py holds each field equal to Feast's.
"""

import functools
from typing import Any, TypeAlias

Proto: TypeAlias = Any
"""A protobuf message or its class. The fields are made at run time, so a type checker cannot know them."""

FILE_SOURCE = 1
PUSH_SOURCE = 9

LAYOUT: dict[str, dict[str, tuple[int, str]]] = {
    "Time": {"seconds": (1, "int64"), "nanos": (2, "int32")},
    "Pair": {"key": (1, "string"), "value": (2, "string")},
    "Empty": {},
    "Meta": {"created_timestamp": (1, "Time"), "last_updated_timestamp": (2, "Time")},
    "FileFormat": {"delta_format": (2, "Empty")},
    "FileOptions": {"file_format": (1, "FileFormat"), "uri": (2, "string")},
    "DataSource": {
        "type": (1, "int32"),
        "field_mapping": (2, "Pair[]"),
        "timestamp_field": (3, "string"),
        "created_timestamp_column": (5, "string"),
        "file_options": (11, "FileOptions"),
        "data_source_class_type": (17, "string"),
        "name": (20, "string"),
        "push_options": (22, "Empty"),
        "tags": (24, "Pair[]"),
        "batch_source": (26, "DataSource"),
    },
    "Field": {"name": (1, "string"), "value_type": (2, "int32"), "vector_length": (7, "int32")},
    "FeatureViewSpec": {
        "name": (1, "string"),
        "project": (2, "string"),
        "entities": (3, "string[]"),
        "features": (4, "Field[]"),
        "tags": (5, "Pair[]"),
        "ttl": (6, "Time"),
        "batch_source": (7, "DataSource"),
        "online": (8, "bool"),
        "stream_source": (9, "DataSource"),
        "description": (10, "string"),
        "owner": (11, "string"),
        "entity_columns": (12, "Field[]"),
        "feature_transformation": (15, "Empty"),
        "version": (18, "string"),
    },
    "FeatureView": {"spec": (1, "FeatureViewSpec"), "meta": (2, "Meta")},
    "EntitySpec": {"name": (1, "string"), "value_type": (2, "int32"), "join_key": (4, "string")},
    "Entity": {"spec": (1, "EntitySpec"), "meta": (2, "Meta")},
    "ProjectSpec": {"name": (1, "string")},
    "Project": {"spec": (1, "ProjectSpec"), "meta": (2, "Meta")},
    "Projection": {
        "feature_view_name": (1, "string"),
        "feature_columns": (2, "Field[]"),
        "feature_view_name_alias": (3, "string"),
        "join_key_map": (4, "Pair[]"),
    },
    "FeatureServiceSpec": {"name": (1, "string"), "project": (2, "string"), "features": (3, "Projection[]")},
    "FeatureService": {"spec": (1, "FeatureServiceSpec")},
    "Registry": {"feature_views": (6, "FeatureView[]"), "feature_services": (7, "FeatureService[]")},
}
"""Each message's fields, as number and type. On the wire a map is a list of pairs, and an enum is an int32."""


@functools.cache
def _classes() -> dict[str, Proto]:
    from google.protobuf import descriptor_pb2, message_factory

    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="embedbank.proto", syntax="proto3")
    for name, fields in LAYOUT.items():
        declared = file.message_type.add(name=name)
        for field, (number, written) in fields.items():
            kind = written.removesuffix("[]")
            label = kinds.LABEL_OPTIONAL if kind == written else kinds.LABEL_REPEATED
            if kind in LAYOUT:
                declared.field.add(name=field, number=number, label=label, type_name=f".{kind}")
            else:
                declared.field.add(name=field, number=number, label=label, type=f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file])


def message(name: str) -> Proto:
    """The class of a message in `LAYOUT`."""
    return _classes()[name]


def serialised(kind: str, **fields: object) -> bytes:
    """The bytes of a message of that kind. A nested message is given as a dict."""
    return message(kind)(**fields).SerializeToString()


def pairs(mapping: dict[str, str]) -> list[dict[str, str]]:
    """A dict as the value of a map field."""
    return [{"key": key, "value": value} for key, value in mapping.items()]


def mapping(field: Proto) -> dict[str, str]:
    """A map field as a dict."""
    return {pair.key: pair.value for pair in field}


def time_fields(nanoseconds: int) -> dict[str, int]:
    """The fields of a Timestamp or a Duration."""
    return {"seconds": nanoseconds // 10**9, "nanos": nanoseconds % 10**9}
