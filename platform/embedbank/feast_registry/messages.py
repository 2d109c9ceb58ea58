"""The parts of Feast's protobuf messages that embedbank reads and writes. Tests hold them equal to Feast's own."""

import functools
from typing import Any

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
def _pool() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool

    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="embedbank.proto", syntax="proto3")
    for name, fields in LAYOUT.items():
        declared = file.message_type.add(name=name)
        for field, (number, written) in fields.items():
            kind = written.removesuffix("[]")
            added = declared.field.add(name=field, number=number)
            added.label = kinds.LABEL_OPTIONAL if kind == written else kinds.LABEL_REPEATED
            if kind in LAYOUT:
                added.type, added.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                added.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


def message(name: str) -> Any:
    """The class of a message in `LAYOUT`."""
    from google.protobuf import message_factory

    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(name))


def pairs(mapping: dict[str, str]) -> list[dict[str, str]]:
    return [{"key": key, "value": value} for key, value in mapping.items()]


def mapping(field: Any) -> dict[str, str]:
    return {pair.key: pair.value for pair in field}


def time_of(nanoseconds: int) -> dict[str, int]:
    """The fields of a Timestamp or a Duration."""
    return dict(zip(("seconds", "nanos"), divmod(nanoseconds, 10**9), strict=True))
