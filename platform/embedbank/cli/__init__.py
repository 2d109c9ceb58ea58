"""The `embedbank` command. Each command opens a store, calls one method and prints the result."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from embedbank.cli import data, feast, models, operations, project, serving, sharing, training
from embedbank.errors import EmbedbankError
from embedbank.kernels import one_off

QUICK = (
    "add-features",
    "add-events",
    "training-set",
    "snapshot",
    "saved",
    "publish",
    "lookup",
    "neighbours",
    "export",
    "predict",
    "explain",
    "verify",
)
"""Commands that make only a few calls to compiled loops."""
WITH_TREES = ("fit", "predict", "explain")

app = typer.Typer(
    help="Train, version and share ID embeddings without leaking the future.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in (project, data, training, models, sharing, serving, feast, operations):
    app.add_typer(commands.app)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"embedbank {version('embedbank')}")
        raise typer.Exit


@app.callback()
def _start(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    if context.invoked_subcommand in QUICK:
        context.with_resource(one_off())


def _import_xgboost_alone() -> None:
    """XGBoost loads scikit-learn if it can, for wrappers that no command uses. That is a third of a short run."""
    sys.modules["sklearn"] = None  # type: ignore[assignment]
    try:
        import xgboost  # noqa: F401
    finally:
        del sys.modules["sklearn"]


def main(arguments: list[str] | None = None) -> None:
    words = sys.argv[1:] if arguments is None else arguments
    if words[:1] == ["--store"]:  # It is an option of each command, but people also put it first.
        words = [*words[2:], *words[:2]]
    if arguments is None:  # The process is ours. Looking for cycles among fresh imports is a fifth of a short run.
        gc.set_threshold(1_000_000 if words and words[0] in QUICK else 100_000)
        atexit.register(gc.freeze)
        if words and words[0] in WITH_TREES and "--help" not in words:
            _import_xgboost_alone()
    try:
        app(words, prog_name="embedbank")
    except EmbedbankError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(1)
