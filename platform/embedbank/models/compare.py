"""`compare`: one ID column as one-hot, SVD and learned vectors, with the split, other features and head held equal."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Unpack

import numpy as np
from numpy.typing import NDArray

from embedbank import progress
from embedbank.arguments import Between
from embedbank.embeddings.versions import STATIC
from embedbank.errors import InputError
from embedbank.kernels import CORES, in_parallel
from embedbank.learning import metrics
from embedbank.learning.columns import is_id_list, is_quantity, number_matrix
from embedbank.learning.labels import Labels, Task, read_labels
from embedbank.learning.leakage.checks import check_table
from embedbank.learning.scaling import Scaler
from embedbank.learning.splits import Fold, start_of_last, stratified_holdout, time_fold
from embedbank.learning.vocabulary import Vocabulary, one_hot
from embedbank.storage.repository import Repository
from embedbank.tables.reading import ReadOptions
from embedbank.tables.revisions import open_table
from embedbank.tables.writing.adding import names
from embedbank.trainers.advice import check_embeddable
from embedbank.trainers.backfill.chain import fit_chain
from embedbank.trainers.decomposition import reduce
from embedbank.trainers.leaves import objective
from embedbank.trainers.protocol import TooLittleData
from embedbank.trainers.sources import label_data, table_data, with_features
from embedbank.trainers.supervised.settings import LARGEST_DIM, Settings, default_dimension

HOLDOUT_SHARE = 0.2
ROUNDS = 500
HEAD_THREADS = max(1, CORES // 4)
"""The four heads are fitted side by side, which uses the cores better than XGBoost's own threads do."""
PENALTIES = (0.3, 3, 30, 300)


def compare(
    store: Repository,
    labels: Any,
    *,
    column: str,
    target: str,
    task: Task | None = None,
    time: str | None = None,
    known_at: str | None = None,
    horizon: Any = None,
    at: Any = None,
    ids: str | Sequence[str] = (),
    features: Sequence[Any] | None = None,
    ignore: str | Sequence[str] = (),
    events: str | None = None,
    context: str | Sequence[str] = (),
    dim: Annotated[int, Between(1, LARGEST_DIM)] | None = None,
    head: Literal["xgboost", "linear"] = "xgboost",
    seed: Annotated[int, Between(0, 2**31 - 1)] = 0,
    timezone: str | None = None,
    **reading: Unpack[ReadOptions],
) -> list[dict[str, Any]]:
    """Score one head without `column`, and with it as one-hot, SVD and supervised vectors. Nothing is published.

    The hold-out is the last fifth of the time, purged, or a stratified fifth of static labels. A fifth of the rest,
    cut the same way, tunes the head; everything is fitted on what remains. `features` default to the labels' other
    columns, less `ignore`. SVD relates `column` to `context`: by default the other IDs of `events`, or the labels'
    other categories. `lift` is the gain over one-hot, in AUC or as a share of the loss, with its 95% interval.
    Labels without `time` can use data that has a history only if `at` (a time, or "now") says when they all read it.
    """
    from scipy import sparse

    clock = {"time": time, "known_at": known_at, "horizon": horizon, "at": at, "timezone": timezone}
    ignored = names(ignore)
    if used := [name for name in (column, *(() if events else names(context))) if name in ignored]:
        raise InputError(f"Column {used[0]!r} is in ignore, so it cannot be the column or its context.")
    given = read_labels(labels, target=target, ids=[column, *names(ids)], ignore=ignored, task=task, **clock, **reading)
    if is_id_list(given.rows[column].type):
        raise InputError(f"Column {column!r} holds lists, and compare takes a column with one ID in each row.")
    if events is not None:
        check_table(open_table(store, events), given)
    wanted = given.other_columns if features is None else names(features)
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
    shared = [_explicit(np.ones((len(given), 1), np.float32)), _explicit(scaled)]
    shared += [_one_hot(given, training, name) for name in coded]
    size = dim or default_dimension(len(Vocabulary.fit(training.rows[column])))
    contest = _Contest(store, given, inner, column, size, seed)
    with progress.task(f"Comparing encodings of {column}"):
        blocks = {
            "none": sparse.csr_array((len(given), 0), dtype=np.float32),
            "one-hot": _one_hot(given, training, column),
            "svd": _explicit(contest.svd(events, names(context), coded)),
            "supervised": _explicit(contest.supervised(others)),
        }

        def predict(block: Any) -> NDArray[Any]:
            matrix = sparse.hstack([*shared, block], format="csr")
            return (_boosted if head == "xgboost" else _linear)(matrix, given, inner, outer.test)

        predictions = in_parallel(predict, blocks.values())
    return _scores(given.take(outer.test), column, blocks, predictions, seed)


