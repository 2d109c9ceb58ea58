"""Commands that look after a store: verify, gc, backup and restore."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from embedbank.cli.common import DEFAULT_STORE, JsonOption, StoreOption, open_store, show

PANEL = "Operations"
app = typer.Typer()


@app.command(rich_help_panel=PANEL)
def verify(
    backup: Annotated[Path | None, typer.Option(metavar="DIR", help="Replace damaged files from this backup.")] = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Check every file against its checksum and rebuild caches. Exits with 1 if a problem remains."""
    found = open_store(store).verify(backup=backup)
    if as_json:
        show({"ok": found.ok} | asdict(found), as_json)
    else:
        verdict = "the store is whole" if found.ok else "mend it with `embedbank verify --backup DIR`"
        typer.echo("\n".join([*found.repairs, *found.problems, f"Checked {found.files:,} files; {verdict}."]))
    raise typer.Exit(0 if found.ok else 1)


@app.command(rich_help_panel=PANEL)
def gc(
    older_than: Annotated[str, typer.Option(help="How long a thing must have been out of use; 0 for all.")] = "1h",
    keep_releases: Annotated[
        int | None, typer.Option(min=0, help="How many rollbacks stay possible for each embedding. Default: all.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be removed.")] = False,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Remove the revisions, versions, files and caches that nothing needs."""
    removed = open_store(store).gc(older_than=older_than, keep_releases=keep_releases, dry_run=dry_run)
    show(asdict(removed), as_json, "Would remove" if dry_run else "Removed")
    if removed.waiting_bytes and not as_json:
        typer.echo(f"The waiting bytes were in use within {older_than}. --older-than 0 removes them too.")


@app.command(rich_help_panel=PANEL)
def backup(
    folder: Annotated[Path, typer.Argument(help="A new folder for the backup.")],
    link_from: Annotated[
        Path | None, typer.Option(metavar="DIR", help="An earlier backup to share unchanged files with.")
    ] = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Copy the store as it is now, while it stays in use."""
    show(asdict(open_store(store).backup(folder, link_from=link_from)), as_json, "Backed up")


@app.command(rich_help_panel=PANEL)
def restore(
    backup: Annotated[Path, typer.Argument(help="A folder that `embedbank backup` made.")],
    folder: Annotated[Path, typer.Argument(help="A new folder for the store.")],
    catalog: Annotated[str | None, typer.Option(metavar="URL", help="An empty PostgreSQL database.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Make a store from a backup."""
    from embedbank.store import Store

    show({"store": Store.restore(backup, folder, catalog=catalog).root}, as_json, "Restored")


@app.command(rich_help_panel=PANEL)
def delete(
    kind: Annotated[str, typer.Argument(help="table, embedding, model or training-set.")],
    ref: Annotated[str, typer.Argument(help="Its name; or name@number for an earlier model or training set.")],
    store: StoreOption = DEFAULT_STORE,
    json: JsonOption = False,
) -> None:
    """Delete something that nothing else reads. The next gc frees its files."""
    chosen: Any = kind.replace("-", "_")
    open_store(store).delete(chosen, ref)
    show({"deleted": ref, "kind": chosen}, json)
