"""Commands that look after a store: materialize, verify, gc, backup, restore, delete and erase."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import embedbank as eb
from embedbank.cli.commands import Call, command
from embedbank.errors import InputError

if TYPE_CHECKING:
    from embedbank.lifecycle.erasure.receipt import Receipt

app = typer.Typer(rich_help_panel="Operations")

DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say where the keys are.")]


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


@command(app, reads_files=True)
def erase(
    call: Call,
    column: Annotated[str, typer.Argument(help="The ID column, such as customer_id.")],
    keys: Annotated[list[str] | None, typer.Argument(help="One key or several.", show_default=False)] = None,
    file: Annotated[str | None, typer.Option(help="A data file with the keys in that column.")] = None,
    also: Annotated[list[str] | None, typer.Option(help="Another name of the column; repeatable.")] = None,
    dry_run: DryRun = False,
) -> None:
    """Remove keys from everything in the store, for good, and keep them out of later writes."""
    from embedbank.tables.reading import read

    if bool(keys) == bool(file):
        raise InputError("Give the keys to erase either as arguments or with --file.")
    given = read(file, ids=[column], **call.reading)[column] if file else keys
    _show_receipt(call, call.store.erase([column, *(also or ())], given, dry_run=dry_run))


@command(app, short=True)
def erasures(call: Call) -> None:
    """List the erasures. Keep the output of --json with your backups, to replay it after a restore."""
    receipts = call.store.erasures()
    if call.as_json:
        call.show([asdict(receipt) for receipt in receipts])
        return
    fields = ("id", "erased_at", "columns", "keys", "notes")
    call.show([{name: getattr(receipt, name) for name in fields} for receipt in receipts])


@command(app)
def replay_erasures(
    call: Call,
    source: Annotated[Path, typer.Argument(help="Another store, or a file from `embedbank erasures --json`.")],
    dry_run: DryRun = False,
) -> None:
    """Repeat the erasures that this store lacks, as after restoring an older backup."""
    receipt = call.store.replay_erasures(source, dry_run=dry_run)
    if receipt is None:
        call.show({"replayed": 0})
    else:
        _show_receipt(call, receipt)


def _show_receipt(call: Call, receipt: "Receipt") -> None:
    if call.as_json:
        call.show(asdict(receipt))
        return
    call.show([asdict(place) for place in receipt.places], receipt.title)
    for note in receipt.notes:
        typer.echo(f"Note: {note}")
