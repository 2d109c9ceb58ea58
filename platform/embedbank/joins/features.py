"""The features that a user can ask for. Text such as "usage:minutes" or "user@3" is short for Columns or Vectors.

These classes only hold the options. They are checked when they are used, by `resolve.py`. Below, `t` is the time at
which a label row is asked.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, MISSING, dataclass, fields, replace
from typing import TYPE_CHECKING, Literal, NewType, TypeAlias, TypeVar

from embedbank.aliases import Duration, Json
from embedbank.arguments import checked_options
from embedbank.embeddings.releases import Release
from embedbank.errors import InputError, check_choice, shown
from embedbank.tables.revisions import Table

Names = str | Sequence[str]
AggregateName = Literal[
    "count",
    "sum",
    "mean",
    "min",
    "max",
    "std",
    "last",
    "recent",
    "distinct",
    "active_days",
    "since_first",
    "since_last",
]
CalendarPart = Literal["hour", "weekday", "day", "month", "weekend", "holiday"]


@dataclass(frozen=True)
class Columns:
    """Columns of a table, from the newest row that is known at the label's time.

    Args:
        table: A table's name, or "name@3" for one revision.
        columns: The columns to join. By default, all but the keys and times.
        key: The label columns to match on, if they are not named as in the table.
        by: The ID column to match on in a table of events.
        prefix: Text to put before each column's name.
    """

    table: str | Table
    columns: Names | None = None
    _: KW_ONLY
    key: Names | None = None
    by: Names | None = None
    prefix: str = ""


@dataclass(frozen=True)
class Vectors:
    """An embedding's vector and its status, from the newest version whose `as_of` is not after the label's time.

    Args:
        embedding: An embedding's name, or "name@3" to pin one version.
        key: The label column to match on, if it is not named as the embedding's key.
        name: The name of the vector column. The status column is "<name>_status".
        allow_leakage: Join even a version that is later than the rows, or that learned their labels.
    """

    embedding: str | Release
    _: KW_ONLY
    key: str | None = None
    name: str | None = None
    allow_leakage: bool = False


@dataclass(frozen=True)
class Window:
    """An aggregate of an entity's events in `[t - over, t)` that were known by the label's time `t`.

    With no events, counts and sums are 0 and the other aggregates are null.

    Args:
        table: The name of a table that has times.
        by: The table's columns that identify the entity. `()` takes the whole table.
        agg: The aggregate. "std" is the sample standard deviation, and "since_first" and "since_last" are seconds.
            "recent" lists the last 10 values, newest first.
        column: The column to aggregate. Events where it is null or NaN are left out.
        over: The window's length, such as "30d". By default, all earlier events.
        where: Keeps the events whose columns match a value, a list of values, or comparisons, as in
            `{"status": ["open", "held"], "cost": {">": 5}}`.
        key: The label columns to match with `by`, if they have other names.
        name: The name of the result. By default, a name such as "tickets_cost_sum_30d_by_user_id".
    """

    table: str | Table
    _: KW_ONLY
    by: Names
    agg: AggregateName = "count"
    column: str | None = None
    over: Duration | None = None
    where: Mapping[str, object] | None = None
    key: Names | None = None
    name: str | None = None


@dataclass(frozen=True)
class History:
    """The mean or sum of an embedding over an entity's events in `[t - over, t)`, where `t` is the label's time.

    The vectors come from the version that `t` may see. IDs that the version lacks are skipped.

    Args:
        table: The name of a table that has times.
        by: The table's columns that identify the entity.
        embedding: An embedding's name, or a table's vector column such as "tickets:text".
        column: The column with each event's ID or list of IDs. By default, the embedding's key.
        agg: "mean" or "sum".
        weight: A column of numbers that weights the events.
        half_life: The age at which an event counts half, such as "7d".
        over: The window's length. By default, all earlier events.
        where: A filter on the events, as for `Window`.
        key: The label columns to match with `by`, if they have other names.
        name: The name of the vector column. The status column is "<name>_status".
        allow_leakage: Use even a version that is later than the rows, or that learned their labels.
    """

    table: str | Table
    _: KW_ONLY
    by: Names
    embedding: str | Release | Columns
    column: str | None = None
    agg: Literal["mean", "sum"] = "mean"
    weight: str | None = None
    half_life: Duration | None = None
    over: Duration | None = None
    where: Mapping[str, object] | None = None
    key: Names | None = None
    name: str | None = None
    allow_leakage: bool = False


@dataclass(frozen=True)
class Pool:
    """The mean or sum of an embedding over a column that holds lists of IDs.

    Args:
        column: A column of the labels, or a feature that is listed earlier.
        embedding: An embedding's name, or "name@3" to pin one version.
        agg: "mean" or "sum".
        name: The name of the vector column. The status column is "<name>_status".
        allow_leakage: Use even a version that is later than the rows, or that learned their labels.
    """

    column: str
    _: KW_ONLY
    embedding: str | Release
    agg: Literal["mean", "sum"] = "mean"
    name: str | None = None
    allow_leakage: bool = False


@dataclass(frozen=True)
class Calendar:
    """Parts of the label's own time. Monday is weekday 0.

    Args:
        parts: By default "hour", "weekday", "month" and "weekend", and "holiday" if there is a country.
        timezone: The zone whose clocks are read, such as "Europe/Paris".
        country: A code such as "US" or "DE-BY", which sets the public holidays and the days of the weekend.
        prefix: Text to put before each column's name.
    """

    parts: CalendarPart | Sequence[CalendarPart] | None = None
    _: KW_ONLY
    timezone: str = "UTC"
    country: str | None = None
    prefix: str = ""


Feature = Columns | Vectors | Window | History | Pool | Calendar
SomeFeature = TypeVar("SomeFeature", bound=Feature)
KINDS: dict[str, type[Feature]] = {
    kind.__name__.lower(): kind for kind in (Columns, Vectors, Window, History, Pool, Calendar)
}

if TYPE_CHECKING:
    FeatureLike: TypeAlias = str | Feature | Json | Release
    """An item of `features=`."""
else:
    FeatureLike = NewType("FeatureLike", object)  # `Resolver` checks it, and has the more helpful message.


def checked_feature(feature: SomeFeature) -> SomeFeature:
    """Return the feature with its options checked against their annotations."""
    try:
        return replace(feature, **checked_options(type(feature), vars(feature)))
    except InputError as error:
        raise InputError(f"In a {type(feature).__name__}, {error}") from None


def from_mapping(options: Mapping[str, object]) -> Feature:
    """Build a feature from the form that pipelines and the command line use: `{kind: first argument, **options}`.

    >>> from_mapping({"window": "tickets", "by": "user_id"}) == Window("tickets", by="user_id")
    True
    """
    name = next((name for name in KINDS if name in options and (name != "columns" or "table" not in options)), "table")
    if name not in options:
        raise InputError(f"The feature {shown(options)} must start with its kind: one of {', '.join(KINDS)}.")
    kind = KINDS.get(name, Columns)
    rest: Json = dict(options)
    first = rest.pop(name)
    for option in rest:
        check_choice(f"An option of {kind.__name__}", option, [field.name for field in fields(kind)[1:]])
    for field in fields(kind)[1:]:
        if field.default is MISSING and field.name not in rest:
            raise InputError(f"The feature {shown(options)} also needs {field.name}.")
    if isinstance(rest.get("embedding"), Mapping):
        rest["embedding"] = from_mapping(rest["embedding"])
    return checked_feature(kind(first, **rest))


def to_mapping(feature: Feature) -> Json:
    """Write a feature in the form that `from_mapping` reads, without the options that have their defaults.

    >>> to_mapping(Window("tickets", by="user_id", over="7d"))
    {'window': 'tickets', 'by': 'user_id', 'over': '7d'}
    """
    first, *others = fields(feature)
    kind = "table" if isinstance(feature, Columns) else type(feature).__name__.lower()
    options = vars(checked_feature(feature))
    given = {one.name: options[one.name] for one in others if options[one.name] is not one.default}
    if isinstance(given.get("embedding"), Columns):
        given["embedding"] = to_mapping(given["embedding"])
    return {kind: options[first.name]} | given
