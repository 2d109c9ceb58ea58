"""Commands for analysts: look-alikes, segments, what two entities share, and SQL."""

from typing import Annotated

import typer

from embedbank.cli.commands import Call, command
from embedbank.cli.entities import At, Ref, Show, Where, parse_conditions, typed_keys
from embedbank.cli.options import Out, option
from embedbank.errors import InputError

app = typer.Typer(rich_help_panel="Analysis")


@command(app, reads_files=True, short=True)
def lookalikes(
    call: Call,
    ref: Ref,
    seeds: Annotated[list[str] | None, typer.Argument(help="The keys to find more of.", show_default=False)] = None,
    file: Annotated[str | None, option("A file of seeds, in a column named as the embedding's key.", "--seeds")] = None,
    k: Annotated[int, typer.Option("-k", "--k", min=1, help="How many to find.")] = 100,
    where: Where = None,
    features: Show = None,
    at: At = None,
    out: Out = None,
) -> None:
    """Print the entities that are most like a set of seeds."""
    from embedbank.analysis.analyst import lookalike_rows
    from embedbank.tables.reading import read

    if bool(seeds) == bool(file):
        raise InputError("Give the seeds either as arguments or as a file, with --seeds FILE.")
    embedding = call.store.embedding(ref, at=at)
    keys = read(file, ids=[embedding.key], **call.reading)[embedding.key] if file else typed_keys(seeds or [])
    conditions = parse_conditions(where or [])
    rows, unknown = lookalike_rows(embedding, embedding.features, keys, k, conditions, features or ())
    if unknown:
        typer.echo(f"{unknown:,} of the seeds are unknown to {embedding.ref}, and were left out.", err=True)
    call.show_or_write(rows, out, embedding.ref)


@command(app)
def segments(
    call: Call,
    ref: Ref,
    count: Annotated[int, typer.Argument(help="The number of segments.")] = 8,
    save: Annotated[str | None, option("Store each entity's segment as this table.")] = None,
    at: At = None,
    out: Out = None,
) -> None:
    """Cluster the entities, and print what sets each segment apart."""
    from embedbank.tables.exporting.files import write_table

    found = call.store.embedding(ref, at=at).segments(count)
    if out is not None:
        write_table(found.to_arrow(), out)
    saved = None if save is None else found.save(save).ref
    if call.as_json:
        call.show({"segments": [segment.to_json() for segment in found.segments], "table": saved})
    else:
        call.show(found.describe(), f"Saved as {saved}" if saved else None)


@command(app)
def why(
    call: Call,
    ref: Ref,
    first: Annotated[str, typer.Argument(help="One key.")],
    second: Annotated[str, typer.Argument(help="Another key.")],
    k: Annotated[int, typer.Option("-k", "--k", min=1, help="The most things to list.")] = 10,
    at: At = None,
) -> None:
    """Print what two entities have in common, and for what share of all entities that holds."""
    from embedbank.analysis.analyst import why_rows

    embedding = call.store.embedding(ref, at=at)
    call.show(why_rows(embedding, embedding.features, typed_keys([first]), typed_keys([second]), k))


@command(app, short=True)
def sql(
    call: Call,
    query: Annotated[str, typer.Argument(help="One DuckDB SELECT over tables and embeddings, by their names.")],
    at: Annotated[str | None, option("See the store as it was known at this time.")] = None,
    out: Out = None,
) -> None:
    """Run read-only SQL."""
    from embedbank.analysis.sql import sql_rows

    call.show_or_write(sql_rows(call.store, query, at), out)
