"""Checking the arguments of public calls against their annotations, before any work is done.

Each annotation becomes a pydantic schema when it is first needed. The schemas are strict, so "false" is no boolean and
2.5 is no count, but they convert what plainly means the same: NumPy scalars, any iterable for a list, and one item for
a list of one. Data, keys, times and durations (see aliases.py) are passed on as they are: never copied or consumed.
"""

import contextlib
import functools
import inspect
import numbers
import operator
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from itertools import islice
from pathlib import Path
from types import EllipsisType, NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, Unpack, get_args, get_origin, get_type_hints, overload

from pydantic_core import CoreSchema, SchemaValidator, ValidationError, core_schema

from embedbank.errors import InputError, shown, suggest

MAX_ITEMS = 50_000
"""Of a list of names or features. Data and keys have no limit."""
MAX_DEPTH = 20
_MAX_PATH_BYTES = 4000
_MAX_FILE_NAME_BYTES = 255
_CONTAINERS = (list, tuple, dict)
_INT64_MAX = 2**63 - 1

Checked = TypeVar("Checked", bound=Callable[..., object])
T = TypeVar("T")
Class = TypeVar("Class", bound=type)
Check = Callable[[object], object]
"""Converts one argument, or raises `InputError`."""


@dataclass(frozen=True)
class Between:
    """The bounds of a number, both allowed, as in `Annotated[int, Between(2, 100)]`."""

    low: float
    high: float | None = None


Count = Annotated[int, Between(1)]


def checked(target: Checked) -> Checked:
    """Make a function, or a class's constructor, raise `InputError` for arguments that its annotations do not allow.

    >>> @checked
    ... def top(k: Count, by: Sequence[str] = ()): return k, by
    >>> top(3, by="cost")
    (3, ['cost'])
    >>> top(0)
    Traceback (most recent call last):
    embedbank.errors.InputError: k must be a whole number of at least 1; got 0.
    """
    if isinstance(target, type):
        target.__init__ = checked(target.__init__)  # type: ignore[misc]
        return target
    parameters = _Parameters(target)

    @functools.wraps(target)
    def call(*args: object, **kwargs: object) -> object:
        args = parameters.by_position(args)
        kwargs = parameters.by_name(kwargs)
        try:
            return target(*args, **kwargs)
        except TypeError:
            parameters.check_binding(args, kwargs)
            raise

    return call  # type: ignore[return-value]


def checked_methods(cls: Class) -> Class:
    """Apply `checked` to each public method that a class adds to its bases."""
    for name, method in list(vars(cls).items()):
        if name.startswith("_") or hasattr(cls.__mro__[1], name):
            continue
        if isinstance(method, classmethod):
            setattr(cls, name, classmethod(checked(method.__func__)))
        elif inspect.isfunction(method):
            setattr(cls, name, checked(method))
    return cls


def checked_options(owner: Callable[..., object], options: Mapping[str, object]) -> dict[str, Any]:
    """Check and convert keyword arguments for a function or class, without calling it."""
    return _parameters_of(owner).by_name(options)


def checked_value(name: str, value: object, annotation: object) -> Any:
    """Check and convert one value, as an argument of that name and annotation."""
    return _cached_check(name, annotation)(value)


@overload
def as_tuple(given: Iterable[T] | None) -> tuple[T, ...]: ...
@overload
def as_tuple(given: T | Iterable[T] | None) -> tuple[T, ...]: ...
def as_tuple(given: object) -> tuple[object, ...]:
    """Return one name or feature, several, or none, as a tuple."""
    if given is None:
        return ()
    if isinstance(given, Iterable) and not isinstance(given, str | Mapping):
        return tuple(given)
    return (given,)


