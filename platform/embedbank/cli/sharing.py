"""Commands for teams, grants and the server."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from embedbank.cli.commands import Call, command
from embedbank.serving.limits import BODY_BYTES, REQUESTS_PER_SECOND, Limits

app = typer.Typer(rich_help_panel="Sharing")
team = typer.Typer(help="Add teams, and rotate or revoke their keys.", no_args_is_help=True)
app.add_typer(team, name="team", rich_help_panel="Sharing")

Team = Annotated[str, typer.Argument(help="The team's name.")]
Name = Annotated[str, typer.Argument(help="An embedding, table or model.")]
Kind = Annotated[Any, typer.Option(help="embedding, table or model, if two have the name.", parser=str, metavar="KIND")]
AnySpace = Annotated[bool, typer.Option("--force", help="Even if the team then gets vectors of another space.")]


def _show_key(call: Call, name: str, key: str) -> None:
    if call.as_json:
        call.show({"team": name, "key": key})
    else:
        typer.echo(f"The key of {name}, which will not be shown again:", err=True)
        typer.echo(key)


@command(team, "add")
def add_team(
    call: Call,
    name: Team,
    monitor: Annotated[bool, typer.Option("--monitor", help="Let it see every team's usage in /metrics.")] = False,
) -> None:
    """Add a team and print its key, once."""
    _show_key(call, name, call.store.add_team(name, monitor=monitor))


@command(team, "rotate")
def rotate_key(call: Call, name: Team) -> None:
    """Print a new key for a team. The old one stops working."""
    _show_key(call, name, call.store.rotate_key(name))


@command(team, "revoke")
def revoke_key(call: Call, name: Team) -> None:
    """Stop a team's key from working. Its grants stay."""
    call.store.revoke_key(name)
    call.show({"team": name, "key": "revoked"})


@command(team, "remove")
def remove_team(call: Call, name: Team) -> None:
    """Remove a team with its key, grants and pins."""
    call.store.remove_team(name)
    call.show({"removed": name})


@command(team, "list")
def list_teams(call: Call) -> None:
    """List the teams with what they own, their grants and pins, and their usage."""
    call.show(call.store.teams())


@command(app)
def grant(call: Call, name: Name, team: Team, kind: Kind = None) -> None:
    """Let a team read an embedding, table or model over HTTP."""
    call.show(asdict(call.store.grant(name, team, kind=kind)) | {"granted_to": team})


@command(app)
def revoke(call: Call, name: Name, team: Team, kind: Kind = None) -> None:
    """Take a grant back."""
    call.show(asdict(call.store.revoke(name, team, kind=kind)) | {"revoked_from": team})


@command(app)
def owner(call: Call, name: Name, team: Team, kind: Kind = None) -> None:
    """Hand an embedding, table or model to a team."""
    call.show(asdict(call.store.set_owner(name, team, kind=kind)) | {"owner": team})


@command(app)
def readers(call: Call, name: Name, kind: Kind = None) -> None:
    """List the teams, models, training sets and encoders that read an embedding, table or model."""
    call.show(call.store.readers(name, kind=kind))


@command(app)
def pin(
    call: Call,
    ref: Annotated[str, typer.Argument(help="user for its current release, or user@r12.")],
    team: Team,
    force: AnySpace = False,
) -> None:
    """Keep serving a team one release of an embedding, and keep its versions from gc."""
    call.show(asdict(call.store.pin(ref, team, force=force)))


@command(app)
def unpin(
    call: Call, name: Annotated[str, typer.Argument(help="An embedding.")], team: Team, force: AnySpace = False
) -> None:
    """Serve a team the current release again."""
    call.store.unpin(name, team, force=force)
    call.show({"name": name, "unpinned_for": team})


@command(app, json=False)
def serve(
    call: Call,
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    host: Annotated[str, typer.Option(help="The address to bind. Put TLS in front of any but loopback.")] = "127.0.0.1",
    workers: Annotated[int, typer.Option(min=1, help="Processes. They share the vectors' memory.")] = 1,
    rate: Annotated[
        float, typer.Option(min=0.01, help="Requests a second for a team, in each worker.")
    ] = REQUESTS_PER_SECOND,
    max_body: Annotated[int, typer.Option(min=1, help="The largest request, in bytes.")] = BODY_BYTES,
    access_log: Annotated[bool, typer.Option("--access-log", help="Log each request.")] = False,
) -> None:
    """Serve the HTTP API and the explorer. A request needs a team's key."""
    from embedbank.serving import server

    if not call.store.teams():
        typer.echo(
            "There is no team yet, so every request is refused. Make a key with `embedbank team add NAME`.", err=True
        )
    limits = Limits(max_body, rate)
    server.serve(call.store.root, host=host, port=port, workers=workers, limits=limits, access_log=access_log)
