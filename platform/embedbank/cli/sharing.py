"""Commands that publish, read and change embeddings."""

import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from embedbank import progress
from embedbank.cli.common import (
    DEFAULT_STORE,
    Force,
    JsonOption,
    Owner,
    StoreOption,
    open_store,
    show,
)
from embedbank.cli.reading import reads_files
from embedbank.errors import InputError, PromotionRefused

if TYPE_CHECKING:
    from embedbank.embeddings.versions import Version
    from embedbank.lifecycle.gate import Review

app = typer.Typer()
PANEL = "Embeddings"

Ref = Annotated[str, typer.Argument(help="user, user@3, or a table's vector column as table:column.")]
At = Annotated[str | None, typer.Option(help="Use the version and features of this time.", show_default=False)]


def _described(version: "Version") -> dict[str, Any]:
    from embedbank.lifecycle.lineage import as_of_text

    about = {"ref": version.ref, "name": version.name, "version": version.number, "as_of": as_of_text(version)}
    return about | {"count": version.rows, "dim": version.dim, "promoted": version.promoted}


def _keys(texts: list[str]) -> Any:
    """Keys as Arrow. Any other way there imports pandas, which takes as long as the rest of the command."""
    import numpy as np

    from embedbank.tables.buffers import nullable, text_array

    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in texts):
        return nullable(np.array(texts, np.int64))
    return text_array([text.encode(errors="replace").decode() for text in texts])


def _conditions(texts: list[str]) -> dict[str, dict[str, Any]]:
    """`=` or `!=` twice for one feature makes a list.

    >>> _conditions(["plan=pro", "plan=max", "minutes >= 60"])
    {'plan': {'in': ['pro', 'max']}, 'minutes': {'>=': '60'}}
    """
    where: dict[str, dict[str, Any]] = {}
    for text in texts:
        if (match := re.fullmatch(r"(.+?)\s*(!=|<=|>=|==?|<|>)\s*(.*)", text, re.DOTALL)) is None:
            raise InputError(f"{text!r} is not a condition. Write one like plan=pro or 'minutes>=60'.")
        tests = where.setdefault(match[1], {})
        if listed := {"=": "in", "==": "in", "!=": "not in"}.get(match[2]):
            tests.setdefault(listed, []).append(match[3])
        else:
            tests[match[2]] = match[3]
    return where


@app.command(rich_help_panel=PANEL)
@reads_files
def publish(
    name: Annotated[str, typer.Argument(help="The embedding's name.")],
    file: Annotated[Path, typer.Argument(help="Parquet, CSV or npy.")],
    key: Annotated[str | None, typer.Option(help="The ID column. The first version needs it.")] = None,
    column: Annotated[list[str] | None, typer.Option(help="A column of the vector, if the file has others.")] = None,
    keys: Annotated[Path | None, typer.Option(help="The keys of x.npy, if they are not in x.keys.npy.")] = None,
    as_of: Annotated[str | None, typer.Option(help="A time after all that it learned from. Default: now.")] = None,
    space: Annotated[str | None, typer.Option(help="From the second version on: same, align or new.")] = None,
    owner: Owner = None,
    description: Annotated[str | None, typer.Option(help="What it is, for other teams.")] = None,
    force: Force = False,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
    **reading: Any,
) -> None:
    """Publish vectors from a file. Exits with 1 if they are stored but not promoted."""
    from embedbank.embeddings.versions import NotPromotedWarning

    options: dict[str, Any] = {"key": key, "columns": column, "keys": keys, "as_of": as_of, "space": space, **reading}
    options |= {"owner": owner, "description": description, "force": force}
    with warnings.catch_warnings(action="ignore", category=NotPromotedWarning):
        version = open_store(store).publish_file(name, file, **options)
    show(_described(version), as_json)
    version.raise_if_refused()


@app.command(rich_help_panel=PANEL)
def embeddings(store: StoreOption = DEFAULT_STORE, as_json: JsonOption = False) -> None:
    """List the embeddings."""
    from embedbank.lifecycle.lineage import summaries

    show(summaries(open_store(store)), as_json)


