"""The `embedbank` command. Each command opens a store, calls one method and prints the result."""

import sys

import typer

from embedbank.cli import data, feast, models, operations, project, serving, sharing, training
from embedbank.errors import EmbedbankError

app = typer.Typer(
    help="Train, version and share ID embeddings without leaking the future.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in (project, data, training, models, sharing, serving, feast, operations):
    app.add_typer(commands.app)


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="embedbank")
    except EmbedbankError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(1)
