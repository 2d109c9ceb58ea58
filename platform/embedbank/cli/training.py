"""Commands for learning embeddings, and for deciding whether to."""

import warnings
from typing import TYPE_CHECKING, Annotated

import typer

from embedbank import progress
from embedbank.cli.commands import Call, command
from embedbank.cli.options import Force, Owner, Zone, given, option, pairs, parse_value
from embedbank.cli.printing import console

if TYPE_CHECKING:
    from embedbank.trainers.profile.validation import Validation

app = typer.Typer(rich_help_panel="Embeddings")

Time = Annotated[str | None, option("The column that says when each prediction is made.", panel="Labels")]
KnownAt = Annotated[str | None, option("The column that says when each outcome was known.", panel="Labels")]
Horizon = Annotated[str | None, option("How long after its time an outcome is known, such as 30d.", panel="Labels")]
At = Annotated[
    str | None, option("For labels without a time: when they all read the store, such as now.", panel="Labels")
]
Task = Annotated[str | None, option("binary, multiclass or regression, if the values do not say.", panel="Labels")]
Ids = Annotated[list[str] | None, option("Another ID column; repeatable.", "--id", "--ids", panel="Labels")]
Features = Annotated[
    list[str] | None,
    option(
        "A column of the labels, or a feature such as usage:minutes; repeatable.", "--feature", "-f", panel="Labels"
    ),
]
Context = Annotated[list[str] | None, option("The column that the key occurs with (svd), or in (skipgram).")]
Seed = Annotated[int, typer.Option(help="The same seed and data give the same result.")]


@command(app, reads_files=True)
def train(
    call: Call,
    name: Annotated[str, typer.Argument(help="The embedding's name.")],
    method: Annotated[
        str | None,
        option("profile, ticket, text, supervised, svd, skipgram, leaves or module:Class. Default: by the data."),
    ] = None,
    key: Annotated[str | None, option("The ID column to learn vectors for.")] = None,
    events: Annotated[list[str] | None, option("The stored table to learn from; repeatable for a profile.")] = None,
    table: Annotated[
        list[str] | None, option("The same as --events. For a profile: a feature table to read too; repeatable.")
    ] = None,
    ignore: Annotated[
        list[str] | None, option("A COLUMN or TABLE:COLUMN to leave out (profile, ticket); repeatable.")
    ] = None,
    context: Context = None,
    text: Annotated[list[str] | None, option("The text column (ticket, text, skipgram).")] = None,
    model: Annotated[str | None, option("A sentence-transformers name or folder, or false (ticket, text).")] = None,
    dim: Annotated[
        str | None, option("The dimension, or search. For a profile: the most values, by default 128.")
    ] = None,
    as_of: Annotated[list[str] | None, option("Learn only from what was known before this time.")] = None,
    every: Annotated[
        str | None, option("Backfill a version this often: week, month or such as 30d. A repeat adds the new ones.")
    ] = None,
    start: Annotated[str | None, option("The first cut-off of a backfill.")] = None,
    init: Annotated[str | None, option("An embedding to start from.")] = None,
    freeze: Annotated[bool, typer.Option("--freeze", help="Leave the vectors of --init as they are.")] = False,
    space: Annotated[str | None, option("new: do not go on from the current version.")] = None,
    options: Annotated[
        list[str] | None, option("Any option of the method, as NAME=VALUE; repeatable.", "--set")
    ] = None,
    seed: Seed = 0,
    owner: Owner = None,
    description: Annotated[str | None, option("What the embedding is for.")] = None,
    force: Force = False,
    labels: Annotated[str | None, option("The file of labels to learn from.", panel="Labels")] = None,
    target: Annotated[list[str] | None, option("The column to predict; repeatable.", panel="Labels")] = None,
    duplicates: Annotated[
        str | None, option("The column that names each ticket's duplicate (ticket).", panel="Labels")
    ] = None,
    task: Task = None,
    time: Time = None,
    known_at: KnownAt = None,
    horizon: Horizon = None,
    at: At = None,
    ids: Ids = None,
    features: Features = None,
    timezone: Zone = None,
) -> None:
    """Learn an embedding, or backfill a chain of its versions, and publish it."""
    from embedbank.embeddings.versions import NotPromotedWarning

    arguments = call.arguments(
        options=None, dim=parse_value(dim), model=False if model == "false" else model, freeze=freeze or None
    )
    for repeatable in ("events", "table", "ignore", "context", "text"):
        if len(arguments.get(repeatable, ())) == 1:
            [arguments[repeatable]] = arguments[repeatable]
    arguments |= {setting: parse_value(value) for setting, value in pairs("--set", options).items()}
    with progress.shown(), warnings.catch_warnings(action="ignore", category=NotPromotedWarning):
        version = call.store.train(**arguments)
    summary = {"name": version.name, "version": version.number, "ref": version.ref, "as_of": version.as_of}
    summary |= {"keys": version.rows, "dim": version.dim, "promoted": version.promoted}
    losses = version.info.get("curves", {}).get("validation")
    summary |= given(validation_loss=losses and min(losses), residual=version.info.get("residual"))
    summary |= given(
        left_out=version.info.get("left_out"), weights=version.info.get("weights"), refusal=version.refusal
    )
    if version.info.get("method") == "profile":
        _show_profile(call, summary, version.info["validation"])
    else:
        call.show(summary)
    version.raise_if_refused()


