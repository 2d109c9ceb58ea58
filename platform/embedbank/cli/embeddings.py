"""Commands that publish, read and change embeddings."""

import warnings
from typing import TYPE_CHECKING, Annotated, Any

import typer

from embedbank import progress
from embedbank.cli.commands import Call, command
from embedbank.cli.entities import At, Exact, K, Metric, Ref, Show, Where, parse_conditions, typed_keys
from embedbank.cli.options import Force, Owner, given, pairs
from embedbank.errors import InputError, PromotionRefused

if TYPE_CHECKING:
    from embedbank.embeddings.versions import Version
    from embedbank.lifecycle.gate import Review

app = typer.Typer(rich_help_panel="Embeddings")


def _summary(version: "Version") -> dict[str, object]:
    from embedbank.embeddings.releases import version_summary

    return version_summary(version)


@command(app, reads_files=True, short=True)
def publish(
    call: Call,
    name: Annotated[str, typer.Argument(help="The embedding's name.")],
    file: Annotated[str, typer.Argument(help="Parquet, CSV, npy, word2vec or GloVe text, or the Projector's TSV.")],
    key: Annotated[str | None, typer.Option(help="The ID column. The first version needs it.")] = None,
    column: Annotated[list[str] | None, typer.Option(help="A column of the vector, if the file has others.")] = None,
    keys: Annotated[str | None, typer.Option(help="The file with the keys, for x.npy or the Projector's TSV.")] = None,
    as_of: Annotated[str | None, typer.Option(help="A time after all that it learned from. Default: now.")] = None,
    space: Annotated[str | None, typer.Option(help="From the second version on: same, align or new.")] = None,
    owner: Owner = None,
    description: Annotated[str | None, typer.Option(help="What it is, for other teams.")] = None,
    force: Force = False,
) -> None:
    """Publish vectors from a file. Exits with 1 if they are stored but not promoted."""
    from embedbank.embeddings.versions import NotPromotedWarning

    with warnings.catch_warnings(action="ignore", category=NotPromotedWarning):
        version = call.store.publish_file(**call.arguments(file=None, path=file, column=None, columns=column))
    call.show(_summary(version))
    version.raise_if_refused()


@command(app)
def embeddings(call: Call) -> None:
    """List the embeddings."""
    from embedbank.lifecycle.lineage import summaries

    call.show(summaries(call.store))


@command(app, short=True)
def lookup(
    call: Call, ref: Ref, keys: Annotated[list[str], typer.Argument(help="One key or several.")], at: At = None
) -> None:
    """Print the vectors of keys."""
    embedding = call.store.embedding(ref, at=at)
    found = embedding.lookup(typed_keys(keys))
    status = found.status.tolist()
    vectors = [None if state == "missing" else vector for state, vector in zip(status, found.vectors, strict=True)]
    if call.as_json:
        call.show({"name": embedding.name, "version": embedding.version, "vectors": vectors, "status": status})
    else:
        rows = zip(keys, status, vectors, strict=True)
        call.show([{"key": key, "status": state, "vector": vector} for key, state, vector in rows], embedding.ref)


@command(app, short=True)
def neighbours(
    call: Call,
    ref: Ref,
    keys: Annotated[list[str] | None, typer.Argument(help="One key or several.", show_default=False)] = None,
    vector: Annotated[list[str] | None, typer.Option(help="Search by a vector instead: 0.1,0.2,...")] = None,
    k: K = 10,
    metric: Metric = "cosine",
    where: Where = None,
    features: Show = None,
    exact: Exact = False,
    at: At = None,
) -> None:
    """Print the entities nearest to keys or vectors."""
    embedding = call.store.embedding(ref, at=at)
    vectors = [text.strip("[] ").split(",") for text in vector] if vector else None
    options = given(k=k, metric=metric, where=parse_conditions(where or []), show=features)
    with progress.shown():
        found = embedding.nearest(keys=typed_keys(keys) if keys else None, vectors=vectors, exact=exact, **options)
    call.show(found.rows, embedding.ref)


