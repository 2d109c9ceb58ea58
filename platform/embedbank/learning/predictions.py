"""Predictions, with what a caller should know before trusting them. Local and remote models give the same."""

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from embedbank.errors import InputError, shown
from embedbank.tables.reading.options import ReadOptions

if TYPE_CHECKING:
    from embedbank.learning.signature import Signature

MOST_UNKNOWN = 100
"""How many unknown values of one column are reported."""


class RowOptions(ReadOptions, total=False):
    """How to read rows to predict, where that differs from how the labels were read."""

    timezone: str | None


class UnknownCategoryWarning(UserWarning):
    """Rows hold a category that the model did not learn from, such as a new or a misspelt one."""


@dataclass(frozen=True)
class StaleTable:
    """An event table that ended long before a row was asked. A server leaves out what the team may not read."""

    table: str | None = None
    last_event: str | None = None

    def __str__(self) -> str:
        if self.table is None:
            return "An event table that the model reads ended long before some of the rows"
        if self.last_event is None:
            return f"Table {self.table!r} has no events"
        return f"Table {self.table!r} has no event after {self.last_event}, long before some of the rows"


@dataclass(frozen=True)
class Predictions:
    """`unknown` has, by column, the categories and IDs that the model did not learn from."""

    values: NDArray[Any]
    unknown: dict[str, list[Any]]
    stale: list[StaleTable]


def refuse_stale(stale: list[StaleTable]) -> None:
    if stale:
        raise InputError(
            f"{'. '.join(map(str, stale))}, so every entity would look as if it had left. Add the missing events, or "
            "ask at an earlier time (rows without a time are asked now). If the silence is real, pass "
            "allow_stale=True (--allow-stale)."
        )


def describe_unknown(unknown: dict[str, list[Any]]) -> str:
    """
    >>> describe_unknown({"plan": ["gold"]})
    "The model did not learn from these values, and scored them as new: ['gold'] in 'plan'."
    """
    listed = "; ".join(f"{shown(values)} in {column!r}" for column, values in unknown.items())
    return f"The model did not learn from these values, and scored them as new: {listed}."


def warn_of_categories(unknown: dict[str, list[Any]], signature: "Signature") -> None:
    """New IDs come every day, so only categories are worth a warning."""
    if categories := {name: values for name, values in unknown.items() if signature[name].type == "category"}:
        warnings.warn(describe_unknown(categories), UnknownCategoryWarning, stacklevel=4)
