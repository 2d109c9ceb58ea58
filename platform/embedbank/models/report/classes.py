"""Which class a report is about.

A stored report refers to classes by their positions. Their values stay with the model, where erasure can reach them.
"""

from collections.abc import Sequence

import numpy as np

from embedbank.errors import InputError, check_choice
from embedbank.learning.labels import Target


def class_position(option: str, value: object, classes: Sequence[object]) -> int:
    """Find a class by its value, or by its spelling as a command line gives it. Errors name the `option`.

    >>> class_position("of", "1", [0, 1])
    1
    """
    if not classes:
        raise InputError(f"{option} picks a class, and a regression has none. Leave it out.")
    if isinstance(value, int | float | str) and value in classes:
        return classes.index(value)
    spelt = [str(one) for one in classes]
    check_choice(option, str(value), spelt)
    return spelt.index(str(value))


def reported_class(target: Target, wanted: object) -> int | None:
    """The position of the class that is `wanted`, or else of the rarer of two. In a tie that is the second."""
    if wanted is not None:
        return class_position("report_class", wanted, target.classes)
    return int(np.mean(target.values) <= 0.5) if target.task == "binary" else None