@app.command(rich_help_panel=PANEL)
def lookup(
    ref: Ref,
    keys: Annotated[list[str], typer.Argument(help="One key or several.")],
    at: At = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Print the vectors of keys."""
    embedding = open_store(store).embedding(ref, at=at)
    found = embedding.lookup(_keys(keys))
    status = found.status.tolist()
    vectors = [None if state == "missing" else vector for state, vector in zip(status, found.vectors, strict=True)]
    if as_json:
        show({"name": embedding.name, "version": embedding.version, "vectors": vectors, "status": status}, as_json)
    else:
        rows = zip(keys, status, vectors, strict=True)
        show([{"key": key, "status": state, "vector": vector} for key, state, vector in rows], as_json, embedding.ref)


@app.command(rich_help_panel=PANEL)
def neighbours(
    ref: Ref,
    keys: Annotated[list[str] | None, typer.Argument(help="One key or several.", show_default=False)] = None,
    vector: Annotated[list[str] | None, typer.Option(help="Search by a vector instead: 0.1,0.2,...")] = None,
    k: Annotated[int, typer.Option("-k", "--k", help="Neighbours for each.")] = 10,
    metric: Annotated[str, typer.Option(help="cosine, dot or l2.")] = "cosine",
    where: Annotated[list[str] | None, typer.Option(help="Such as plan=pro or 'minutes>=60'; repeatable.")] = None,
    features: Annotated[list[str] | None, typer.Option("--show", help="A feature to show; repeatable.")] = None,
    exact: Annotated[bool, typer.Option("--exact", help="Compare with every vector.")] = False,
    at: At = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Print the entities nearest to keys or vectors."""
    embedding = open_store(store).embedding(ref, at=at)
    vectors = [text.strip("[] ").split(",") for text in vector] if vector else None
    options: dict[str, Any] = {"k": k, "metric": metric, "where": _conditions(where or []), "show": features or ()}
    with progress.shown():
        found = embedding.nearest(keys=_keys(keys) if keys else None, vectors=vectors, exact=exact, **options)
    show(found.rows, as_json, embedding.ref)


@app.command(rich_help_panel=PANEL)
def export(
    ref: Ref,
    file: Annotated[Path, typer.Argument(help="A .parquet, .csv or .npy file to write.")],
    at: At = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Write an embedding's keys and vectors to a file."""
    embedding = open_store(store).embedding(ref, at=at)
    show({"ref": embedding.ref, "count": len(embedding), "files": list(map(str, embedding.export(file)))}, as_json)


@app.command(rich_help_panel=PANEL)
def diff(
    old: Annotated[str, typer.Argument(help="Such as user@2.")],
    new: Annotated[str, typer.Argument(help="Such as user@3.")],
    k: Annotated[int, typer.Option("-k", "--k", help="Neighbours to compare.")] = 10,
    top: Annotated[int, typer.Option(help="Keys to give as examples.")] = 10,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Compare two versions: neighbours kept, keys gained and lost, drift, and who moved most."""
    _show_parts(open_store(store).diff(old, new, k=k, top=top).to_json(), {"moved": "Moved most"}, as_json)


@app.command(rich_help_panel=PANEL)
def promote(
    ref: Annotated[str, typer.Argument(help="Such as user@3.")],
    force: Force = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only report what the gate would say.")] = False,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Make a version the current one, unless a following model or a granted team would suffer."""
    opened = open_store(store)
    if dry_run:
        review = opened.review(ref)
        _show_verdicts(review, ref, as_json)
        if not review.passed:
            raise PromotionRefused(str(review), review)
        return
    try:
        show(_described(opened.promote(ref, force=force)), as_json)
    except PromotionRefused as refusal:
        _show_verdicts(refusal.report, ref, as_json)
        raise


def _show_verdicts(review: "Review", ref: str, as_json: bool) -> None:
    if review.verdicts or as_json:
        show(review.to_json(), as_json, f"Following models on {ref}")
    elif review.passed:
        typer.echo(str(review))


@app.command(rich_help_panel=PANEL)
def rollback(
    name: Annotated[str, typer.Argument(help="The embedding's name.")],
    force: Force = False,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Undo an embedding's last publish, train or promotion, unless a following model or a granted team would suffer."""
    show(_described(open_store(store).rollback(name, force=force)), as_json)


@app.command(rich_help_panel=PANEL)
def lineage(
    ref: Annotated[str, typer.Argument(help="user, or user@3 for one version.")],
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Show an embedding's versions, the data that made them, who uses them, and its log."""
    titles = {
        part: part.replace("_", " ").capitalize() for part in ("versions", "models", "training_sets", "teams", "log")
    }
    _show_parts(open_store(store).lineage(ref), titles, as_json)


def _show_parts(result: dict[str, Any], titles: dict[str, str], as_json: bool) -> None:
    """For people, the lists named in `titles` become tables of their own."""
    show({name: value for name, value in result.items() if as_json or name not in titles}, as_json)
    for name, title in titles.items():
        if result[name] and not as_json:
            typer.echo()
            show(result[name], as_json, title)