@command(app, short=True)
def search(
    call: Call,
    ref: Annotated[str, typer.Argument(help="A ticket or text embedding.")],
    text: Annotated[list[str] | None, typer.Argument(help="One text or several.", show_default=False)] = None,
    row: Annotated[list[str] | None, typer.Option(help="A COLUMN=VALUE of one new ticket; repeatable.")] = None,
    rows: Annotated[str | None, typer.Option(help="A file of new tickets.")] = None,
    k: K = 10,
    metric: Metric = "cosine",
    where: Where = None,
    features: Show = None,
    exact: Exact = False,
    at: At = None,
) -> None:
    """Print the tickets nearest to a text, or to a ticket that is not stored."""
    if sum(map(bool, (text, row, rows))) != 1:
        raise InputError("Give one of: text, --row for each column of a ticket, or --rows with a file.")
    embedding = call.store.embedding(ref, at=at)
    options = given(k=k, metric=metric, where=parse_conditions(where or []), show=features)
    with progress.shown():
        found = embedding.nearest(text=text or None, rows=pairs("--row", row) or rows, exact=exact, **options)
    call.show(found.rows, embedding.ref)


@command(app, short=True)
def export(
    call: Call,
    ref: Ref,
    file: Annotated[str, typer.Argument(help="A .parquet, .csv, .npy or .vec file to write.")],
    format: Annotated[str | None, typer.Option(help="word2vec, glove or projector.")] = None,
    at: At = None,
) -> None:
    """Write an embedding's keys and vectors to a file."""
    embedding = call.store.embedding(ref, at=at)
    files = embedding.export(file, **given(format=format))
    call.show({"ref": embedding.ref, "count": len(embedding), "files": list(map(str, files))})


@command(app)
def diff(
    call: Call,
    old: Annotated[str, typer.Argument(help="Such as user@2.")],
    new: Annotated[str, typer.Argument(help="Such as user@3.")],
    k: Annotated[int, typer.Option("-k", "--k", help="Neighbours to compare.")] = 10,
    top: Annotated[int, typer.Option(help="Keys to give as examples.")] = 10,
) -> None:
    """Compare two versions: neighbours kept, keys gained and lost, drift, and who moved most."""
    _show_parts(call, call.store.diff(old, new, k=k, top=top).to_json(), {"moved": "Moved most"})


@command(app)
def promote(
    call: Call,
    ref: Annotated[str, typer.Argument(help="Such as user@3.")],
    force: Force = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only report what the gate would say.")] = False,
) -> None:
    """Make a version the current one, unless a following model or a granted team would suffer."""
    if dry_run:
        review = call.store.review(ref)
        _show_verdicts(call, review, ref)
        if not review.passed:
            raise PromotionRefused(str(review), review)
        return
    try:
        call.show(_summary(call.store.promote(ref, force=force)))
    except PromotionRefused as refusal:
        _show_verdicts(call, refusal.report, ref)
        raise


def _show_verdicts(call: Call, review: "Review", ref: str) -> None:
    if review.verdicts or call.as_json:
        call.show(review.to_json(), f"Following models on {ref}")
    elif review.passed:
        typer.echo(str(review))


@command(app)
def rollback(
    call: Call, name: Annotated[str, typer.Argument(help="The embedding's name.")], force: Force = False
) -> None:
    """Undo an embedding's last publish, train or promotion, unless a following model or a granted team would suffer."""
    call.show(_summary(call.store.rollback(name, force=force)))


@command(app)
def lineage(call: Call, ref: Annotated[str, typer.Argument(help="user, or user@3 for one version.")]) -> None:
    """Show an embedding's versions, the data that made them, who uses them, and its log."""
    titles = {
        part: part.replace("_", " ").capitalize() for part in ("versions", "models", "training_sets", "teams", "log")
    }
    _show_parts(call, call.store.lineage(ref), titles)


def _show_parts(call: Call, result: dict[str, Any], titles: dict[str, str]) -> None:
    """For people, the lists named in `titles` become tables of their own."""
    call.show({name: value for name, value in result.items() if call.as_json or name not in titles})
    for name, title in titles.items():
        if result[name] and not call.as_json:
            typer.echo()
            call.show(result[name], title)
