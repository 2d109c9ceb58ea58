"""How reports write numbers. A target may be in billions or in billionths, so its size sets the format."""

import math

DIGITS = 4
_PLAIN_POWERS = range(-6, 12)
"""Outside these powers of ten, a number has too many zeros to count, and gets an exponent."""


def format_like(value: float, like: float, digits: int = DIGITS) -> str:
    """Write `value` in the format that shows `digits` digits of `like`, so that numbers of one kind look alike.

    >>> format_like(1234567.8, like=9876.5), format_like(0.0002, like=0.00003127), format_like(3e-9, like=1e-9)
    ('1,234,568', '0.00020000', '3.000e-09')
    """
    if math.isnan(value):
        return ""
    power = math.floor(math.log10(abs(like))) if like and math.isfinite(like) else -1
    if power not in _PLAIN_POWERS:
        return f"{value:z.{digits - 1}e}"
    return f"{value:z,.{max(0, digits - 1 - power)}f}"


def format_score(metric: str, value: float, like: float | None = None) -> str:
    """Write a metric. One in the target's units follows `like`, by default itself, and any other has four decimals.

    >>> format_score("auc", 0.5), format_score("rmse", 0.00003127), format_score("rmse", 48213.7)
    ('0.5000', '0.00003127', '48,214')
    """
    if metric not in ("rmse", "mae"):
        return format_like(value, like=0.1)
    return format_like(value, value if like is None else like)
