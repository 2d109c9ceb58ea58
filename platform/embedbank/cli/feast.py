"""The command that serves Feast clients from Redis."""

from dataclasses import asdict
from typing import Annotated

import typer

from embedbank.cli.common import DEFAULT_STORE, JsonOption, StoreOption, open_store, show

app = typer.Typer()


@app.command(rich_help_panel="Operations")
def materialize(
    refs: Annotated[
        list[str] | None,
        typer.Argument(help="Tables, embeddings or versions such as user@3. Default: all tables and embeddings."),
    ] = None,
    redis: Annotated[
        str | None, typer.Option(help="HOST:PORT and any options, as in Feast. Default: the one given last.")
    ] = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Write current values to Feast's Redis online store, for stock Feast clients."""
    results = open_store(store).materialize(*refs or (), redis=redis)
    show([asdict(result) for result in results], as_json)
