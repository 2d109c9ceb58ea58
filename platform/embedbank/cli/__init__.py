"""The `embedbank` command. Each command opens a store, calls one method and prints the result.

A new command is a function under `@command(app)` (commands.py) in the module of its subject. It imports heavy
libraries inside its body, so that `--help` stays quick.
"""

import atexit
import gc
import sys
import warnings
from typing import Annotated

import typer

from embedbank.cli import analysis, embeddings, models, monitoring, operations, pipelines, sharing, tables, training
from embedbank.errors import EmbedbankError

app = typer.Typer(
    help="Train, version and share ID embeddings without leaking the future.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in (pipelines, tables, training, models, monitoring, embeddings, analysis, sharing, operations):
    app.add_typer(commands.app)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"embedbank {version('embedbank')}")
        raise typer.Exit


@app.callback()
def _main_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Declare the options that come before a command."""


def main(arguments: list[str] | None = None) -> None:
    """Run a command line, by default this process's. An `EmbedbankError` becomes one message and exit status 1."""
    words = sys.argv[1:] if arguments is None else arguments
    if words[:1] == ["--store"]:  # It is an option of each command, but people also put it first.
        words = [*words[2:], *words[:2]]
    if arguments is None:  # The command owns the process. Collecting garbage while importing is a fifth of a short run.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        warnings.formatwarning = lambda message, *_: f"Warning: {message}\n"
    try:
        app(words, prog_name="embedbank")
    except EmbedbankError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(1)
