"""The methods by name, and how a method and its options become a trainer."""

import dataclasses
import importlib
import inspect
import re
from collections.abc import Mapping, Sequence
from typing import cast

import xxhash

from embedbank.aliases import Json
from embedbank.embeddings.versions import Version
from embedbank.errors import InputError, check_choice, suggest
from embedbank.trainers.options import EncoderOptions
from embedbank.trainers.protocol import Trainer

METHODS = {
    "profile": "embedbank.trainers.profile.trainer:ProfileOptions",
    "supervised": "embedbank.trainers.supervised.trainer:Supervised",
    "svd": "embedbank.trainers.svd:Svd",
    "skipgram": "embedbank.trainers.skipgram.trainer:Skipgram",
    "leaves": "embedbank.trainers.leaves:Leaves",
    "ticket": "embedbank.trainers.ticket.options:TicketOptions",
    "text": "embedbank.trainers.ticket.options:TextOptions",
}
"""Each class is named as text, so that a train imports only its own method's libraries."""


@dataclasses.dataclass(frozen=True)
class Method:
    """A trainer, with its optional attributes filled in.

    Attributes:
        info: What each version records: the method's name and options and, for a user's trainer, a hash of its code.
        reads: The columns that the trainer needs besides the key. None means all.
        dim: The dimension asked for, if any.
        freeze: Whether the trainer leaves the vectors that it starts from as they are.
        embeds_words: Whether the keys are the words of a text column, and not a column of their own.
        is_encoder: Whether the versions compute their vectors when they are asked for.
    """

    trainer: Trainer
    info: Json
    reads: Sequence[str] | None
    dim: int | None
    freeze: bool
    embeds_words: bool
    is_encoder: bool

    def continues(self, version: Version) -> bool:
        """Whether training can go on from a version. An encoder goes on only from one with the same options."""
        if version.is_encoder or self.is_encoder:
            return all(version.info.get(part) == self.info[part] for part in ("method", "options"))
        return True


def choose_method(method: str | Trainer, options: Mapping[str, object], other_names: Sequence[str] = ()) -> Method:
    """Make a named method's trainer with these options, or take a user's trainer object.

    `other_names` are further names to suggest for a misspelt option.
    """
    options = {option: value for option, value in options.items() if value is not None}
    if isinstance(method, str):
        trainer = _make_trainer(method, options, other_names)
    elif isinstance(method, type) or not isinstance(method, Trainer):
        raise InputError(f"method must be a name, or an object with a method fit(data, start); got {method!r}.")
    else:
        refuse_options("a trainer object, which holds its own options", **options)
        trainer = method

    kind = type(trainer)
    info: Json = {"method": method if isinstance(method, str) else kind.__name__, "options": _field_values(trainer)}
    if f"{kind.__module__}:{kind.__name__}" not in METHODS.values():
        info["trainer"] = _code_and_arguments(trainer, options)
    dim = getattr(trainer, "dim", None)
    return Method(
        trainer,
        info,
        reads=getattr(trainer, "reads", None),
        dim=dim if isinstance(dim, int) else None,
        freeze=bool(getattr(trainer, "freeze", False)),
        embeds_words=bool(getattr(trainer, "text", None)),
        is_encoder=isinstance(trainer, EncoderOptions),
    )


def method_name(options: Mapping[str, object]) -> str:
    """The method that a train's options name or, failing that, the method that suits its data."""
    default = "supervised" if options.get("labels") is not None else "text" if options.get("text") else "svd"
    return str(options.get("method") or default)


def method_options(method: str) -> list[str]:
    """The names of a method's options."""
    return list(inspect.signature(_trainer_class(method)).parameters)


def refuse_options(use: str, **options: object) -> None:
    """Raise `InputError` if any of these options was given, since none applies to `use`."""
    for option, value in options.items():
        if not (value is None or value is False or (isinstance(value, list | tuple) and not value)):
            raise InputError(f"{option} does not apply to {use}. Leave it out.")


def _trainer_class(method: str) -> type[Trainer]:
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
    return cast(type[Trainer], found)


def _make_trainer(method: str, options: Mapping[str, object], other_names: Sequence[str]) -> Trainer:
    """Construct a method's class. A built-in method's options are first converted to the types of its fields."""
    import pydantic

    names = method_options(method)
    for option in options:
        if option not in names:
            hint = suggest(option, [*names, *other_names]) or f" Its options are: {', '.join(names) or 'none'}."
            raise InputError(f"Method {method!r} has no option {option!r}.{hint}")
    if method not in METHODS:
        return _trainer_class(method)(**options)
    try:
        return pydantic.TypeAdapter(_trainer_class(method)).validate_python(options)
    except pydantic.ValidationError as error:
        option = str(error.errors()[0]["loc"][0])
        wanted = dict.fromkeys(_reworded(fault["msg"]) for fault in error.errors() if fault["loc"][0] == option)
        given = f"; got {options[option]!r}" if option in options else ""
        raise InputError(f"Option {option} of method {method!r}: {', or '.join(wanted)}{given}.") from error


def _reworded(message: str) -> str:
    """One of Pydantic's messages in the words of this library's."""
    return message.removeprefix("Input ").replace("tuple", "list").replace("Field required", "it is needed")


def _field_values(trainer: object) -> Json:
    fields = dataclasses.fields(trainer) if dataclasses.is_dataclass(trainer) else ()
    return _as_json({field.name: getattr(trainer, field.name) for field in fields})


def _code_and_arguments(trainer: Trainer, options: Mapping[str, object]) -> Json:
    """Describe a user's own trainer, so that a repeated train notices when it has changed."""
    kind = type(trainer)
    try:
        code = inspect.getsource(kind).encode()
    except (OSError, TypeError):  # The class was typed at a prompt.
        compiled = getattr(trainer.fit, "__code__", None)
        code = repr(compiled and (compiled.co_code, compiled.co_consts, compiled.co_names)).encode()
    held = {name: getattr(trainer, name, None) for name in [*inspect.signature(kind).parameters, "dim", "rotate"]}
    return {"code": xxhash.xxh3_64_hexdigest(code), "arguments": _as_json(held | dict(options))}


def _as_json(options: Mapping[str, object]) -> Json:
    import orjson

    try:
        return dict(orjson.loads(orjson.dumps(options, default=repr, option=orjson.OPT_NON_STR_KEYS)))
    except orjson.JSONEncodeError as error:
        raise InputError(f"The method's options cannot be recorded: {error}. Give plain text and numbers.") from error