class _Parameters:
    """The checks of one signature."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function
        self._named: dict[str, Check] = {}

    @functools.cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self._function)

    @functools.cached_property
    def _annotations(self) -> dict[str, Any]:
        """By name, with the fields of an unpacked TypedDict. "*" and "**" stand for all further arguments."""
        annotations: dict[str, Any] = {}
        for name, parameter in self._signature.parameters.items():
            annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
            if get_origin(annotation) is Unpack:
                annotations |= get_type_hints(get_args(annotation)[0], include_extras=True)
            else:
                stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}
                annotations[stars.get(parameter.kind, name)] = annotation  # type: ignore[call-overload]
        return annotations

    @functools.cached_property
    def _positional(self) -> list[Check]:
        parameters = self._signature.parameters.values()
        return [self._check(one.name) for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD]

    def by_position(self, args: tuple[object, ...]) -> tuple[object, ...]:
        values = tuple(map(operator.call, self._positional, args))
        if len(args) > len(values):
            further = _cached_check("Each argument", self._annotations.get("*", Any))
            values += tuple(map(further, args[len(values) :]))
        return values

    def by_name(self, kwargs: Mapping[str, object]) -> dict[str, Any]:
        return {name: (self._named.get(name) or self._check(name))(value) for name, value in kwargs.items()}

    def check_binding(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> None:
        try:
            self._signature.bind(*args, **kwargs)
        except TypeError as error:
            name = self._function.__qualname__.removesuffix(".__init__")
            raise InputError(f"{name}(): {error}. help() shows what it takes.") from None

    def _check(self, name: str) -> Check:
        if name not in self._annotations:
            if "**" in self._annotations:
                return _cached_check(name, self._annotations["**"])
            known = [one for one in self._annotations if one not in ("self", "cls", "store", "*")]
            hint = suggest(name, known) or f" The options are: {', '.join(known) or 'none'}."
            raise InputError(f"There is no option {name!r}.{hint}")
        default = getattr(self._signature.parameters.get(name), "default", inspect.Parameter.empty)
        self._named[name] = _check(name, self._annotations[name], default)
        return self._named[name]


_parameters_of = functools.cache(_Parameters)


def _check_depth(name: str, value: object) -> object:
    """Refuse a list that holds itself, on which Arrow crashes. Following first items avoids a pass over the data."""
    inner = value
    depth = 0
    while isinstance(inner, _CONTAINERS) and inner:
        inner = next(iter(inner.values())) if isinstance(inner, dict) else inner[0]
        depth += 1
        if depth > MAX_DEPTH:
            raise InputError(f"{name} nests over {MAX_DEPTH} deep, or holds itself.")
    return value


def _check(name: str, annotation: object, default: object = inspect.Parameter.empty) -> Check:
    """Build the check of one argument. None is accepted in place of a default that is empty or False."""
    rule = _rule(annotation)
    if rule is _ANYTHING:
        return functools.partial(_check_depth, name)
    validate = SchemaValidator(rule.schema).validate_python
    takes_none = default is False or (isinstance(default, str | tuple) and not default)

    def check(value: object) -> object:
        if value is default or (value is None and takes_none):
            return default
        try:
            return validate(value)
        except ValidationError as error:
            raise _refusal(name, rule, value, error) from None

    return check


_cached_check = functools.lru_cache(maxsize=256)(_check)


@dataclass(frozen=True)
class _Rule:
    """What an annotation allows: its schema, its description in errors, and the choices to suggest for a typo."""

    schema: CoreSchema
    words: str
    choices: tuple[str, ...] = ()


_ANYTHING = _Rule(core_schema.no_info_plain_validator_function(functools.partial(_check_depth, "An item")), "anything")


def _refusal(name: str, rule: _Rule, value: object, error: ValidationError) -> InputError:
    faults = error.errors(include_url=False)
    if any(fault["type"] == "too_long" for fault in faults):
        return InputError(f"{name} may list at most {MAX_ITEMS:,} items.")
    hints = [f" {fault['ctx']['error']}" for fault in faults if fault["type"] == "value_error"]
    if any(fault["type"] in ("string_unicode", "string_pattern_mismatch") for fault in faults):
        hints.append(" Text must be valid Unicode without NUL characters.")
    hints += [suggest(fault["input"], rule.choices) for fault in faults if fault["type"] == "literal_error"]
    return InputError(f"{name} must be {rule.words}; got {shown(value)}.{next(filter(None, hints), '')}")


def _rule(annotation: object, bounds: Between | None = None) -> _Rule:
    kind = get_origin(annotation) or annotation
    parts = get_args(annotation)
    if kind is Annotated:
        return _rule(parts[0], next((part for part in parts if isinstance(part, Between)), None))
    if kind in (Union, UnionType):
        return _union(parts, bounds)
    if kind is Literal:
        choices = tuple(map(str, parts))
        words = f"one of {', '.join(choices)}" if len(parts) > 1 else repr(parts[0])
        return _Rule(_converted(_scalar, core_schema.literal_schema(list(parts))), words, choices)
    if kind is str:
        return _Rule(_converted(_scalar, core_schema.str_schema(strict=True, pattern=r"^[^\x00]*$")), "text")
    if kind is bool:
        return _Rule(_converted(_flag, core_schema.bool_schema(strict=True)), "True or False")
    if kind in (int, float):
        return _number(kind, bounds)
    if kind is os.PathLike:
        return _Rule(core_schema.no_info_plain_validator_function(_path), "a path")
    if kind in (Iterable, Collection, Sequence, list):
        item = _rule(parts[0] if parts else Any)
        schema = core_schema.list_schema(item.schema, max_length=MAX_ITEMS, fail_fast=True)
        words = "a list" if item is _ANYTHING else f"a list in which each is {item.words}"
        return _Rule(core_schema.no_info_wrap_validator_function(_as_list, schema), words, item.choices)
    if kind in (Mapping, dict):
        key, value = map(_rule, parts or (Any, Any))
        words = "a dict" if value is _ANYTHING else f"a dict from {key.words} to {value.words}"
        return _Rule(core_schema.dict_schema(key.schema, value.schema, max_length=MAX_ITEMS), words, value.choices)
    if isinstance(kind, type) and kind not in (Any, object):
        return _Rule(core_schema.is_instance_schema(kind), f"a {kind.__name__}")
    return _ANYTHING


def _union(parts: Sequence[object], bounds: Between | None) -> _Rule:
    """Build the rule of a union. None and `...` mean that an option is left out, so the description omits them."""
    is_path = any(get_origin(part) is os.PathLike for part in parts)
    absent = [core_schema.is_instance_schema(part) for part in parts if part in (NoneType, EllipsisType)]
    rules = [_rule(part, bounds) for part in parts if part not in (NoneType, EllipsisType, str if is_path else None)]
    if _ANYTHING in rules:
        return _ANYTHING
    schema = core_schema.union_schema([*absent, *(rule.schema for rule in rules)], mode="left_to_right")
    words = ", or ".join(rule.words for rule in rules)
    return _Rule(schema, words, tuple(choice for rule in rules for choice in rule.choices))


def _number(kind: type, bounds: Between | None) -> _Rule:
    low = None if bounds is None else bounds.low
    high = None if bounds is None else bounds.high
    schema: CoreSchema
    if kind is int:
        least = -_INT64_MAX if low is None else int(low)
        schema = core_schema.int_schema(strict=True, ge=least, le=_INT64_MAX if high is None else int(high))
    else:
        schema = core_schema.float_schema(strict=True, allow_inf_nan=False, ge=low, le=high)
    limits = "" if low is None else f" of at least {low:,}" if high is None else f" between {low:,} and {high:,}"
    return _Rule(_converted(_scalar, schema), ("a whole number" if kind is int else "a number") + limits)


def _converted(convert: Check, schema: CoreSchema) -> CoreSchema:
    return core_schema.no_info_before_validator_function(convert, schema)


def _scalar(value: Any) -> object:
    """Convert a NumPy scalar to Python's own type, and a time zone to its name."""
    if getattr(value, "shape", None) == () and getattr(getattr(value, "dtype", None), "kind", "O") in "biufU":
        return value.item()
    return str(value) if isinstance(value, tzinfo) else value


