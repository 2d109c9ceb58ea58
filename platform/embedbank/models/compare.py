"""`compare`: one ID column as one-hot, SVD and learned vectors, with the split, other features and head held equal."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal, Unpack

import numpy as np

from embedbank import progress
from embedbank.aliases import Array, Data, Duration, Float32s, Int64s, Time
from embedbank.arguments import Between, as_tuple
from embedbank.embeddings.versions import STATIC
from embedbank.errors import InputError
from embedbank.joins.features import FeatureLike
from embedbank.kernels import CORES, in_parallel
from embedbank.learning import metrics
from embedbank.learning.boosting import booster_params
from embedbank.learning.columns import is_id_list, is_missing, is_quantity, number_matrix
from embedbank.learning.labels import Labels, Task, read_labels
from embedbank.learning.leakage.checks import check_table
from embedbank.learning.scaling import Scaler
from embedbank.learning.splits import Fold, start_of_last, stratified_holdout, time_fold
from embedbank.learning.vocabulary import Vocabulary, one_hot
from embedbank.storage.repository import Repository
from embedbank.tables.erased import erased_keys
from embedbank.tables.reading import ReadOptions
from embedbank.tables.revisions import Table, open_table
from embedbank.trainers.advice import check_embeddable
from embedbank.trainers.backfill.chain import fit_chain
from embedbank.trainers.decomposition import reduce
from embedbank.trainers.options import LARGEST_DIM, default_dimension
from embedbank.trainers.protocol import TooLittleData
from embedbank.trainers.sources import label_data, table_data, with_features
from embedbank.trainers.supervised.inputs import Dataset
from embedbank.trainers.supervised.settings import Settings
from embedbank.trainers.supervised.trainer import train_network
from embedbank.trainers.svd import Svd

if TYPE_CHECKING:
    from scipy.sparse import csr_array

HOLDOUT_SHARE = 0.2
ROUNDS = 500
PATIENCE = 20
"""The trees stop after this many rounds without a gain on validation."""
HEAD_THREADS = max(1, CORES // 4)
"""The four heads are fitted side by side, which uses the cores better than XGBoost's own threads do."""
PENALTIES = (0.3, 3, 30, 300)
"""The ridge penalties that the linear head tries."""


