"""Commands that make stores and run pipelines."""

import os
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from embedbank import progress
from embedbank.cli.common import DEFAULT_STORE, JsonOption, StoreOption, given, open_store, pairs, parse_value, show

if TYPE_CHECKING:
    from embedbank.pipeline import Run
    from embedbank.store import Store

app = typer.Typer()
PANEL = "Getting started"
TEMPLATES = Path(__file__).parent.parent / "pipeline" / "templates"

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder for the store.")]


@app.command(rich_help_panel=PANEL)
def init(
    folder: Folder,
    catalog: Annotated[str | None, typer.Option(help="A PostgreSQL URL. The default is SQLite in the folder.")] = None,
    json: JsonOption = False,
) -> None:
    """Make a store, with a starter pipeline to edit."""
    store, pipeline = _with_template(folder, "pipeline.yaml", catalog)
    show({"store": str(store.root), "pipeline": str(pipeline), "next": _command("run", pipeline, store=folder)}, json)


@app.command(rich_help_panel=PANEL)
def demo(
    folder: Folder,
    full: Annotated[bool, typer.Option("--full", help="300,000 labels in place of 15,000.")] = False,
    json: JsonOption = False,
) -> None:
    """Make a store, and run the whole job on a simulated telecom."""
    store, pipeline = _with_template(folder, "telco_churn.yaml")
    _run(pipeline, store, folder, json, overrides={"simulate.size": "full"} if full else {})


@app.command(rich_help_panel=PANEL)
def run(
    file: Annotated[Path, typer.Argument(help="The pipeline's YAML file.")],
    data: Annotated[Path | None, typer.Option(metavar="DIR", help="Where its files are. Default: beside it.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", help="Replace a value: models.churn.preset=fast. Repeatable.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace what others made or changed, and promote what the gate refuses.")
    ] = False,
    store: StoreOption = DEFAULT_STORE,
    json: JsonOption = False,
) -> None:
    """Run a pipeline, skipping what has not changed. A store that is named and does not exist is made."""
    from embedbank.store import Store

    overrides = {name: parse_value(text) for name, text in pairs("--set", settings).items()}
    is_new = store != DEFAULT_STORE and not (os.path.isdir(store) and any(store.iterdir()))  # noqa: PTH112  It never raises.
    opened = Store.create(store) if is_new else open_store(store)
    _run(file, opened, store, json, data=data, overrides=overrides, **given(force=force or None))


def _with_template(folder: Path, name: str, catalog: str | None = None) -> tuple["Store", Path]:
    """The store in a folder, and a pipeline in it. Whichever exists already is left as it is."""
    from embedbank.store import Store

    store, pipeline = Store.create(folder, catalog=catalog, exist_ok=True), folder / name
    if not pipeline.exists():
        pipeline.write_bytes((TEMPLATES / name).read_bytes())
    return store, pipeline


def _command(*words: object, store: Path) -> str:
    return shlex.join(["embedbank", *map(str, words), *(() if store == DEFAULT_STORE else ("--store", str(store)))])


def _run(file: Path, store: "Store", given_as: Path, as_json: bool, **options: Any) -> None:
    from embedbank import pipeline

    with progress.shown():
        result = pipeline.run(file, store, **options)
    if as_json:
        reports = {name: model.report.to_json() for name, model in result.models.items()}
        facts = {"store": store.root, "simulated": result.simulated, "files": result.files, "models": reports}
        show(facts | {"steps": [asdict(step) for step in result.steps]}, as_json)
    else:
        _summarise(result, given_as)


def _summarise(result: "Run", store: Path) -> None:
    from rich.console import Console

    console = Console(highlight=False, markup=False, width=None if Console().is_terminal else 120)
    for model in result.models.values():
        console.print(model.report, "")
    steps = [
        {"step": step.kind.replace("_", " "), "name": step.ref, "result": step.outcome}
        | {"time": "skipped, unchanged" if step.skipped else f"{step.seconds:.1f} s"}
        for step in result.steps
    ]
    show(steps, False, "Results")
    if result.simulated:
        console.print("The data is simulated: the scores show how the tool works, not how accurate it is.", style="dim")
    if samples := _sample_neighbours(result):
        console.print()
        show(samples, False, "Sample neighbours")
    console.print("\nWhat to try next", style="bold")
    for line in _next_steps(result, samples, store):
        console.print(f"  {line}", soft_wrap=True)


def _sample_neighbours(result: "Run") -> list[dict[str, Any]]:
    refs = [step.ref for step in result.steps if step.kind == "embedding"]
    refs += [ref for model in result.models.values() for ref in model.embeddings]
    samples = []
    for name in list(dict.fromkeys(ref.partition("@")[0] for ref in refs))[:4]:
        embedding = result.store.embedding(name)
        for key in embedding.keys[:1].tolist():
            near = embedding.neighbours([key], k=4)
            nearest = [f"{other} ({score:.2f})" for other, score in zip(near["key"], near["score"], strict=True)]
            samples.append({"embedding": name, "key": str(key), "nearest": nearest})
    return samples


def _next_steps(result: "Run", samples: list[dict[str, Any]], store: Path) -> list[str]:
    lines = [f"Open {path}" for path in result.files if path.suffix == ".html"]
    if samples:
        name, key = samples[0]["embedding"], samples[0]["key"]
        commands = [("neighbours", name, key), ("team", "add", "growth"), ("grant", name, "growth"), ("serve",)]
        lines += [_command(*words, store=store) for words in commands]
        lines[-1] += "    # the API and the explorer, at http://127.0.0.1:8000"
    return lines + [_command("predict", name, "ROWS.csv", store=store) for name in list(result.models)[:1]] or [
        _command("tables", store=store)
    ]