def _flag(value: object) -> object:
    value = _scalar(value)
    return bool(value) if isinstance(value, numbers.Integral) and value in (0, 1) else value


def _as_list(value: Any, validate: Callable[[Any], list[object]]) -> Sequence[object]:
    """Validate one item or any iterable as a list, or a tuple as a tuple. An endless iterator is cut short."""
    if isinstance(value, list):
        return validate(value)
    items = iter([value])
    if not isinstance(value, str | bytes | Mapping):
        with contextlib.suppress(TypeError):
            items = iter(value)
    valid = validate(list(islice(items, MAX_ITEMS + 1)))
    return tuple(valid) if isinstance(value, tuple) else valid


def _path(value: Any) -> object:
    try:
        spelt = os.fsencode(Path(value).expanduser())
    except (TypeError, UnicodeError):
        raise ValueError("Give text or a pathlib.Path.") from None
    except RuntimeError:
        raise ValueError("The user after ~ has no home folder.") from None
    if b"\0" in spelt:
        raise ValueError("A path cannot hold a NUL character.")
    if len(spelt) > _MAX_PATH_BYTES or max(map(len, spelt.split(os.fsencode(os.sep)))) > _MAX_FILE_NAME_BYTES:
        raise ValueError("It is too long for a file system.")
    return value
