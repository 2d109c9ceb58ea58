"""Commands for teams, grants and the server."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from embedbank.cli.common import DEFAULT_STORE, JsonOption, StoreOption, open_store, show
from embedbank.serving.limits import BODY_BYTES, REQUESTS_PER_SECOND, Limits

PANEL = "Sharing"
app = typer.Typer()
team = typer.Typer(help="Add teams, and rotate or revoke their keys.", no_args_is_help=True)
app.add_typer(team, name="team", rich_help_panel=PANEL)

Team = Annotated[str, typer.Argument(help="The team's name.")]
Name = Annotated[str, typer.Argument(help="An embedding, table or model.")]
Kind = Annotated[Any, typer.Option(help="embedding, table or model, if two have the name.", parser=str, metavar="KIND")]


def _show_key(name: str, key: str, as_json: bool) -> None:
    if as_json:
        show({"team": name, "key": key}, as_json)
    else:
        typer.echo(f"The key of {name}, which will not be shown again:", err=True)
        typer.echo(key)


@team.command("add")
def add_team(
    name: Team,
    monitor: Annotated[bool, typer.Option("--monitor", help="Let it see every team's usage in /metrics.")] = False,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Add a team and print its key, once."""
    _show_key(name, open_store(store).add_team(name, monitor=monitor), as_json)


@team.command("rotate")
def rotate_key(name: Team, store: StoreOption = DEFAULT_STORE, as_json: JsonOption = False) -> None:
    """Print a new key for a team. The old one stops working."""
    _show_key(name, open_store(store).rotate_key(name), as_json)


@team.command("revoke")
def revoke_key(name: Team, store: StoreOption = DEFAULT_STORE, as_json: JsonOption = False) -> None:
    """Stop a team's key from working. Its grants stay."""
    open_store(store).revoke_key(name)
    show({"team": name, "key": "revoked"}, as_json)


@team.command("remove")
def remove_team(name: Team, store: StoreOption = DEFAULT_STORE, as_json: JsonOption = False) -> None:
    """Remove a team with its key and grants."""
    open_store(store).remove_team(name)
    show({"removed": name}, as_json)


@team.command("list")
def list_teams(store: StoreOption = DEFAULT_STORE, as_json: JsonOption = False) -> None:
    """List the teams with their grants and usage."""
    show(open_store(store).teams(), as_json)


@app.command(rich_help_panel=PANEL)
def grant(
    name: Name, team: Team, kind: Kind = None, store: StoreOption = DEFAULT_STORE, as_json: JsonOption = False
) -> None:
    """Let a team read an embedding, table or model over HTTP."""
    show(asdict(open_store(store).grant(name, team, kind=kind)) | {"granted_to": team}, as_json)


@app.command(rich_help_panel=PANEL)
def revoke(
    name: Name, team: Team, kind: Kind = None, store: StoreOption = DEFAULT_STORE, as_json: JsonOption = False
) -> None:
    """Take a grant back."""
    show(asdict(open_store(store).revoke(name, team, kind=kind)) | {"revoked_from": team}, as_json)


@app.command(rich_help_panel=PANEL)
def owner(
    name: Name, team: Team, kind: Kind = None, store: StoreOption = DEFAULT_STORE, as_json: JsonOption = False
) -> None:
    """Hand an embedding, table or model to a team."""
    show(asdict(open_store(store).set_owner(name, team, kind=kind)) | {"owner": team}, as_json)


@app.command(rich_help_panel=PANEL)
def serve(
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    host: Annotated[str, typer.Option(help="The address to bind. Put TLS in front of any but loopback.")] = "127.0.0.1",
    workers: Annotated[int, typer.Option(min=1, help="Processes. They share the vectors' memory.")] = 1,
    rate: Annotated[
        float, typer.Option(min=0.01, help="Requests a second for a team, in each worker.")
    ] = REQUESTS_PER_SECOND,
    max_body: Annotated[int, typer.Option(min=1, help="The largest request, in bytes.")] = BODY_BYTES,
    access_log: Annotated[bool, typer.Option("--access-log", help="Log each request.")] = False,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Serve the HTTP API and the explorer. A request needs a team's key."""
    from embedbank.serving import server

    opened = open_store(store)
    if not opened.teams():
        typer.echo(
            "There is no team yet, so every request is refused. Make a key with `embedbank team add NAME`.", err=True
        )
    server.serve(
        opened.root, host=host, port=port, workers=workers, limits=Limits(max_body, rate), access_log=access_log
    )
