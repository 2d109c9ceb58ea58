"""Lists and dicts that a notebook shows as tables."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape
from typing import Any, TypeVar

MAX_ROWS = 200
T = TypeVar("T")


class Listing(list[T]):
    """A list whose items are shown as the rows that `describe` gives. By default they are dicts already."""

    def __init__(self, items: Iterable[T] = (), describe: Callable[[Any], Mapping[str, object]] = dict) -> None:
        super().__init__(items)
        self._describe = describe

    def _repr_html_(self) -> str:
        return html_table([self._describe(item) for item in self])


class Sections(dict[str, Any]):
    """A dict of plain values and of lists of dicts. Each such list is shown as a table of its own."""

    def _repr_html_(self) -> str:
        lists = {name: rows for name, rows in self.items() if isinstance(rows, list)}
        head = html_table([{name: value for name, value in self.items() if name not in lists}])
        return head + "".join(f"<h4>{escape(name)}</h4>{html_table(rows)}" for name, rows in lists.items() if rows)


def html_table(rows: Sequence[Mapping[str, object]]) -> str:
    """Write dicts as the rows of a table. Their text stays text."""
    if not rows:
        return "<p>None.</p>"
    columns = list(dict.fromkeys(name for row in rows for name in row))
    head = "".join(f"<th>{escape(name)}</th>" for name in columns)
    body = "".join(f"<tr>{''.join(_cell(row.get(name)) for name in columns)}</tr>" for row in rows[:MAX_ROWS])
    more = f"<p>... and {len(rows) - MAX_ROWS:,} more.</p>" if len(rows) > MAX_ROWS else ""
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{more}"


def _cell(value: object) -> str:
    align = "right" if isinstance(value, int | float) else "left"
    return f'<td style="text-align: {align}; white-space: pre-line">{escape(cell_text(value))}</td>'


def cell_text(value: object) -> str:
    """Format one value: numbers rounded, long lists cut short, and control characters escaped."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}"
    if isinstance(value, list | tuple):
        return ", ".join(map(cell_text, value[:8])) + (f", ... ({len(value)} in all)" if len(value) > 8 else "")
    if isinstance(value, Mapping):
        return ", ".join(f"{name}: {cell_text(item)}" for name, item in value.items())
    return "" if value is None else "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(value))
