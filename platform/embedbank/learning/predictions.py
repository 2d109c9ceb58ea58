"""Predictions, with what a caller should know before trusting them. Local and remote models give the same."""

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING

from embedbank.aliases import Array
from embedbank.errors import InputError, shown
from embedbank.tables.reading.options import ReadOptions

if TYPE_CHECKING:
    from embedbank.learning.signature import Signature

UnknownValues = dict[str, list[int | str]]
"""By column, the categories or IDs that a model did not learn from."""
MOST_UNKNOWN = 100
"""How many unknown values of one column are reported."""


class RowOptions(ReadOptions, total=False):
    """How to read rows to predict, where that differs from how the labels were read."""

    timezone: str | None


class UnknownCategoryWarning(UserWarning):
    """Rows hold a category that the model did not learn from, such as a new or a misspelt one."""


@dataclass(frozen=True)
class StaleTable:
    """An event table that had long been silent when a row was asked.

    Attributes:
        table: Its name. A server gives None if the team may not read the table.
        last_event: The time of its last event before the silence, or None if it has no events or may not be read.
    """

    table: str | None = None
    last_event: str | None = None

    def __str__(self) -> str:
        if self.table is None:
            return "An event table that the model reads was silent for a long time before some of the rows"
        if self.last_event is None:
            return f"Table {self.table!r} has no events"
        return f"Table {self.table!r} has no event after {self.last_event} for a long time before some of the rows"


@dataclass(frozen=True)
class Predictions:
    """Predictions, with what to know before trusting them.

    Attributes:
        values: What `Model.predict` returns.
        unknown: By column, up to 100 categories or IDs that the model did not learn from.
        stale: The event tables that had long been silent at some rows. It is empty unless `allow_stale` was given.
    """

    values: Array
    unknown: UnknownValues
    stale: list[StaleTable]


def refuse_stale(stale: list[StaleTable]) -> None:
    """Raise `InputError` if any table is stale."""
    if stale:
        raise InputError(
            f"{'. '.join(map(str, stale))}, so every entity would look as if it had left. Add the missing events, or "
            "ask at an earlier time (rows without a time are asked now). If the silence is real, pass "
            "allow_stale=True (--allow-stale)."
        )


def describe_unknown(unknown: UnknownValues) -> str:
    """The text of the warning for unknown values.

    >>> describe_unknown({"plan": ["gold"]})
    "The model did not learn from these values, and scored them as new: ['gold'] in 'plan'."
    """
    listed = "; ".join(f"{shown(values)} in {column!r}" for column, values in unknown.items())
    return f"The model did not learn from these values, and scored them as new: {listed}."


def warn_of_categories(unknown: UnknownValues, signature: "Signature") -> None:
    """Warn of unknown categories. Unknown IDs come every day, so they get no warning."""
    if categories := {name: values for name, values in unknown.items() if signature[name].type == "category"}:
        warnings.warn(describe_unknown(categories), UnknownCategoryWarning, stacklevel=4)