def compare(
    store: Repository,
    labels: Data,
    *,
    column: str,
    target: str,
    task: Task | None = None,
    time: str | None = None,
    known_at: str | None = None,
    horizon: Duration | None = None,
    at: Time | None = None,
    ids: str | Sequence[str] = (),
    features: Sequence[FeatureLike] | None = None,
    ignore: str | Sequence[str] = (),
    events: str | None = None,
    context: str | Sequence[str] = (),
    dim: Annotated[int, Between(1, LARGEST_DIM)] | None = None,
    head: Literal["xgboost", "linear"] = "xgboost",
    seed: Annotated[int, Between(0, 2**31 - 1)] = 0,
    timezone: str | None = None,
    **reading: Unpack[ReadOptions],
) -> list[dict[str, str | float]]:
    """Score one model without an ID column, and with it as one-hot, SVD and supervised vectors. Nothing is published.

    The hold-out is the last fifth of the time, purged, or a stratified fifth of static labels. A fifth of the rest,
    cut the same way, tunes the model. Everything is fitted on what remains.

    Args:
        labels: A file or a table with a row for each prediction.
        column: The ID column to encode.
        target: The column to predict.
        task: "binary", "multiclass" or "regression". The default is inferred from the target's values.
        time: The column that says when each prediction is made. It needs `known_at` or `horizon`.
        known_at: The column that says when each outcome became known.
        horizon: How long after `time` every outcome is known, such as "30d".
        at: For labels without `time`, when they all read data that has a history: a time, or "now".
        ids: The labels' other ID columns.
        features: What else the model sees. The default is the labels' other columns.
        ignore: Columns to leave out.
        events: An event table for SVD to learn from, in place of the labels.
        context: What SVD relates `column` to. The default is the other IDs of `events`, or the labels' categories.
        dim: The length of the vectors. The default grows with the number of IDs.
        head: The model: "xgboost" or "linear".
        seed: Seeds the split and the training.
        timezone: The zone of times that have none. The default is UTC.
        **reading: How to read the labels' file.

    Returns:
        A dict for each `encoding`, with its number of `columns` and its score. `lift` is its gain over one-hot, in AUC
        or as a share of the loss, and `lift_low` and `lift_high` are the 95% interval.

    Raises:
        InputError: A column is absent or unsuitable, or the labels are too few to split.
        LeakageError: A feature could show a label its own outcome or its future.
    """
    from scipy import sparse

    ignored = as_tuple(ignore)
    for name in (column,) if events else (column, *as_tuple(context)):
        if name in ignored:
            raise InputError(f"Column {name!r} is in ignore, so it cannot be the column or its context.")
    given = read_labels(
        labels, target=target, ids=[column, *as_tuple(ids)], ignore=ignored, task=task,
        time=time, known_at=known_at, horizon=horizon, at=at, timezone=timezone, erased=erased_keys(store), **reading,
    )  # fmt: skip
    if is_id_list(given.rows[column].type):
        raise InputError(f"Column {column!r} holds lists, and compare takes a column with one ID in each row.")
    table = None if events is None else open_table(store, events)
    if table is not None:
        check_table(table, given)
    wanted = given.other_columns if features is None else as_tuple(features)
    joined = with_features(store, given, [one for one in wanted if one not in ignored])
    outer = _split(given, np.arange(len(given)), seed)
    inner = _split(given, outer.train, seed)
    given = joined.labels
    others = [name for name in dict.fromkeys([*given.ids, *joined.features]) if name != column]
    training = given.take(inner.train)
    check_embeddable(training.rows[column], column, 2)

    coded = [name for name in others if name in given.ids or not is_quantity(given.rows[name].type)]
    coded = [name for name in coded if not is_id_list(given.rows[name].type)]
    quantities = number_matrix(given.rows, [n for n in others if n not in coded and is_quantity(given.rows[n].type)])
    scaled = Scaler.fit(quantities[inner.train]).transform(quantities)
    shared = [_with_zeros(np.ones((len(given), 1), np.float32)), _with_zeros(scaled)]
    shared += [_one_hot(given, training, name) for name in coded]
    size = dim or default_dimension(len(Vocabulary.fit(training.rows[column])))
    with progress.task(f"Comparing encodings of {column}"):
        svd = _svd_vectors(table, given, inner, column, as_tuple(context) or ([] if events else coded), size, seed)
        network_ids = [column, *(name for name in others if name in given.ids)]
        settings = Settings(dim=size)
        network = train_network(Dataset.from_labels(training, network_ids, others, settings), settings, seed=seed)
        learned = network.vectors(column)[network.encoder.vocabularies[column].encode(given.rows[column])]
        learned[is_missing(given.rows[column])] = 0
        blocks = {
            "none": sparse.csr_array((len(given), 0), dtype=np.float32),
            "one-hot": _one_hot(given, training, column),
            "svd": _with_zeros(svd),
            "supervised": _with_zeros(learned),
        }

        def predict(block: "csr_array") -> Array:
            matrix = sparse.hstack([*shared, block], format="csr")
            return (_boosted if head == "xgboost" else _linear)(matrix, given, inner, outer.test)

        predictions = in_parallel(predict, blocks.values())
    return _scores(given.take(outer.test), column, blocks, predictions, seed)


def _scores(
    scored: Labels, column: str, blocks: dict[str, "csr_array"], predictions: list[Array], seed: int
) -> list[dict[str, str | float]]:
    task = scored.target.task
    bootstrap = metrics.Bootstrap(task, scored.y, Vocabulary.coding(scored.rows[column])[1], seed)
    headlines = dict(zip(blocks, map(bootstrap.headlines, predictions), strict=True))
    rows = []
    for name, drawn in headlines.items():
        row = {"encoding": name, "columns": blocks[name].shape[1], metrics.HEADLINES[task]: float(drawn[0])}
        rows.append(row | bootstrap.lift(drawn, headlines["one-hot"]))
    return rows


