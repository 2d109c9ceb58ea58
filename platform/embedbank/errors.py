"""Every error that a user can cause."""

import difflib
import importlib
import inspect
import reprlib
import traceback
import warnings
from collections.abc import Iterable
from itertools import takewhile
from types import ModuleType
from typing import Any


class EmbedbankError(Exception):
    """The base of all embedbank errors. The message names the cause and the remedy."""


class InputError(EmbedbankError):
    """Data or an argument cannot be used as given."""


class NotFoundError(EmbedbankError):
    """A store, table, embedding, model or team does not exist."""


class ConflictError(EmbedbankError):
    """A write would clash with what the store holds."""


class LeakageError(EmbedbankError):
    """A row would see something that was learned after its time, or from its own label."""


class DamagedError(EmbedbankError):
    """A stored file is missing or does not match its checksum."""


class CatalogError(EmbedbankError):
    """The catalog or the store's folder cannot be reached or written."""


class PromotionRefused(EmbedbankError):
    """A model that follows the embedding, or a team that was granted it, would suffer from a promotion.

    Args:
        message: The cause and the remedy.
        report: The gate's `Review`, which is kept as the attribute `report`.
    """

    def __init__(self, message: str, report: Any = None) -> None:
        super().__init__(message)
        self.report = report


class TableWarning(UserWarning):
    """A write was stored, but it changed a table's columns or met rows that deserve a look."""


_BRIEF = reprlib.Repr()
_BRIEF.maxlevel = 3
_BRIEF.maxstring = _BRIEF.maxother = 100


def shown(value: object) -> str:
    """Quote a value for an error message, briefly however large or deep the value is.

    >>> shown(list(range(1000)))
    '[0, 1, 2, 3, 4, 5, ...]'
    """
    shape = getattr(value, "shape", None)
    if shape:
        return f"{type(value).__name__} of shape {shape}"
    try:
        return _BRIEF.repr(value)
    except ValueError:  # Python does not print integers of thousands of digits.
        return "a huge number"


def suggest(word: object, choices: Iterable[str]) -> str:
    """Return a sentence that offers the nearest choice, or "" if none is near.

    >>> suggest("minuts", ["minutes", "cost"])
    " Did you mean 'minutes'?"
    """
    if not isinstance(word, str):
        return ""
    folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.casefold(), folded)
    # Swapped letters are the likeliest slip.
    nearest.sort(key=lambda choice: sorted(choice) != sorted(word.casefold()))
    return f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""


def check_choice(option: str, value: object, choices: Iterable[str]) -> None:
    """Refuse a value that is not one of an option's choices."""
    allowed = list(choices)
    if not isinstance(value, str | None) or value not in allowed:
        raise InputError(f"{option} must be one of {', '.join(allowed)}; got {shown(value)}.{suggest(value, allowed)}")


def check_columns(wanted: Iterable[str], present: Iterable[str], holder: str) -> None:
    """Refuse the first `wanted` column that is not `present`. `holder` names the data in the message."""
    names = list(present)
    for column in wanted:
        if column not in names:
            hint = suggest(str(column), names) or f" Its columns are: {', '.join(names[:30])}."
            if {part.strip() for part in str(column).split(",")} <= set(names):
                hint = " Give each column by itself: in a list, or on the command line by repeating the option."
            raise InputError(f"There is no column {column!r} in {holder}.{hint}")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn from the user's own line, however deep in the package this is called."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    inside = takewhile(lambda frame: frame.f_globals.get("__name__", "").startswith("embedbank."), frames)
    warnings.warn(message, category, stacklevel=1 + len(list(inside)))


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise EmbedbankError(
            f"This needs {module}, which is not installed. Add embedbank's {extra!r} extra."
        ) from error
