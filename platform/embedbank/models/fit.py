"""`fit`: from labels to a saved model with its report. `_fit` lists the steps."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, Literal, Unpack

from embedbank import progress
from embedbank.aliases import Data, Duration, Json, Time
from embedbank.arguments import as_tuple
from embedbank.catalog.records import check_name
from embedbank.joins.features import FeatureLike
from embedbank.learning.labels import ClassValue, Labels, Task, read_labels
from embedbank.learning.splits import Split
from embedbank.models.blas import one_blas_thread
from embedbank.models.ensemble.model_selection import ModelSelection
from embedbank.models.ensemble.time_limit import Deadline
from embedbank.models.features.embeddings import embedding_name, for_publishing, pool_histories
from embedbank.models.features.pipeline import FeaturePipeline
from embedbank.models.features.planning import FeaturePlanner
from embedbank.models.features.selection import FeatureSelector
from embedbank.models.model import Model, open_model
from embedbank.models.options import Options
from embedbank.models.report.building import build_report
from embedbank.models.report.classes import reported_class
from embedbank.models.report.scoring import Evaluation
from embedbank.models.saving import FittedModel, check_embedding_names, save_model
from embedbank.models.text.corpus import Corpus
from embedbank.models.validation.preparation import prepare_folds
from embedbank.models.validation.splits import Splits, split_labels
from embedbank.storage.repository import Repository
from embedbank.tables.erased import erased_keys
from embedbank.tables.reading import ReadOptions


def fit(
    store: Repository,
    name: str,
    labels: Data,
    *,
    target: str,
    time: str | None = None,
    known_at: str | None = None,
    horizon: Duration | None = None,
    at: Time | None = None,
    ids: str | Sequence[str] = (),
    tables: str | Sequence[str] = (),
    embeddings: str | Sequence[FeatureLike] = (),
    features: Sequence[FeatureLike] | None = None,
    task: Task | None = None,
    ignore: str | Sequence[str] = (),
    text: str | Sequence[str] = (),
    text_model: str = "auto",
    holdout: Time | float | None = None,
    split: Split | None = None,
    folds: int | None = None,
    models: str | Sequence[str] | None = None,
    booster: Literal["xgboost", "lightgbm"] = "xgboost",
    params: Mapping[str, Any] | None = None,
    search: int | str | Mapping[str, Sequence[Any]] | None = None,
    preset: Literal["default", "fast"] = "default",
    time_limit: Duration | None = None,
    embedding_mode: Literal["chain", "frozen", "off"] = "chain",
    dim: int | Literal["search"] | None = None,
    top: float = 0.1,
    report_class: ClassValue | None = None,
    follow: bool = False,
    owner: str | None = None,
    description: str | None = None,
    seed: int = 0,
    engine: Literal["local", "ray"] = "local",
    timezone: str | None = None,
    **reading: Unpack[ReadOptions],
) -> Model:
    """Fit and compare models, refit the best on all labels, and save it as the next version of `name`.

    Args:
        name: The model's name.
        labels: A file, data frame, Arrow table or dict of columns, with a row for each example. Columns that no
            other argument names are features.
        target: The column to predict.
        time: The column that says when each prediction is made. Without `time` the labels are static.
        known_at: The column that says when each outcome was learned. Timed labels need `known_at` or `horizon`.
        horizon: How long after `time` every outcome is known, such as "30d".
        at: When static labels read the store: a time, or "now". They need `at` to use data that has a history.
        ids: ID columns. The first is the entity. Vectors trained for a column are published as `<name>_<column>`.
        tables: Tables to plan features from, matched on the columns that they share with the labels.
        embeddings: Shared embeddings, by name or as `eb.Vectors`.
        features: Exactly the features to use beside the labels' columns and `embeddings`. Nothing is then planned.
        task: "binary", "multiclass" or "regression". By default the target's values decide.
        ignore: Label columns that are no feature, ID or join key.
        text: Label columns to read as free text, besides those that are recognised as such.
        text_model: The pretrained encoder of text: a sentence-transformers name, a folder, or "off". "auto" is
            all-MiniLM-L6-v2 if the `text` extra is installed, the preset is not "fast" and the text is under 8 MB.
        holdout: The hold-out's start time, its share of the rows, or False. A split by time holds out the last
            fifth by default, and other splits nothing.
        split: "time" (the default for timed labels), "group" or "stratified" (the default for static labels).
        folds: The number of folds of a group or stratified split. By default there are 5, of which a large table uses
            only as many as score 8,000 rows.
        models: Which of baseline, target_encoding, text, xgboost, symmetric_trees, id_trees, network, mlp, linear,
            gbdt_lr and stack to fit. The best on validation is saved, or the stack if it is listed. By default, all
            that suit the data.
        booster: The library that grows the trees.
        params: Fixed options of the trees, such as `{"max_depth": 4}`. docs/models.md lists them.
        search: How to tune the trees: a number of trials, a time such as "60s", or a grid of options.
        preset: "fast" leaves out network and mlp, and uses fewer rounds and columns.
        time_limit: How long the fit should take at most, such as "60s". Models stop growing when their share of it is
            used. Features, embeddings and each model's first step are never cut short.
        embedding_mode: Which trained vectors the training rows get: those of their own time ("chain"), those of the
            fold's start ("frozen"), or none ("off").
        dim: The dimension of trained embeddings, or "search" to choose it on validation.
        top: The share of rows on which the report measures precision and recall.
        report_class: The class that the report is about. Of two, the default is the rarer. `predict` is unaffected.
        follow: Read the current release of each shared embedding, rather than keep the versions of this fit.
        owner: Who owns the model and the embeddings that it publishes.
        description: What the model is for.
        seed: Seeds the splits, samples and models.
        engine: "ray" runs folds and trials as Ray tasks.
        timezone: The zone of times that name none, and of calendar features. By default UTC.
        **reading: How to read the labels' file, such as `time_format`. docs/files.md lists the options.

    Returns:
        The saved model. Its `report` has the scores.

    Raises:
        InputError: An argument is invalid, or the labels are too few to validate a model.
        NotFoundError: A table or an embedding does not exist.
        LeakageError: A feature would show the model an outcome or the future.
        ConflictError: A name is taken, or the model would not work on what the store holds now.

    Example:
        model = store.fit("churn", labels, target="churned", time="time", horizon="30d",
                          ids=["user_id"], tables=["tickets"])
    """
    arguments = locals()
    check_name(name, "model")
    options = Options(**{option.name: arguments[option.name] for option in fields(Options)})
    roles: Json = {"time": time, "known_at": known_at, "horizon": horizon, "ids": as_tuple(ids), "task": task}
    roles |= {"target": target, "at": at, "ignore": options.ignore}
    deadline = Deadline.after(options.time_limit)
    examples = read_labels(labels, timezone=timezone, erased=erased_keys(store), **roles, **reading)
    reported_class(examples.target, report_class)  # An unknown class is refused before the work is done.
    import scipy.linalg  # noqa: F401  SciPy has a BLAS of its own, which must be loaded before it can be limited.

    with one_blas_thread():
        fitted = _fit(store, examples, options, deadline)
    ref = save_model(store, fitted, follow=follow, owner=owner, description=description)
    return open_model(store, ref)


def _fit(store: Repository, labels: Labels, options: Options, deadline: Deadline) -> FittedModel:
    """Run every step between reading the labels and saving the model."""
    # Plan candidate features from the labels' columns, the tables and the embeddings.
    planner = FeaturePlanner(store, labels, options)
    with progress.task("Planning features"):
        proposal = planner.propose()

    # Split the labels into validation folds and a hold-out. Without `ids`, the features' keys tell the entities apart.
    keys = FeaturePipeline.of(proposal.features, proposal.texts).plan.keys
    labels = labels.with_entity([*keys, *proposal.target_encoded_ids])
    planner.labels = labels
    splits, refit_splits = split_labels(labels, options)

    # Add embeddings that are pooled over each entity's events, and compute all candidates for a sample of the labels.
    with progress.task("Computing features"):
        pooled = pool_histories(planner)
        proposal.features += pooled.features
        to_publish = [release.name for release in pooled.releases]
        if options.embedding_mode != "off":
            to_publish += [embedding_name(options.name, column) for column in proposal.embedded]
        check_embedding_names(store, options.name, to_publish)
        selector = FeatureSelector(labels, proposal.features, options.tuning)
        corpus = Corpus(labels, proposal.texts, options)

    # Select features, prepare the folds, and fit every candidate model on every validation fold.
    selection = _validate(planner, selector, corpus, splits, deadline.part(0.4) if refit_splits else deadline)

    # Choose the best model, or the weights of a stack, on validation alone.
    choice = selection.choose(splits.validation)

    # Score the hold-out, with every candidate fitted on the labels before it.
    selection.fit_holdout(choice)
    evaluation = Evaluation(labels, selection, choice, options)

    # Refit the chosen model on all labels, with rounds and weights that draw on the hold-out too. If the hold-out
    # took most of the labels, validate again on all of them first.
    final = selection if refit_splits is None else _validate(planner, selector, corpus, refit_splits, deadline)
    final_choice = final.choose(list(final.curves), choice.model)
    ensemble = final.refit(final_choice)

    # Write the report.
    with progress.task("Scoring"):
        report = build_report(evaluation, final, final_choice, [*selection.notes, *corpus.notes, *proposal.notes])

    releases = [for_publishing(release, labels) for release in [*final.folds.embeddings.releases, *pooled.releases]]
    return FittedModel(labels, options, final.folds, ensemble, releases, report)


def _validate(
    planner: FeaturePlanner, selector: FeatureSelector, corpus: Corpus, splits: Splits, deadline: Deadline
) -> ModelSelection:
    """Select features, build each fold's matrices, and fit every candidate model on the validation folds."""
    with progress.task("Choosing features"):
        features = selector.select(splits)
    with progress.task("Preparing folds"):
        folds = prepare_folds(planner, splits, features, corpus)
    return ModelSelection(folds, planner.options, deadline)