def _show_profile(call: Call, summary: dict[str, object], validation: "Validation | None") -> None:
    """Print a profile's summary, and how well it predicts later behaviour beside the baseline."""
    if call.as_json:
        call.show(summary | {"validation": validation})
    elif validation is None or not validation["scores"]:
        call.show(summary | {"validation": "none: too few entities or too little history to hold any out"})
    else:
        call.show(summary)
        console().print()
        title = f"Predicting {validation['entities']:,} held-out entities from {validation['at']}"
        call.show(validation["scores"], f"{title}; the baseline knows only recency and frequency")


@command(app, reads_files=True)
def check(
    call: Call,
    data: Annotated[str, typer.Argument(help="A file of labels or events, or the name of a stored table.")],
    ids: Annotated[list[str] | None, option("An ID column; repeatable. By default, all.", "--id", "--ids")] = None,
    time: Annotated[str | None, option("The time column, for the coverage of later rows.")] = None,
    timezone: Zone = None,
) -> None:
    """Say for each ID column whether to embed it, encode it plainly or drop it."""
    from embedbank.trainers import advice

    call.show(advice.check(call.store if advice.names_a_table(data) else None, **call.arguments()))


@command(app, reads_files=True)
def compare(
    call: Call,
    labels: Annotated[str, typer.Argument(help="The file of labels.")],
    column: Annotated[str, option("The ID column to encode in each way.", "--column", "--key")],
    target: Annotated[str, option("The column to predict.", panel="Labels")],
    head: Annotated[str, typer.Option(help="The model on top: xgboost or linear.")] = "xgboost",
    dim: Annotated[int | None, option("The dimension of the SVD and learned vectors.")] = None,
    events: Annotated[str | None, option("A stored table for the SVD to learn from.")] = None,
    context: Context = None,
    seed: Seed = 0,
    task: Task = None,
    time: Time = None,
    known_at: KnownAt = None,
    horizon: Horizon = None,
    at: At = None,
    ids: Ids = None,
    features: Features = None,
    ignore: Annotated[list[str] | None, option("A column that is no feature; repeatable.", panel="Labels")] = None,
    timezone: Zone = None,
) -> None:
    """Score a column as one-hot, SVD and learned vectors, with all else equal."""
    with progress.shown():
        rows = call.store.compare(**call.arguments())
    call.show(rows, f"{column} on the hold-out; lift is over one-hot, with its 95% interval")