def _svd_vectors(
    events: Table | None, labels: Labels, fold: Fold, column: str, context: Sequence[str], dim: int, seed: int
) -> Float32s:
    """A vector for each label, from the events known before the fold's test rows, or else from its training rows."""
    training = labels.take(fold.train)
    if events is not None:
        events.check_columns([column])
        context = context or [name for name in events.definition.keys if name != column]
        data = table_data(events, column, context, seed)
    elif context:
        data = label_data(training, column, (), (), seed)
    else:
        flags = _one_hot(labels, training, column)
        seen = flags[fold.train]
        return flags @ reduce(seen, dim, np.random.default_rng(seed), centre=True).directions(seen)
    cutoff = fold.start or (STATIC if data.known is None else int(labels.asked_times.max()))
    [version] = fit_chain(Svd(context=tuple(context), dim=dim), data, [cutoff])
    return version.lookup(labels.rows[column]).vectors


def _split(labels: Labels, rows: Int64s, seed: int) -> Fold:
    if labels.times is None:
        fold = stratified_holdout(labels, rows, HOLDOUT_SHARE, seed)
    else:
        fold = time_fold(labels, rows, start_of_last(labels.times[rows], HOLDOUT_SHARE))
    if not fold.usable(labels):
        raise TooLittleData(
            "The labels are too few, or span too little time, for a training, a validation and a hold-out part that "
            "each have more than one outcome. Give more labels."
        )
    return fold


def _one_hot(labels: Labels, training: Labels, column: str) -> "csr_array":
    vocabulary = Vocabulary.fit(training.rows[column], min_count=2)
    values = labels.rows[column]
    return one_hot(vocabulary.encode_with_null(values)[:, None], [len(vocabulary) + bool(values.null_count)])


def _with_zeros(values: Float32s) -> "csr_array":
    """A dense block as a sparse matrix that stores its zeros. XGBoost takes absent entries for missing values."""
    from scipy import sparse

    block = sparse.csr_array(np.ones_like(values))
    block.data = np.nan_to_num(values.ravel())
    return block


def _boosted(matrix: "csr_array", labels: Labels, fold: Fold, scored: Int64s) -> Array:
    """Predict the `scored` rows with trees that stop early on the fold's test rows."""
    from xgboost import DMatrix, train

    options = {"eta": 0.1, "max_depth": 5, "nthread": HEAD_THREADS}
    params = booster_params(labels.target.task, len(labels.target.classes), options)
    training = DMatrix(matrix[fold.train], labels.y[fold.train], nthread=HEAD_THREADS)
    evals = [(DMatrix(matrix[fold.test], labels.y[fold.test], nthread=HEAD_THREADS), "validation")]
    trees = train(params, training, ROUNDS, evals=evals, early_stopping_rounds=PATIENCE, verbose_eval=False)
    return trees.predict(DMatrix(matrix[scored]), iteration_range=(0, trees.best_iteration + 1))


def _linear(matrix: "csr_array", labels: Labels, fold: Fold, scored: Int64s) -> Array:
    """Predict the `scored` rows with the linear model whose penalty does best on the fold's test rows."""
    from sklearn.linear_model import LogisticRegression, Ridge

    task = labels.target.task

    def predict(model: Ridge | LogisticRegression, rows: Int64s) -> Array:
        if task == "regression":
            return model.predict(matrix[rows])
        chances = np.zeros((len(rows), len(labels.target.classes)))
        chances[:, model.classes_] = model.predict_proba(matrix[rows])
        return chances[:, 1] if task == "binary" else chances

    models = [Ridge(one) if task == "regression" else LogisticRegression(C=1 / one, max_iter=1000) for one in PENALTIES]
    fitted = [model.fit(matrix[fold.train], labels.y[fold.train]) for model in models]
    losses = [metrics.row_losses(task, labels.y[fold.test], predict(model, fold.test)).mean() for model in fitted]
    return predict(fitted[np.argmin(losses)], scored)
