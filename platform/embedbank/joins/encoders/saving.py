"""An encoder's parameters as bytes. The names of its classes and their fields are therefore a stored format."""

from collections.abc import Iterable
from dataclasses import fields, is_dataclass

import numpy as np

from embedbank.aliases import Array
from embedbank.storage.packing import pack, unpack


def to_bytes(parameters: object) -> bytes:
    """Serialize nested dataclasses whose fields hold lists, arrays, numbers and text."""
    arrays: dict[str, Array] = {}

    def save(value: object) -> object:
        if is_dataclass(value):
            saved = {field.name: save(getattr(value, field.name)) for field in fields(value)}
            return {"class": type(value).__name__, "fields": saved}
        if isinstance(value, np.ndarray):
            name = str(len(arrays))
            arrays[name] = value
            return {"array": name}
        return [save(item) for item in value] if isinstance(value, list) else value

    return pack(save(parameters), arrays)


def from_bytes(data: bytes, classes: Iterable[type]) -> object:
    """Read what `to_bytes` wrote. Only instances of `classes` are made."""
    document, arrays = unpack(data)
    by_name = {kind.__name__: kind for kind in classes}

    def load(value: object) -> object:
        if isinstance(value, dict) and "array" in value:
            return arrays[value["array"]]
        if isinstance(value, dict):
            return by_name[value["class"]](**{name: load(field) for name, field in value["fields"].items()})
        return [load(item) for item in value] if isinstance(value, list) else value

    return load(document)
