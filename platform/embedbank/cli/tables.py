"""Commands for tables and training sets."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

import embedbank as eb
from embedbank import progress
from embedbank.cli.commands import Call, command
from embedbank.cli.options import Data, Out, Owner, Zone, option, pairs, parse_value
from embedbank.notebook import cell_text

if TYPE_CHECKING:
    from embedbank.tables.revisions import Table

app = typer.Typer(rich_help_panel="Tables and training sets")


Name = Annotated[str, typer.Argument(help="The table's name.")]
KnownAt = Annotated[str | None, option("The column that says when each row became known.")]
Delay = Annotated[str | None, option("How long after its time a row is known, such as 1d.")]
Mode = Annotated[str | None, option("append or replace, if the table exists; or sync, with --unique.")]
Unique = Annotated[
    list[str] | None, option("A row's ID, by which later rows replace it; repeat it for several columns.")
]
Join = Annotated[
    list[str] | None,
    option("A column to take from another table: orders:time, or '{table: orders, columns: time, key: ref}'."),
]
Features = Annotated[
    list[str],
    option(
        "usage:minutes, 'usage:*', user, user@3, or '{window: tickets, by: user_id}'; repeatable.", "--feature", "-f"
    ),
]
FullNames = Annotated[bool, typer.Option("--full-names", help="Name columns table__column.")]


def _add(call: Call, add: Callable[..., "Table"], join: list[str] | None) -> None:
    """Write a table, and print it. What the write has to say goes to standard error."""
    items = [parse_value(item) if item.lstrip().startswith("{") else item for item in join or ()]
    with warnings.catch_warnings(record=True, action="always", category=eb.TableWarning) as notices:
        table = add(**call.arguments(join=items))
    for notice in notices:
        typer.echo(cell_text(notice.message), err=True)
    replaced = {"replaced": table.stored_rows - table.rows} if table.definition.unique else {}
    call.show(table.summary() | replaced)


@command(app, reads_files=True, short=True)
def add_features(
    call: Call,
    name: Name,
    data: Data,
    key: Annotated[list[str] | None, option("The key column; repeat it for a composite key.")] = None,
    time: Annotated[str | None, option("The time column. Without one the table is static.")] = None,
    known_at: KnownAt = None,
    delay: Delay = None,
    ttl: Annotated[str | None, option("How long a row stays valid, such as 90d.")] = None,
    unique: Unique = None,
    join: Join = None,
    mode: Mode = None,
    owner: Owner = None,
    timezone: Zone = None,
) -> None:
    """Store snapshots of entities."""
    _add(call, call.store.add_features, join)


@command(app, reads_files=True, short=True)
def add_events(
    call: Call,
    name: Name,
    data: Data,
    ids: Annotated[list[str] | None, option("An ID column; repeatable.", "--id", "--ids")] = None,
    time: Annotated[str | None, option("The column that says when each event happened.")] = None,
    known_at: KnownAt = None,
    delay: Delay = None,
    unique: Unique = None,
    join: Join = None,
    mode: Mode = None,
    owner: Owner = None,
    timezone: Zone = None,
) -> None:
    """Store things that happened, for windows, pooled history and trainers."""
    _add(call, call.store.add_events, join)


@command(app)
def tables(call: Call) -> None:
    """List the tables."""
    call.show([table.summary() for table in call.store.tables()])


@command(app, reads_files=True, short=True)
def training_set(
    call: Call,
    labels: Data,
    features: Features,
    time: Annotated[str | None, option("The labels' time column.")] = None,
    at: Annotated[str | None, option("One time for all rows, in place of --time.")] = None,
    out: Out = None,
    save: Annotated[str | None, option("Keep it in the store under this name.")] = None,
    keys: Annotated[list[str] | None, option("Match a key with another column: user_id=buyer_id.", "--map")] = None,
    full_names: FullNames = False,
    allow_leakage: Annotated[
        bool, typer.Option("--allow-leakage", help="Join pinned versions to earlier rows.")
    ] = False,
    engine: Annotated[str | None, option("local, or ray for a cluster.")] = None,
    timezone: Zone = None,
) -> None:
    """Join features to labels, each row as of its own time."""
    table = call.store.training_set(**call.arguments(keys=pairs("--map", keys), out=None))
    _show_training_set(call, table, out, summary=save is not None)


@command(app, short=True)
def snapshot(
    call: Call,
    features: Features,
    at: Annotated[str | None, option("The time to look from. The default is now.")] = None,
    out: Out = None,
    full_names: FullNames = False,
) -> None:
    """Give the features of every entity as of one time."""
    _show_training_set(call, call.store.snapshot(features, at=at, full_names=full_names), out)


@command(app, short=True)
def saved(
    call: Call,
    ref: Annotated[str | None, typer.Argument(help="A name, or name@number. Without it, list them.")] = None,
    rebuild: Annotated[bool, typer.Option("--rebuild", help="Join it again from its manifest.")] = False,
    out: Out = None,
) -> None:
    """List the saved training sets, or read or rebuild one."""
    if ref is None:
        manifests = call.store.saved_training_sets()
        call.show([{"ref": one["ref"], "rows": one["rows"], "features": list(one["coverage"])} for one in manifests])
    else:
        _show_training_set(call, call.store.saved_training_set(ref, rebuild=rebuild), out)


def _show_training_set(call: Call, table: "eb.TrainingSet", out: str | None, *, summary: bool = False) -> None:
    """Print the rows; or, if they go elsewhere, how well each feature covers them."""
    if out is None and not summary:
        call.show(table.to_arrow())
        return
    if out is not None:
        with progress.shown():
            table.to_file(out)
    place = str(out or table.manifest["ref"])
    if call.as_json:
        call.show({"rows": len(table), "written": place, "coverage": table.coverage})
    else:
        coverage = [{"feature": name, **counts} for name, counts in table.coverage.items()]
        call.show(coverage, f"{len(table):,} rows written to {place}")
