"""Commands for running a model month after month."""

from typing import Annotated

import typer

from embedbank.cli.commands import Call, command
from embedbank.cli.options import Active, Out, option, parse_value

app = typer.Typer(rich_help_panel="Models")

ALERT_STATUS = 3
"""The exit status for an open alert. 1 is an error, and 2 a wrong command line."""

Calendar = Annotated[str | None, option("The zone of the calendar, and of times that name none.")]


@command(app)
def make_labels(
    call: Call,
    outcome: Annotated[
        list[str], typer.Argument(help="A window, such as '{window: orders, by: user_id, over: 90d, name: bought}'.")
    ],
    every: Annotated[str, option("How often to cut off: week, month, quarter, or a duration such as 14d.")],
    active: Active = None,
    positive: Annotated[str | None, option("Make the outcome true or false, such as '== 0' or '>= 100'.")] = None,
    start: Annotated[str | None, option("The first cut-off.")] = None,
    end: Annotated[str | None, option("No cut-off is later than this.")] = None,
    complete_at: Annotated[str | None, option("The table has all events before this time.")] = None,
    allow_stale: Annotated[bool, typer.Option("--allow-stale", help="Keep outcomes that overlap a hole.")] = False,
    out: Out = None,
    timezone: Calendar = None,
) -> None:
    """Make labels from what each entity did after regular cut-offs."""
    test = positive if positive is None or positive.lstrip().startswith(tuple("<>=!")) else parse_value(positive)
    labels = call.store.make_labels(**call.arguments(positive=test, out=None))
    call.show_or_write(labels.to_arrow(), out)


@command(app, reads_files=True)
def monitor(
    call: Call,
    model: Annotated[str, typer.Argument(help="A model: churn for all its versions, or churn@2.")],
    labels: Annotated[str | None, typer.Argument(help="Labels with the outcomes that are known by now.")] = None,
    every: Annotated[str | None, option("The periods: month (the default), week, day, or a duration.")] = None,
    start: Annotated[str | None, option("A time in the first period.")] = None,
    at: Annotated[str | None, option("When to look from, such as now. The default is where the data ends.")] = None,
    html: Annotated[str | None, option("Also write a page with charts to this file.")] = None,
    timezone: Calendar = None,
) -> None:
    """Check a model's tables, drift and realised metric in each period. Exits with 3 while an alert is open."""
    found = call.store.monitor(**call.arguments(html=None))
    call.show_report(found, html)
    if not found.ok:
        raise typer.Exit(ALERT_STATUS)
