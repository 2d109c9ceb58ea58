"""Progress of long work. The library reports it; whoever wants it shown installs a display."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_display: ContextVar["Progress | None"] = ContextVar("display", default=None)


@contextmanager
def shown() -> Iterator[None]:
    """Draw a bar on standard error for each task that starts inside this block."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as display:
        token = _display.set(display)
        try:
            yield
        finally:
            _display.reset(token)


@contextmanager
def task(description: str, total: float | None = None) -> Iterator[Callable[..., None]]:
    """Report one piece of work. Call the yielded function, with an amount or without, to advance it."""
    display = _display.get()
    if display is None:
        yield lambda amount=1: None
        return
    bar = display.add_task(description, total=total)
    try:
        yield lambda amount=1: display.advance(bar, amount)
    finally:
        display.remove_task(bar)
