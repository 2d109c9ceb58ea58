"""Commands for models."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

import embedbank as eb
from embedbank import progress
from embedbank.cli.commands import Call, command
from embedbank.cli.options import Active, Data, Out, Owner, Zone, given, option, pairs, parse_value

if TYPE_CHECKING:
    from embedbank.learning.signature import PreparedRows

app = typer.Typer(rich_help_panel="Models")

Ref = Annotated[str, typer.Argument(help="A model, such as churn or churn@2.")]
Html = Annotated[str | None, option("Also write the report, with curves and SHAP, to this file.")]
Engine = Annotated[str, typer.Option(help="local or ray.")]
At = Annotated[str | None, option("When rows without a time column are asked. The default is now.")]
AllowStale = Annotated[bool, typer.Option("--allow-stale", help="Answer even long after an event table's last event.")]
Record = Annotated[bool, typer.Option("--record", help="Add the predictions to the table MODEL_predictions.")]


@command(app, reads_files=True)
def fit(
    call: Call,
    name: Annotated[str, typer.Argument(help="The model's name.")],
    labels: Data,
    target: Annotated[str, option("The column to predict.")],
    time: Annotated[str | None, option("The column that says when each prediction is made.")] = None,
    known_at: Annotated[str | None, option("The column that says when each outcome became known.")] = None,
    horizon: Annotated[str | None, option("Or how long after its time, such as 30d.")] = None,
    at: Annotated[str | None, option("For labels without a time: when they all read the store, such as now.")] = None,
    task: Annotated[str | None, option("binary, multiclass or regression, if the target does not show it.")] = None,
    ids: Annotated[list[str] | None, option("An ID column; repeatable.", "--id", "--ids", panel="Features")] = None,
    tables: Annotated[
        list[str] | None, option("A table to derive features from; repeatable.", "--table", panel="Features")
    ] = None,
    embeddings: Annotated[
        list[str] | None, option("A shared embedding; repeatable.", "--embedding", panel="Features")
    ] = None,
    features: Annotated[
        list[str] | None, option("Use just these, and plan none; repeatable.", "--feature", "-f", panel="Features")
    ] = None,
    ignore: Annotated[list[str] | None, option("A label column to leave out; repeatable.", panel="Features")] = None,
    text: Annotated[
        list[str] | None, option("A label column to read as free text; repeatable.", panel="Features")
    ] = None,
    text_model: Annotated[
        str | None, option("The pretrained encoder of text: auto, off, a name or a folder.", panel="Features")
    ] = None,
    embedding_mode: Annotated[str | None, option("chain, frozen or off.", panel="Features")] = None,
    dim: Annotated[str | None, option("The dimension of trained embeddings, or search.", panel="Features")] = None,
    follow: Annotated[
        bool, option("Follow promotions of the shared embeddings.", "--follow", panel="Features")
    ] = False,
    holdout: Annotated[str | None, option("A start time, a share, or false.", panel="Choosing")] = None,
    split: Annotated[str | None, option("time, group or stratified.", panel="Choosing")] = None,
    folds: Annotated[int | None, option("How many, unless the split is by time.", panel="Choosing")] = None,
    models: Annotated[
        list[str] | None,
        option(
            "baseline, target_encoding, text, xgboost, symmetric_trees, id_trees, network, mlp, linear, gbdt_lr or "
            "stack; repeatable.",
            "--model",
            panel="Choosing",
        ),
    ] = None,
    booster: Annotated[str | None, option("xgboost or lightgbm.", panel="Choosing")] = None,
    params: Annotated[
        list[str] | None, option("A tree option, such as max_depth=3; repeatable.", "--param", panel="Choosing")
    ] = None,
    search: Annotated[
        str | None, option("Trials (20), a time (60s) or a grid ('{max_depth: [3, 6]}').", panel="Choosing")
    ] = None,
    preset: Annotated[str | None, option("default or fast.", panel="Choosing")] = None,
    time_limit: Annotated[str | None, option("How long to take at most, such as 60s.", panel="Choosing")] = None,
    top: Annotated[float | None, option("The share of rows for precision and recall.", panel="Choosing")] = None,
    report_class: Annotated[str | None, option("The class that the report is about.", panel="Choosing")] = None,
    seed: int = 0,
    engine: Engine = "local",
    owner: Owner = None,
    html: Html = None,
    timezone: Zone = None,
) -> None:
    """Fit and compare models, and save the best."""
    parsed = {option: parse_value(call.options[option]) for option in ("horizon", "dim", "holdout", "search")}
    tree_options = {setting: parse_value(text) for setting, text in pairs("--param", params).items()}
    with progress.shown():
        fitted = call.store.fit(**call.arguments(**parsed, params=tree_options, html=None))
    call.show_report(fitted.report, html)


@contextmanager
def _unknown_values_noted(model: "eb.Model", asked: "PreparedRows") -> Iterator[None]:
    """Replace the warning about unknown categories with one line on standard error, which also lists new IDs."""
    from embedbank.learning.predictions import describe_unknown

    with warnings.catch_warnings(action="ignore", category=eb.UnknownCategoryWarning):
        yield
    unknown = model.unknown_values(asked)
    if unknown:
        typer.echo(describe_unknown(unknown), err=True)


@command(app, reads_files=True, short=True)
def predict(
    call: Call,
    model: Ref,
    rows: Annotated[str, typer.Argument(help="Rows shaped like the model's labels.")],
    out: Out = None,
    at: At = None,
    allow_stale: AllowStale = False,
    record: Record = False,
    engine: Engine = "local",
    timezone: Zone = None,
) -> None:
    """Add a model's predictions to rows."""
    opened = call.store.model(model)
    asked = opened.signature.read(rows, at=at, timezone=timezone, **call.reading)
    with _unknown_values_noted(opened, asked):
        found = opened.predict_table(asked, allow_stale=allow_stale, record=record, **given(engine=engine))
        call.show_or_write(found, out)


