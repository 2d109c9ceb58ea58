"""Commands that look after a store: materialize, verify, gc, backup, restore and delete."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import embedbank as eb
from embedbank.cli.commands import Call, command

app = typer.Typer(rich_help_panel="Operations")


@command(app)
def materialize(
    call: Call,
    refs: Annotated[
        list[str] | None,
        typer.Argument(help="Tables, embeddings or versions such as user@3. Default: all tables and embeddings."),
    ] = None,
    redis: Annotated[
        str | None, typer.Option(help="HOST:PORT and any options, as in Feast. Default: the one given last.")
    ] = None,
) -> None:
    """Write current values to Feast's Redis online store, for stock Feast clients."""
    results = call.store.materialize(*refs or (), redis=redis)
    call.show([asdict(result) for result in results])


@command(app, short=True)
def verify(
    call: Call,
    backup: Annotated[str | None, typer.Option(metavar="DIR", help="Replace damaged files from this backup.")] = None,
) -> None:
    """Check every file against its checksum and rebuild caches. Exits with 1 if a problem remains."""
    found = call.store.verify(backup=backup)
    if call.as_json:
        call.show({"ok": found.ok} | asdict(found))
    else:
        verdict = "the store is whole" if found.ok else "mend it with `embedbank verify --backup DIR`"
        typer.echo("\n".join([*found.repairs, *found.problems, f"Checked {found.files:,} files; {verdict}."]))
    raise typer.Exit(0 if found.ok else 1)


@command(app)
def gc(
    call: Call,
    older_than: Annotated[str, typer.Option(help="How long a thing must have been out of use; 0 for all.")] = "1h",
    keep_releases: Annotated[
        int | None, typer.Option(min=0, help="How many rollbacks stay possible for each embedding. Default: all.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be removed.")] = False,
) -> None:
    """Remove the revisions, versions, files and caches that nothing needs."""
    removed = call.store.gc(**call.arguments())
    call.show(asdict(removed), "Would remove" if dry_run else "Removed")
    if removed.waiting_bytes and not call.as_json:
        typer.echo(f"The waiting bytes were in use within {older_than}. --older-than 0 removes them too.")


@command(app)
def backup(
    call: Call,
    folder: Annotated[str, typer.Argument(help="A new folder for the backup, or its s3:// or gs:// URL.")],
    link_from: Annotated[
        Path | None, typer.Option(metavar="DIR", help="An earlier backup to share unchanged files with.")
    ] = None,
) -> None:
    """Copy the store as it is now, while it stays in use."""
    call.show(asdict(call.store.backup(folder, link_from=link_from)), "Backed up")


@command(app, store=False)
def restore(
    call: Call,
    backup: Annotated[str, typer.Argument(help="A folder or URL that `embedbank backup` made.")],
    folder: Annotated[Path, typer.Argument(help="A new folder for the store.")],
    catalog: Annotated[str | None, typer.Option(metavar="URL", help="An empty PostgreSQL database.")] = None,
) -> None:
    """Make a store from a backup."""
    call.show({"store": eb.Store.restore(backup, folder, catalog=catalog).root}, "Restored")


@command(app)
def delete(
    call: Call,
    kind: Annotated[str, typer.Argument(help="table, embedding, model or training-set.")],
    ref: Annotated[str, typer.Argument(help="Its name; or name@number for an earlier model or training set.")],
) -> None:
    """Delete something that nothing else reads. The next gc frees its files."""
    chosen: Any = kind.replace("-", "_")
    call.store.delete(chosen, ref)
    call.show({"deleted": ref, "kind": chosen})
