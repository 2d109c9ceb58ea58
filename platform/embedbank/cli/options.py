"""Options that several commands take, and the parsing of their values."""

from collections.abc import Sequence
from typing import Annotated, Any

import typer

from embedbank.errors import InputError, shown


def option(help: str, *names: str, panel: str | None = None) -> typer.models.OptionInfo:
    """Declare an option whose default belongs to the library, and so is not shown in the help."""
    return typer.Option(*names, help=help, rich_help_panel=panel, show_default=False)


Owner = Annotated[str | None, option("The team that owns it.")]
Out = Annotated[
    str | None, option("A .parquet, .csv, .tsv or .jsonl file to write, or its s3:// or gs:// URL.", "--out", "-o")
]
Force = Annotated[
    bool, typer.Option("--force", help="Go ahead even if a following model or a granted team would suffer.")
]
Zone = Annotated[str | None, option("The zone of times that have none, such as Europe/Paris.", panel="Reading")]
Active = Annotated[
    str | None, option("Only entities with an event in this long before, such as 180d, or in a '{window: ...}'.")
]
Data = Annotated[
    str,
    typer.Argument(
        help="A file, folder or quoted glob, also as s3:// or gs://; or a database URL with --read query=SQL."
    ),
]


def given(**options: object) -> dict[str, Any]:
    """Keep the options that the user set, so that the library's own defaults hold for the rest."""
    return {name: value for name, value in options.items() if value is not None and value != []}


def pairs(option: str, texts: Sequence[str] | None) -> dict[str, str]:
    """Split the values of a repeated option such as `--map user_id=buyer_id`."""
    for text in texts or ():
        if "=" not in text:
            raise InputError(f"{option} takes NAME=VALUE; got {text!r}.")
    return dict(text.split("=", 1) for text in texts or ())


def parse_value(text: str | None) -> Any:
    """Parse a number, list or mapping typed on the command line, in YAML's syntax."""
    from embedbank.documents import load_yaml

    return None if text is None else load_yaml(text, f"The value {shown(text)}")
