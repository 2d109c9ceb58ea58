"""The options of the built-in trainers: a base class that checks their bounds, and the options that they share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Annotated, get_args

from embedbank.arguments import Between
from embedbank.errors import InputError

if TYPE_CHECKING:
    from embedbank.storage.repository import Repository
    from embedbank.trainers.methods import Method
    from embedbank.trainers.request import EncoderSource, Request

LARGEST_DIM = 4096
LARGEST_COUNT = 10**9

Dim = Annotated[int, Between(1, LARGEST_DIM)]
MinCount = Annotated[int, Between(1, LARGEST_COUNT)]
Share = Annotated[float, Between(0, 1)]


@dataclass(frozen=True, kw_only=True)
class TrainerOptions:
    """A dataclass whose fields are a trainer's options.

    A `Between` in a field's annotation bounds its number, or each number of its tuple or dict.
    """

    def __post_init__(self) -> None:
        for option in fields(self):
            bounds = _find_bounds(option.type)
            if bounds is not None:
                _check_bounds(option.name, getattr(self, option.name), bounds)


@dataclass(frozen=True, kw_only=True)
class EncoderOptions(TrainerOptions, ABC):
    """The options of a method that fits an encoder. It chooses and opens its own tables, and then makes its trainer."""

    @abstractmethod
    def open_source(self, store: "Repository", method: "Method", request: "Request") -> "EncoderSource":
        """Check what the request names, and open it."""


def default_dimension(cardinality: int) -> int:
    """The dimension for this many IDs: 8 for up to a few hundred, 16 for thousands, and 32 beyond.

    >>> [default_dimension(ids) for ids in (50, 2_000, 250_000)]
    [8, 16, 32]
    """
    return 8 if cardinality < 500 else 16 if cardinality < 20_000 else 32


def _find_bounds(annotation: object) -> Between | None:
    if isinstance(annotation, Between):
        return annotation
    return next(filter(None, map(_find_bounds, get_args(annotation))), None)


def _check_bounds(option: str, value: object, bounds: Between) -> None:
    high = float("inf") if bounds.high is None else bounds.high
    if isinstance(value, tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            _check_bounds(option, item, bounds)
    elif isinstance(value, int | float) and not bounds.low <= value <= high:
        allowed = f"at least {bounds.low:g}" if bounds.high is None else f"between {bounds.low:g} and {high:g}"
        raise InputError(f"{option} must be {allowed}; got {value!r}.")