def _scores(
    scored: Labels, column: str, blocks: dict[str, Any], predictions: list[NDArray[Any]], seed: int
) -> list[dict[str, Any]]:
    kind = scored.target.task
    bootstrap = metrics.Bootstrap(kind, scored.y, Vocabulary.coding(scored.rows[column])[1], seed)
    headlines = dict(zip(blocks, map(bootstrap.headlines, predictions), strict=True))
    rows = []
    for name, drawn in headlines.items():
        lift = bootstrap.lift(drawn, headlines["one-hot"])
        row = {"encoding": name, "columns": blocks[name].shape[1], metrics.HEADLINES[kind]: float(drawn[0])}
        rows.append(row | {"lift": lift.value, "lift_low": lift.low, "lift_high": lift.high})
    return rows


@dataclass(frozen=True)
class _Contest:
    """Vectors for every label row, learned from the training rows and from events known before the others."""

    store: Repository
    labels: Labels
    fold: Fold
    column: str
    dim: int
    seed: int

    def svd(self, events: str | None, context: Sequence[str], coded: list[str]) -> NDArray[np.float32]:
        from embedbank.trainers.svd import Svd

        training = self.labels.take(self.fold.train)
        if events is not None:
            table = open_table(self.store, events)
            table.check_columns([self.column])
            context = context or [name for name in table.definition.keys if name != self.column]
            data = table_data(table, self.column, context, self.seed)
        elif context := context or coded:
            data = label_data(training, self.column, (), (), self.seed)
        else:
            flags = _one_hot(self.labels, training, self.column)
            random = np.random.default_rng(self.seed)
            seen = flags[self.fold.train]
            return flags @ reduce(seen, self.dim, random, centre=True).directions(seen)
        cutoff = self.fold.start or (STATIC if data.known is None else int(self.labels.asked_times.max()))
        [version] = fit_chain(Svd(context=tuple(context), dim=self.dim), data, [cutoff])
        return version.lookup(self.labels.rows[self.column]).vectors

    def supervised(self, others: list[str]) -> NDArray[np.float32]:
        from embedbank.trainers.supervised.trainer import fit_network

        ids = [self.column, *(name for name in others if name in self.labels.ids)]
        training, settings = self.labels.take(self.fold.train), Settings(dim=self.dim)
        network = fit_network(training, ids=ids, features=others, settings=settings, seed=self.seed)
        return network.version(self.column, as_of=STATIC).lookup(self.labels.rows[self.column]).vectors


def _split(labels: Labels, rows: NDArray[np.int64], seed: int) -> Fold:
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


def _one_hot(labels: Labels, training: Labels, column: str) -> Any:
    vocabulary = Vocabulary.fit(training.rows[column], min_count=2)
    values = labels.rows[column]
    return one_hot(vocabulary.encode_with_null(values)[:, None], [len(vocabulary) + bool(values.null_count)])


def _explicit(values: NDArray[np.float32]) -> Any:
    """A dense block as a sparse one that stores its zeros, which XGBoost would otherwise take for missing."""
    from scipy import sparse

    block = sparse.csr_array(np.ones_like(values))
    block.data = np.nan_to_num(values.ravel())
    return block


def _boosted(matrix: Any, labels: Labels, fold: Fold, scored: NDArray[np.int64]) -> NDArray[Any]:
    import xgboost

    parameters = objective(labels.target) | {"eta": 0.1, "max_depth": 5, "max_bin": 64, "nthread": HEAD_THREADS}
    training, validation = (
        xgboost.DMatrix(matrix[rows], labels.y[rows], nthread=HEAD_THREADS) for rows in (fold.train, fold.test)
    )
    booster = xgboost.train(
        parameters, training, ROUNDS, evals=[(validation, "validation")], early_stopping_rounds=20, verbose_eval=False
    )
    return booster.predict(xgboost.DMatrix(matrix[scored]), iteration_range=(0, booster.best_iteration + 1))


def _linear(matrix: Any, labels: Labels, fold: Fold, scored: NDArray[np.int64]) -> NDArray[Any]:
    from sklearn.linear_model import LogisticRegression, Ridge

    kind = labels.target.task

    def predict(model: Any, rows: NDArray[np.int64]) -> NDArray[Any]:
        if kind == "regression":
            return model.predict(matrix[rows])
        chances = np.zeros((len(rows), len(labels.target.classes)))
        chances[:, model.classes_] = model.predict_proba(matrix[rows])
        return chances[:, 1] if kind == "binary" else chances

    models = [Ridge(one) if kind == "regression" else LogisticRegression(C=1 / one, max_iter=1000) for one in PENALTIES]
    fitted = [model.fit(matrix[fold.train], labels.y[fold.train]) for model in models]
    best = min(
        fitted, key=lambda model: metrics.row_losses(kind, labels.y[fold.test], predict(model, fold.test)).mean()
    )
    return predict(best, scored)
