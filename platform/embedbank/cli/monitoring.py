"""Commands for running a model month after month."""

from typing import Annotated

import typer

from embedbank.cli.commands import Call, command
from embedbank.cli.models import Active, print_or_write
from embedbank.cli.options import Out, option, parse_value

app = typer.Typer(rich_help_panel="Models")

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
    print_or_write(call, labels.to_arrow(), out)
