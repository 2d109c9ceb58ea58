"""Prints results as JSON for programs, or as tables for people."""

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from embedbank.notebook import cell_text

if TYPE_CHECKING:
    from rich.console import Console

MAX_SHOWN = 200
"""A terminal gets this many rows of a table. `--json` gives all."""


def console(width: int = 120) -> "Console":
    """Return a console on standard output. `width` applies when that is a file or a pipe."""
    from rich.console import Console

    return Console(width=None if sys.stdout.isatty() else width, highlight=False, markup=False)


def show(result: Any, as_json: bool, title: str | None = None) -> None:
    """Print a dict, a list of dicts, or an Arrow table: as JSON, or as a table for people."""
    count = len(result)
    if hasattr(result, "to_pylist"):
        result = (result if as_json else result.slice(0, MAX_SHOWN)).to_pylist()
    if as_json:
        import orjson

        options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS | orjson.OPT_APPEND_NEWLINE
        sys.stdout.write(orjson.dumps(result, default=str, option=options).decode())
    else:
        _print_table(result, count, title)


def _print_table(result: Mapping[str, object] | Sequence[Mapping[str, object]], count: int, title: str | None) -> None:
    from rich import box
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, show_header=not isinstance(result, Mapping))
    if isinstance(result, Mapping):
        for name, value in result.items():
            table.add_row(Text(str(name), "bold"), Text(cell_text(value), overflow="fold"))
    else:
        rows = result[:MAX_SHOWN]
        columns = list(dict.fromkeys(name for row in rows for name in row))
        for name in columns:
            numbers = all(isinstance(row.get(name), int | float | None) for row in rows)
            table.add_column(Text(cell_text(name)), justify="right" if numbers else "left", overflow="fold")
        for row in rows:
            table.add_row(*(Text(cell_text(row.get(name))) for name in columns))
    out = console(200)
    if title:
        out.print(Text(title, "bold"))
    out.print(table if count else "None.")
    if count > MAX_SHOWN and not isinstance(result, Mapping):
        out.print(f"... and {count - MAX_SHOWN:,} more rows; --json gives all.")
