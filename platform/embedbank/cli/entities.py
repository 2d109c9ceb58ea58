"""How a command names an embedding and its entities: the options, and the parsing of keys and conditions."""

import re
from typing import TYPE_CHECKING, Annotated, Any

import typer

from embedbank.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

Ref = Annotated[str, typer.Argument(help="user, user@3, or a table's vector column as table:column.")]
At = Annotated[str | None, typer.Option(help="Use the version and features of this time.", show_default=False)]
K = Annotated[int, typer.Option("-k", "--k", help="Neighbours for each.")]
Metric = Annotated[str, typer.Option(help="cosine, dot or l2.")]
Where = Annotated[list[str] | None, typer.Option(help="Such as plan=pro or 'minutes>=60'; repeatable.")]
Show = Annotated[list[str] | None, typer.Option("--show", help="A column or a window to show; repeatable.")]
Exact = Annotated[bool, typer.Option("--exact", help="Compare with every vector.")]


def typed_keys(texts: list[str]) -> "pa.Array":
    """Convert keys to an Arrow array. `pa.array` would import pandas, which doubles the time of the command."""
    import numpy as np

    from embedbank.tables.buffers import nullable, text_array

    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in texts):
        return nullable(np.array(texts, np.int64))
    return text_array([text.encode(errors="replace").decode() for text in texts])


def parse_conditions(texts: list[str]) -> dict[str, dict[str, Any]]:
    """Parse the values of --where. `=` or `!=` twice for one feature makes a list.

    >>> parse_conditions(["plan=pro", "plan=max", "minutes >= 60"])
    {'plan': {'in': ['pro', 'max']}, 'minutes': {'>=': '60'}}
    """
    where: dict[str, dict[str, Any]] = {}
    for text in texts:
        match = re.fullmatch(r"(\{.*\}|.+?)\s*(!=|<=|>=|==?|<|>)\s*(.*)", text, re.DOTALL)
        if match is None:
            raise InputError(f"{text!r} is not a condition. Write one like plan=pro or 'minutes>=60'.")
        tests = where.setdefault(match[1], {})
        if match[2] in ("=", "==", "!="):
            tests.setdefault("not in" if match[2] == "!=" else "in", []).append(match[3])
        else:
            tests[match[2]] = match[3]
    return where
