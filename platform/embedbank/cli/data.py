"""Commands for tables and training sets."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from embedbank import progress
from embedbank.cli.common import (
    DEFAULT_STORE,
    JsonOption,
    Out,
    Owner,
    StoreOption,
    given,
    open_store,
    option,
    pairs,
    show,
)
from embedbank.cli.reading import Zone, reads_files

if TYPE_CHECKING:
    from embedbank.joins.training_sets.result import TrainingSet
    from embedbank.tables.revisions import Table

app = typer.Typer()


Name = Annotated[str, typer.Argument(help="The table's name.")]
Data = Annotated[str, typer.Argument(help="A file, a quoted glob, or a database URL with --read query=SQL.")]
KnownAt = Annotated[str | None, option("The column that says when each row became known.")]
Delay = Annotated[str | None, option("How long after its time a row is known, such as 1d.")]
Mode = Annotated[str | None, option("append or replace, if the table exists.")]
Features = Annotated[
    list[str],
    option(
        "usage:minutes, 'usage:*', user, user@3, or '{window: tickets, by: user_id}'; repeatable.", "--feature", "-f"
    ),
]
FullNames = Annotated[bool, typer.Option("--full-names", help="Name columns table__column.")]


def _described(table: "Table") -> dict[str, Any]:
    definition = table.definition
    return {
        "table": table.name,
        "revision": table.revision,
        "kind": definition.kind,
        "rows": table.rows,
        "keys": definition.keys,
        "time": definition.time,
        "columns": table.feature_columns,
    }


@app.command(rich_help_panel="Tables and training sets")
@reads_files
def add_features(
    name: Name,
    data: Data,
    key: Annotated[list[str] | None, option("The key column; repeat it for a composite key.")] = None,
    time: Annotated[str | None, option("The time column. Without one the table is static.")] = None,
    known_at: KnownAt = None,
    delay: Delay = None,
    ttl: Annotated[str | None, option("How long a row stays valid, such as 90d.")] = None,
    mode: Mode = None,
    owner: Owner = None,
    timezone: Zone = None,
    store: StoreOption = DEFAULT_STORE,
    json: JsonOption = False,
    **reading: Any,
) -> None:
    """Store snapshots of entities."""
    options = given(
        key=key, time=time, known_at=known_at, delay=delay, ttl=ttl, mode=mode, owner=owner, timezone=timezone
    )
    table = open_store(store).add_features(name, data, **options, **reading)
    show(_described(table), json)


@app.command(rich_help_panel="Tables and training sets")
@reads_files
def add_events(
    name: Name,
    data: Data,
    ids: Annotated[list[str] | None, option("An ID column; repeatable.", "--id", "--ids")] = None,
    time: Annotated[str | None, option("The column that says when each event happened.")] = None,
    known_at: KnownAt = None,
    delay: Delay = None,
    mode: Mode = None,
    owner: Owner = None,
    timezone: Zone = None,
    store: StoreOption = DEFAULT_STORE,
    json: JsonOption = False,
    **reading: Any,
) -> None:
    """Store things that happened, for windows, pooled history and trainers."""
    options = given(ids=ids, time=time, known_at=known_at, delay=delay, mode=mode, owner=owner, timezone=timezone)
    table = open_store(store).add_events(name, data, **options, **reading)
    show(_described(table), json)


@app.command(rich_help_panel="Tables and training sets")
def tables(store: StoreOption = DEFAULT_STORE, json: JsonOption = False) -> None:
    """List the tables."""
    show([_described(table) for table in open_store(store).tables()], json)


@app.command(rich_help_panel="Tables and training sets")
@reads_files
def training_set(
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
    store: StoreOption = DEFAULT_STORE,
    json: JsonOption = False,
    **reading: Any,
) -> None:
    """Join features to labels, each row as of its own time."""
    options = given(time=time, at=at, save=save, engine=engine, timezone=timezone) | reading
    table = open_store(store).training_set(
        labels,
        features=features,
        keys=pairs("--map", keys),
        full_names=full_names,
        allow_leakage=allow_leakage,
        **options,
    )
    _deliver(table, out, json, summary=save is not None)


@app.command(rich_help_panel="Tables and training sets")
def snapshot(
    features: Features,
    at: Annotated[str | None, option("The time to look from. The default is now.")] = None,
    out: Out = None,
    full_names: FullNames = False,
    store: StoreOption = DEFAULT_STORE,
    json: JsonOption = False,
) -> None:
    """Give the features of every entity as of one time."""
    _deliver(open_store(store).snapshot(features, at=at, full_names=full_names), out, json)


@app.command(rich_help_panel="Tables and training sets")
def saved(
    ref: Annotated[str | None, typer.Argument(help="A name, or name@number. Without it, list them.")] = None,
    rebuild: Annotated[bool, typer.Option("--rebuild", help="Join it again from its manifest.")] = False,
    out: Out = None,
    store: StoreOption = DEFAULT_STORE,
    json: JsonOption = False,
) -> None:
    """List the saved training sets, or read or rebuild one."""
    if ref is None:
        manifests = open_store(store).saved_training_sets()
        show([{"ref": one["ref"], "rows": one["rows"], "features": list(one["coverage"])} for one in manifests], json)
    else:
        _deliver(open_store(store).saved_training_set(ref, rebuild=rebuild), out, json)


def _deliver(table: "TrainingSet", out: Path | None, as_json: bool, *, summary: bool = False) -> None:
    """Print the rows; or, if they go elsewhere, how well each feature covers them."""
    if out is None and not summary:
        show(table.to_arrow(), as_json)
        return
    if out is not None:
        with progress.shown():
            table.to_file(out)
    place = str(out or table.manifest["ref"])
    if as_json:
        show({"rows": len(table), "written": place, "coverage": table.coverage}, as_json)
    else:
        coverage = [{"feature": name, **counts} for name, counts in table.coverage.items()]
        show(coverage, as_json, f"{len(table):,} rows written to {place}")
