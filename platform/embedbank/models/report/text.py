"""A report in a terminal, printed with Rich."""

from collections.abc import Iterator

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from embedbank.models.report.data import ReportData
from embedbank.models.report.summary import summary
from embedbank.models.report.tables import TextTable, tables

UNWRAPPED_WIDTH = 20
"""Rows whose names are this short, as those of models and periods are, keep them on one line."""


def for_terminal(model: str, report: ReportData) -> Iterator[RenderableType]:
    """The summary, the brief tables and the notes."""
    yield Text(model, "bold")
    yield from map(Text, summary(report))
    for table in tables(report, brief=True):
        yield from terminal_table(table)
    yield from (Text(f"\nNote: {note}") for note in report.notes)


def terminal_table(table: TextTable) -> Iterator[RenderableType]:
    """A table with its title and caption. What is too long for its column wraps, and is never cut."""
    shown = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for place, name in enumerate(table.header):
        shown.add_column(Text(name), justify="left" if place in table.word_columns else "right", overflow="fold")
    shown.columns[0].no_wrap = all(Text(row[0]).cell_len <= UNWRAPPED_WIDTH for row in table.rows)
    for place, row in enumerate(table.rows):
        shown.add_row(*map(Text, row), style="bold" if place == table.bold_row else None)
    yield Text(f"\n{table.title}", "bold")
    yield shown
    if table.caption:
        yield Text(table.caption, "dim")
