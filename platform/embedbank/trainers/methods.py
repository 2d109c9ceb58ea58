"""The methods by name, and their options."""

import dataclasses
import functools
import importlib
import inspect
import re
from collections.abc import Mapping
from typing import Any

import xxhash

from embedbank.errors import InputError, check_choice, suggest

METHODS = {
    "supervised": "embedbank.trainers.supervised.trainer:Supervised",
    "svd": "embedbank.trainers.svd:Svd",
    "skipgram": "embedbank.trainers.skipgram.trainer:Skipgram",
    "leaves": "embedbank.trainers.leaves:Leaves",
    "text": "embedbank.trainers.text.trainer:Text",
}


def default_method(options: Mapping[str, Any]) -> str:
    """The method that suits a train's data."""
    return "supervised" if options.get("labels") is not None else "text" if options.get("text") else "svd"


def trainer_class(method: str) -> type:
    """The class of a built-in method, or of a user's own named as `package.module:Class`."""
    if not re.fullmatch(r"\w+(\.\w+)*:\w+", method):
        check_choice("method", method, METHODS)
    module, name = METHODS.get(method, method).split(":")
    try:
        found = getattr(importlib.import_module(module), name)
    except (ModuleNotFoundError, AttributeError) as error:
        raise InputError(f"The trainer {method!r} cannot be loaded: {error}. Is its folder on PYTHONPATH?") from error
    if not isinstance(found, type) or not (method in METHODS or hasattr(found, "fit")):
        raise InputError(f"{method!r} is not a trainer: it must be a class with a method fit(data, start).")
    return found


def method_options(method: str) -> list[str]:
    return list(inspect.signature(trainer_class(method)).parameters)


def make_trainer(method: str, options: dict[str, Any], others: list[str]) -> Any:
    """A method's trainer with these options, checked and converted. `others` are names to suggest as well."""
    import pydantic

    kind, names = trainer_class(method), method_options(method)
    for option in options:
        if option not in names:
            hint = suggest(option, [*names, *others]) or f" Its options are: {', '.join(names) or 'none'}."
            raise InputError(f"Method {method!r} has no option {option!r}.{hint}")
    if method not in METHODS:
        return kind(**options)
    try:
        return _adapter(kind).validate_python(options)
    except pydantic.ValidationError as error:
        option = str(error.errors()[0]["loc"][0])
        wanted = dict.fromkeys(_plainly(one["msg"]) for one in error.errors() if one["loc"][0] == option)
        given = f"; got {options[option]!r}" if option in options else ""
        raise InputError(f"Option {option} of method {method!r}: {', or '.join(wanted)}{given}.") from error


@functools.cache
def _adapter(kind: type) -> Any:
    import pydantic

    return pydantic.TypeAdapter(kind)


def _plainly(message: str) -> str:
    return message.removeprefix("Input ").replace("tuple", "list").replace("Field required", "it is needed")


def recorded_options(trainer: Any) -> dict[str, Any]:
    """A trainer's options as JSON, for its versions' records."""
    fields = dataclasses.fields(trainer) if dataclasses.is_dataclass(trainer) else ()
    return _as_json({field.name: getattr(trainer, field.name) for field in fields})


def recorded_trainer(trainer: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """The code and arguments of a user's own trainer, so that a repeated train notices when they change."""
    kind = type(trainer)
    if f"{kind.__module__}:{kind.__name__}" in METHODS.values():
        return {}
    try:
        code = inspect.getsource(kind).encode()
    except (OSError, TypeError):  # It was typed at a prompt.
        compiled = getattr(trainer.fit, "__code__", None)
        code = repr(compiled and (compiled.co_code, compiled.co_consts, compiled.co_names)).encode()
    held = {name: getattr(trainer, name, None) for name in [*inspect.signature(kind).parameters, "dim", "rotate"]}
    return {"code": xxhash.xxh3_64_hexdigest(code), "arguments": _as_json(held | dict(options))}


def _as_json(options: Mapping[str, Any]) -> dict[str, Any]:
    import orjson

    return dict(orjson.loads(orjson.dumps(options, default=repr, option=orjson.OPT_NON_STR_KEYS)))