@command(app)
def predict_all(
    call: Call,
    model: Ref,
    at: Annotated[str | None, option("When to ask. The default is now.")] = None,
    active: Active = None,
    out: Out = None,
    allow_stale: AllowStale = False,
    record: Record = False,
    engine: Engine = "local",
) -> None:
    """Predict every current entity."""
    call.show_or_write(call.store.model(model).predict_all(**call.arguments(model=None, out=None)), out)


@command(app, reads_files=True, short=True)
def explain(
    call: Call,
    model: Ref,
    rows: Annotated[
        str | None, typer.Argument(help="Rows to explain. Without them, features are ranked overall.")
    ] = None,
    of: Annotated[str | None, option("The class to explain, if not the predicted one.")] = None,
    out: Out = None,
    at: At = None,
    allow_stale: AllowStale = False,
    timezone: Zone = None,
) -> None:
    """Show what each feature added to a model's predictions (SHAP)."""
    import pyarrow as pa

    opened = call.store.model(model)
    if rows is None:
        call.show_or_write(pa.Table.from_pylist(opened.explanation(of=of).importance()), out)
        return
    asked = opened.signature.read(rows, at=at, timezone=timezone, **call.reading)
    with _unknown_values_noted(opened, asked):
        found = opened.explanation(asked, of=of, allow_stale=allow_stale)
    if out or call.as_json:
        call.show_or_write(pa.Table.from_pandas(found.to_pandas(), preserve_index=False), out)
    else:
        call.show(found.strongest())


@command(app)
def inputs(call: Call, model: Ref) -> None:
    """Show the columns that a model takes, and what it predicts."""
    opened = call.store.model(model)
    signature = opened.signature
    if call.as_json:
        call.show(signature.to_json())
        return
    gives = {
        "binary": f"the probability that {opened.target} is {signature.positive_class}",
        "multiclass": f"a probability for each {opened.target}: {', '.join(map(str, signature.classes))}",
        "regression": opened.target,
    }
    columns = [
        {"column": column.name, "type": column.type, "values": ", ".join(column.categories or ())}
        | ({"values": f"{column.dim} numbers"} if column.dim else {})
        | ({"values": f"in {signature.timezone or 'UTC'}, unless they name a zone"} if column.type == "time" else {})
        for column in signature.columns
    ]
    call.show(columns, title=f"{opened.ref} predicts {gives[signature.kind]}")


@command(app)
def report(
    call: Call,
    model: Ref,
    report_class: Annotated[str | None, option("The class that the report is about, if not that of the fit.")] = None,
    html: Html = None,
) -> None:
    """Show a model's report."""
    found = call.store.model(model).report
    call.show_report(found if report_class is None else found.for_class(report_class), html)


@command(app)
def models(call: Call) -> None:
    """List the saved models."""
    call.show(call.store.models())
