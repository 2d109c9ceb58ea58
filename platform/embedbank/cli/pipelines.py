"""Commands that make stores and run pipelines."""

import os
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import embedbank as eb
from embedbank import progress
from embedbank.cli.commands import DEFAULT_STORE, Call, command
from embedbank.cli.monitoring import ALERT_STATUS
from embedbank.cli.options import pairs, parse_value
from embedbank.cli.printing import console

if TYPE_CHECKING:
    from embedbank.pipeline import Run

app = typer.Typer(rich_help_panel="Getting started")
TEMPLATES = Path(__file__).parent.parent / "pipeline" / "templates"

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder for the store.")]


@command(app, store=False)
def init(
    call: Call,
    folder: Folder,
    catalog: Annotated[str | None, typer.Option(help="A PostgreSQL URL. The default is SQLite in the folder.")] = None,
) -> None:
    """Make a store, with a starter pipeline to edit."""
    store, pipeline = _with_template(folder, "pipeline.yaml", catalog)
    call.show(
        {"store": str(store.root), "pipeline": str(pipeline), "next": _command_line("run", pipeline, store=folder)}
    )


@command(app, store=False)
def demo(
    call: Call,
    folder: Folder,
    full: Annotated[bool, typer.Option("--full", help="300,000 labels in place of 15,000.")] = False,
) -> None:
    """Make a store, and run the whole job on a simulated telecom."""
    store, pipeline = _with_template(folder, "telco_churn.yaml")
    _run(call, pipeline, store, folder, overrides={"simulate.size": "full"} if full else {})


@command(app)
def run(
    call: Call,
    file: Annotated[Path, typer.Argument(help="The pipeline's YAML file.")],
    data: Annotated[str | None, typer.Option(metavar="DIR", help="Where its files are. Default: beside it.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", help="Replace a value: models.churn.preset=fast. Repeatable.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace what others made or changed, and promote what the gate refuses.")
    ] = False,
) -> None:
    """Run a pipeline, skipping what has not changed. Exits with 3 if one of its monitors has an open alert.

    A store that is named and does not exist is made.
    """
    overrides = {name: parse_value(text) for name, text in pairs("--set", settings).items()}
    folder = call.folder
    is_filled = os.path.isdir(folder) and any(folder.iterdir())  # noqa: PTH112  Path.is_dir can raise.
    store = call.store if is_filled or folder == DEFAULT_STORE else eb.Store.create(folder)
    _run(call, file, store, folder, data=data, overrides=overrides, force=force)


def _with_template(folder: Path, name: str, catalog: str | None = None) -> tuple["eb.Store", Path]:
    """Make a store in a folder, and copy a pipeline into it. A store or pipeline that exists is left as it is."""
    store = eb.Store.create(folder, catalog=catalog, exist_ok=True)
    pipeline = folder / name
    if not pipeline.exists():
        pipeline.write_bytes((TEMPLATES / name).read_bytes())
    return store, pipeline


def _command_line(*words: object, store: Path) -> str:
    return shlex.join(["embedbank", *map(str, words), *(() if store == DEFAULT_STORE else ("--store", str(store)))])


def _run(call: Call, file: Path, store: "eb.Store", given_as: Path, **options: Any) -> None:
    with progress.shown():
        result = eb.run(file, store, **options)
    if call.as_json:
        reports = {name: model.report.to_json() for name, model in result.models.items()}
        facts = {"store": store.root, "simulated": result.simulated, "files": result.files, "models": reports}
        facts["monitors"] = {name: found.to_json() for name, found in result.monitors.items()}
        call.show(facts | {"steps": [asdict(step) for step in result.steps]})
    else:
        _summarise(call, result, given_as)
    if not all(found.ok for found in result.monitors.values()):
        raise typer.Exit(ALERT_STATUS)


def _summarise(call: Call, result: "Run", store: Path) -> None:
    out = console()
    for model in result.models.values():
        out.print(model.report, "")
    for found in result.monitors.values():
        out.print(found, "")
    steps = [
        {"step": step.kind.replace("_", " "), "name": step.ref, "result": step.outcome}
        | {"time": "skipped, unchanged" if step.skipped else f"{step.seconds:.1f} s"}
        for step in result.steps
    ]
    call.show(steps, "Results")
    if result.simulated:
        out.print("The data is simulated: the scores show how the tool works, not how accurate it is.", style="dim")
    samples = _sample_neighbours(result)
    if samples:
        out.print()
        call.show(samples, "Sample neighbours")
    out.print("\nWhat to try next", style="bold")
    for line in _next_steps(result, samples, store):
        out.print(f"  {line}", soft_wrap=True)


def _sample_neighbours(result: "Run") -> list[dict[str, object]]:
    refs = [step.ref for step in result.steps if step.kind == "embedding"]
    refs += [ref for model in result.models.values() for ref in model.embeddings]
    samples: list[dict[str, object]] = []
    for name in list(dict.fromkeys(ref.partition("@")[0] for ref in refs))[:4]:
        embedding = result.store.embedding(name)
        for key in embedding.keys[:1].tolist():
            near = embedding.neighbours([key], k=4)
            nearest = [f"{other} ({score:.2f})" for other, score in zip(near["key"], near["score"], strict=True)]
            samples.append({"embedding": name, "key": str(key), "nearest": nearest})
    return samples


def _next_steps(result: "Run", samples: list[dict[str, object]], store: Path) -> list[str]:
    lines = [f"Open {path}" for path in result.files if path.suffix == ".html"]
    if samples:
        name = samples[0]["embedding"]
        commands = [
            ("neighbours", name, samples[0]["key"]),
            ("team", "add", "growth"),
            ("grant", name, "growth"),
            ("serve",),
        ]
        lines += [_command_line(*words, store=store) for words in commands]
        lines[-1] += "    # the API and the explorer, at http://127.0.0.1:8000"
    if result.models:
        lines.append(_command_line("predict", next(iter(result.models)), "ROWS.csv", store=store))
    return lines or [_command_line("tables", store=store)]
