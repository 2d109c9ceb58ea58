"""A store's embeddings inside a scikit-learn pipeline."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np
import orjson
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from embedbank.aliases import Array, PathLike, Time
from embedbank.arguments import as_tuple, checked_options
from embedbank.errors import InputError
from embedbank.joins.features import FeatureLike
from embedbank.joins.plan import Plan
from embedbank.joins.training_sets.result import TrainingSet
from embedbank.joins.untimed import check_untimed, date_columns
from embedbank.learning.labels import read_labels
from embedbank.learning.leakage.label_sets import check_unseen
from embedbank.store import Store
from embedbank.tables.reading import read
from embedbank.tables.times import instant_or_now

_TARGET = "(target)"
_stores = WeakKeyDictionary[object, Store]()
"""The stores that transformers opened from a path. They are held here, so that no clone or pickle carries one."""


class EmbeddingTransformer(TransformerMixin, BaseEstimator):
    """Turns the ID columns of a DataFrame into embeddings, or into any other features of a training set.

    `fit` pins the embeddings' releases, so a later promotion changes nothing. Tables are read as they are at the time
    of each `transform`.

    Args:
        store: A store, or its path.
        features: One feature or a list, as for `Store.training_set`.
        time: The column that says when each row is asked.
        at: One time for all rows, or "now", in place of `time`. Features that have a history need one of the two.
        keys: Maps the store's key columns to those of the DataFrame.
        passthrough: Keep the columns that are neither keys nor the time, before the features.
    """

    def __init__(
        self,
        store: Store | PathLike,
        features: str | Sequence[FeatureLike],
        *,
        time: str | None = None,
        at: Time | None = None,
        keys: Mapping[str, str] | None = None,
        passthrough: bool = True,
    ) -> None:
        self.store = store
        self.features = features
        self.time = time
        self.at = at
        self.keys = keys
        self.passthrough = passthrough

    def fit(self, X: pd.DataFrame, y: ArrayLike | None = None) -> Self:
        """Resolve the features, and pin their releases. Nothing is learned.

        Args:
            X: The rows, with the key columns and the time column.
            y: The targets, which are used only to check that the vectors did not learn them.

        Returns:
            The transformer.

        Raises:
            InputError: An option, a feature or `X` cannot be used.
            NotFoundError: A table, embedding or version does not exist.
            LeakageError: A row could see its future, or a vector that learned its label.
        """
        given = checked_options(EmbeddingTransformer, self.get_params(deep=False))
        _stores.pop(self, None)
        plan = Plan.resolve(self._store(), given["features"], given["keys"])
        if not plan.features:
            raise InputError("features is empty. Give an embedding's name, or a list of features.")
        if self.time is not None and self.at is not None:
            raise InputError("Give time, the rows' time column, or at, one time for all rows, but not both.")
        if self.time is None and self.at is None and plan.timed:
            check_untimed(self._store(), plan, _date_columns(_frame(X), plan.keys))
        self.plan_ = plan.to_json()
        self.columns_ = [name for name in _frame(X) if self.passthrough and name not in (*plan.inputs, self.time)]
        self.feature_names_out_ = np.array(self.transform(X.head(1)).columns, dtype=object)
        if y is not None:
            self._check_labels(plan, X, y)
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """Join the features to some rows.

        Args:
            X: Rows with the columns that `fit` saw.

        Returns:
            The columns that pass through, then the features, with the index of `X`. A missing vector is NaN.

        Raises:
            InputError: `X` is no DataFrame, or lacks a key column or the time column.
        """
        check_is_fitted(self)
        plan = self._plan()
        rows = read(self._inputs(plan, X), ids=plan.keys, times=as_tuple(self.time))
        joined = plan.run_at(rows, time=self.time, at=instant_or_now(self.at))
        values = {name: column for name, column in joined.features.items() if name in joined.coverage}
        added = TrainingSet(rows.select([]), values, joined.coverage).to_pandas()
        added.index = X.index
        return pd.concat([X[self.columns_], added], axis=1, copy=False) if self.columns_ else added

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Name the columns that `transform` gives.

        Args:
            input_features: Ignored. scikit-learn's pipelines pass it.

        Returns:
            The names, in order.
        """
        check_is_fitted(self)
        return self.feature_names_out_

    def _inputs(self, plan: Plan, X: pd.DataFrame) -> pd.DataFrame:
        return X[[name for name in _frame(X) if name in (*plan.inputs, self.time)]]

    def _check_labels(self, plan: Plan, X: pd.DataFrame, y: ArrayLike) -> None:
        """Refuse vectors that learned these entities' labels: every cross-validated score would be too good."""
        versions = (version for release in plan.releases for version in release.versions)
        if not any(version.info.keys() & {"label_set", "labels"} for version in versions):
            return
        rows = self._inputs(plan, X)
        outcomes = y.to_frame() if isinstance(y, pd.Series) else pd.DataFrame(y)
        for name, column in outcomes.loc[:, outcomes.nunique() > 1].items():
            target = name if isinstance(name, str) and name not in rows else _TARGET
            labelled = rows.assign(**{target: column.to_numpy()})[column.notna().to_numpy()]
            horizon = None if self.time is None else 0
            check_unseen(plan, read_labels(labelled, target=target, time=self.time, horizon=horizon, at=self.at))

    def _store(self) -> Store:
        if isinstance(self.store, Store):
            return self.store
        store = _stores.get(self)
        if store is None or store.root != Path(self.store).expanduser().resolve():
            store = _stores[self] = Store(self.store)
        return store

    def _plan(self) -> Plan:
        """Load the plan with its pinned releases, on the tables as they are now."""
        store = self._store()
        cache = store.until_next_write()
        key = (EmbeddingTransformer, orjson.dumps(self.plan_))
        plan = cache.find(key) or Plan.from_json(store, self.plan_)
        if plan.in_catalog:
            cache.put(key, plan)
        return plan


def _frame(X: object) -> pd.DataFrame:
    if not isinstance(X, pd.DataFrame):
        raise InputError(
            f"EmbeddingTransformer finds columns by name, so it needs a DataFrame; got {type(X).__name__}."
        )
    return X


def _date_columns(X: pd.DataFrame, keys: Sequence[str]) -> dict[str, int]:
    """Columns of mixed Python objects pass through the transformer, but Arrow takes them only as text."""
    others = X.drop(columns=list(keys), errors="ignore")
    text = {name: "string" for name in others if others[name].dtype == object}
    return date_columns(pa.Table.from_pandas(others.astype(text), preserve_index=False))
