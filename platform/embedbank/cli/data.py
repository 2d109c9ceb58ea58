"""Commands for tables and training sets."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from embedbank import progress
from embedbank.cli.common import DEFAULT_STORE, JsonOption, StoreOption, given, open_store, pairs, parse_value, show

if TYPE_CHECKING:
    from embedbank.joins.results import TrainingSet
    from embedbank.tables.revisions import Table

app = typer.Typer()


def _text(help: str, *names: str, panel: str | None = None) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, show_default=False)


Name = Annotated[str, typer.Argument(help="The table's name.")]
Data = Annotated[str, typer.Argument(help="A file, a quoted glob, or a database URL with --read query=SQL.")]
KnownAt = Annotated[str | None, _text("The column that says when each row became known.")]
Delay = Annotated[str | None, _text("How long after its time a row is known, such as 1d.")]
Mode = Annotated[str | None, _text("append or replace, if the table exists.")]
Owner = Annotated[str | None, _text("The team that owns it.")]
Zone = Annotated[str | None, _text("The zone of times that have none, such as Europe/Paris.", panel="Reading")]
TimeFormat = Annotated[str | None, _text("How times are written, such as '%d/%m/%Y %H:%M'.", panel="Reading")]
Nulls = Annotated[list[str] | None, _text("Text that means a missing value; repeatable.", "--null", panel="Reading")]
Encoding = Annotated[str | None, _text("The file's encoding, such as gbk or cp1252.", panel="Reading")]
Reading = Annotated[
    list[str] | None,
    _text("Another reading option, as NAME=VALUE: sheet, decimal, query...", "--read", panel="Reading"),
]
Features = Annotated[
    list[str],
    _text(
        "usage:minutes, 'usage:*', user, user@3, or '{window: tickets, by: user_id}'; repeatable.", "--feature", "-f"
    ),
]
Out = Annotated[Path | None, _text("A .parquet, .csv, .tsv or .jsonl file to write.", "--out", "-o")]
FullNames = Annotated[bool, typer.Option("--full-names", help="Name columns table__column.")]


def reading(
    time_format: str | None, nulls: list[str] | None, encoding: str | None, others: list[str] | None
) -> dict[str, Any]:
    """The reading options of a command, as the library takes them."""
    typed = ("skip_rows", "types")
    options = {name: parse_value(text) if name in typed else text for name, text in pairs("--read", others).items()}
    return given(time_format=time_format, null_values=nulls, encoding=encoding) | options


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
def add_features(
    name: Name,
    data: Data,
    key: Annotated[list[str] | None, _text("The key column; repeat it for a composite key.")] = None,
    time: Annotated[str | None, _text("The time column. Without one the table is static.")] = None,
    known_at: KnownAt = None,
    delay: Delay = None,
    ttl: Annotated[str | None, _text("How long a row stays valid, such as 90d.")] = None,
    mode: Mode = None,
    owner: Owner = None,
    timezone: Zone = None,
    time_format: TimeFormat = None,
    null: Nulls = None,
    encoding: Encoding = None,
    read: Reading = None,
    store: StoreOption = DEFAULT_STORE,
    json: JsonOption = False,
) -> None:
    """Store snapshots of entities."""
    options = given(
        key=key, time=time, known_at=known_at, delay=delay, ttl=ttl, mode=mode, owner=owner, timezone=timezone
    )
    table = open_store(store).add_features(name, data, **options, **reading(time_format, null, encoding, read))
    show(_described(table), json)


@app.command(rich_help_panel="Tables and training sets")
def add_events(
    name: Name,
    data: Data,
    ids: Annotated[list[str] | None, _text("An ID column; repeatable.", "--id", "--ids")] = None,
    time: Annotated[str | None, _text("The column that says when each event happened.")] = None,
    known_at: KnownAt = None,
    delay: Delay = None,
    mode: Mode = None,
    owner: Owner = None,
    timezone: Zone = None,
    time_format: TimeFormat = None,
    null: Nulls = None,
    encoding: Encoding = None,
    read: Reading = None,
    store: StoreOption = DEFAULT_STORE,
    json: JsonOption = False,
) -> None:
    """Store things that happened, for windows, pooled history and trainers."""
    options = given(ids=ids, time=time, known_at=known_at, delay=delay, mode=mode, owner=owner, timezone=timezone)
    table = open_store(store).add_events(name, data, **options, **reading(time_format, null, encoding, read))
    show(_described(table), json)


@app.command(rich_help_panel="Tables and training sets")
def tables(store: StoreOption = DEFAULT_STORE, json: JsonOption = False) -> None:
    """List the tables."""
    show([_described(table) for table in open_store(store).tables()], json)


@app.command(rich_help_panel="Tables and training sets")
def training_set(
    labels: Data,
    features: Features,
    time: Annotated[str | None, _text("The labels' time column.")] = None,
    at: Annotated[str | None, _text("One time for all rows, in place of --time.")] = None,
    out: Out = None,
    save: Annotated[str | None, _text("Keep it in the store under this name.")] = None,
    keys: Annotated[list[str] | None, _text("Match a key with another column: user_id=buyer_id.", "--map")] = None,
    full_names: FullNames = False,
    allow_leakage: Annotated[
        bool, typer.Option("--allow-leakage", help="Join pinned versions to earlier rows.")
    ] = False,
    engine: Annotated[str | None, _text("local, or ray for a cluster.")] = None,
    timezone: Zone = None,
    time_format: TimeFormat = None,
    null: Nulls = None,
    encoding: Encoding = None,
    read: Reading = None,
    store: StoreOption = DEFAULT_STORE,
    json: JsonOption = False,
) -> None:
    """Join features to labels, each row as of its own time."""
    options = given(time=time, at=at, save=save, engine=engine, timezone=timezone) | reading(
        time_format, null, encoding, read
    )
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
    at: Annotated[str | None, _text("The time to look from. The default is now.")] = None,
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
