"""What a training set can ask for. Plain text such as "usage:minutes" or "user@3" is short for the first two.

Everywhere, `key` names the label column or columns to match on, where they are not named as in the store.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, MISSING, dataclass, fields, replace
from typing import Any, Literal, TypeVar

from embedbank.arguments import checked_options
from embedbank.errors import InputError, check_choice, shown

Names = str | Sequence[str]
Aggregate = Literal[
    "count", "sum", "mean", "min", "max", "std", "last", "distinct", "active_days", "since_first", "since_last"
]
Part = Literal["hour", "weekday", "day", "month", "weekend", "holiday"]


@dataclass(frozen=True)
class Columns:
    """Columns of the newest row of a table that is known at the label's time; by default all of its features.

    `prefix` goes before each column's name. `by` picks the ID to match on in a table of events.
    """

    table: Any
    columns: Names | None = None
    _: KW_ONLY
    key: Names | None = None
    by: Names | None = None
    prefix: str = ""


@dataclass(frozen=True)
class Vectors:
    """An embedding's vector and status, from the newest version whose `as_of` is not after the label's time."""

    embedding: Any
    _: KW_ONLY
    key: str | None = None
    name: str | None = None
    allow_leakage: bool = False


@dataclass(frozen=True)
class Window:
    """An aggregate of the events in `[t - over, t)` that were known by `t`; without `over`, of all earlier ones.

    Events whose `column` is null or NaN are left out. With no events, counts and sums are 0 and the rest is null.
    `std` is the sample's, and `since_*` are seconds. `by=()` takes the whole table. `where` maps columns to a value,
    a list of values, or comparisons: `{"status": ["open", "held"], "cost": {">": 5}}`.
    """

    table: Any
    _: KW_ONLY
    by: Names
    agg: Aggregate = "count"
    column: str | None = None
    over: Any = None
    where: Mapping[str, Any] | None = None
    key: Names | None = None
    name: str | None = None


@dataclass(frozen=True)
class History:
    """The mean or sum of an embedding over an entity's events in `[t - over, t)`, in the version that `t` may see.

    `column` holds each event's ID or list of IDs, and defaults to the embedding's key. Events count by their
    `weight` column, and half as much every `half_life`. IDs that the version lacks are skipped.
    """

    table: Any
    _: KW_ONLY
    by: Names
    embedding: Any
    column: str | None = None
    agg: Literal["mean", "sum"] = "mean"
    weight: str | None = None
    half_life: Any = None
    over: Any = None
    where: Mapping[str, Any] | None = None
    key: Names | None = None
    name: str | None = None
    allow_leakage: bool = False


@dataclass(frozen=True)
class Pool:
    """The mean or sum of an embedding over a column of ID lists: one of the labels, or a feature listed before."""

    column: str
    _: KW_ONLY
    embedding: Any
    agg: Literal["mean", "sum"] = "mean"
    name: str | None = None
    allow_leakage: bool = False


@dataclass(frozen=True)
class Calendar:
    """Parts of the label's time on the clocks of `timezone`. Monday is weekday 0.

    `country`, such as "US" or "DE-BY", adds public holidays and sets the weekend's days.
    """

    parts: Part | Sequence[Part] | None = None
    _: KW_ONLY
    timezone: str = "UTC"
    country: str | None = None
    prefix: str = ""


Feature = Columns | Vectors | Window | History | Pool | Calendar
Kind = TypeVar("Kind", bound=Feature)
KINDS: dict[str, type[Feature]] = {
    kind.__name__.lower(): kind for kind in (Columns, Vectors, Window, History, Pool, Calendar)
}


def checked_feature(feature: Kind) -> Kind:
    """The feature with its options checked against their annotations. This happens where it is used."""
    try:
        return replace(feature, **checked_options(type(feature), vars(feature)))
    except InputError as error:
        raise InputError(f"In a {type(feature).__name__}, {error}") from None


def from_mapping(options: Mapping[str, Any]) -> Feature:
    """A feature as pipelines and the command line write it: its kind gives the first argument.

    >>> from_mapping({"window": "tickets", "by": "user_id"}) == Window("tickets", by="user_id")
    True
    """
    name = next((name for name in KINDS if name in options and (name != "columns" or "table" not in options)), None)
    if name is None and "table" not in options:
        raise InputError(f"The feature {shown(options)} must start with its kind: one of {', '.join(KINDS)}.")
    kind, first = (Columns, "table") if name is None else (KINDS[name], name)
    rest = {option: value for option, value in options.items() if option != first}
    for option in rest:
        check_choice(f"An option of {kind.__name__}", option, [field.name for field in fields(kind)[1:]])
    if needed := [field.name for field in fields(kind)[1:] if field.default is MISSING and field.name not in rest]:
        raise InputError(f"The feature {shown(options)} also needs {needed[0]}.")
    return checked_feature(kind(options[first], **rest))
