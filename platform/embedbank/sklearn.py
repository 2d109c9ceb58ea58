"""A store's embeddings inside a scikit-learn pipeline."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import orjson
import pandas as pd
import pyarrow as pa
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from embedbank.arguments import checked_options
from embedbank.errors import InputError
from embedbank.joins.current import until_next_write
from embedbank.joins.plan import Plan
from embedbank.joins.training_sets.result import TrainingSet
from embedbank.joins.untimed import check_untimed, date_columns
from embedbank.learning.labels import read_labels
from embedbank.learning.leakage.label_sets import check_unseen
from embedbank.store import Store
from embedbank.tables.reading import read
from embedbank.tables.times import instant_or_now, nanoseconds
from embedbank.tables.writing.adding import names

_TARGET = "(target)"
_stores = WeakKeyDictionary[object, Store]()
"""The stores that transformers opened from a path. They are held here, so that no clone or pickle carries one."""


class EmbeddingTransformer(TransformerMixin, BaseEstimator):
    """Turns the ID columns of a DataFrame into embeddings, or into any other features of a training set.

    Each row gets the version that its `time` may see; with `at` (a time, or "now") all rows are asked at once, and
    features that have a history need one of the two. `fit` pins the releases, so a later promotion changes nothing. The
    columns that are not keys or the time pass through first, unless `passthrough` is off. A missing vector is NaN.
    """

    def __init__(
        self,
        store: Store | str | os.PathLike[str],
        features: str | Sequence[Any],
        *,
        time: str | None = None,
        at: Any = None,
        keys: Mapping[str, str] | None = None,
        passthrough: bool = True,
    ) -> None:
        self.store = store
        self.features = features
        self.time = time
        self.at = at
        self.keys = keys
        self.passthrough = passthrough

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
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
        check_is_fitted(self)
        plan = self._plan()
        wanted = [name for name in _frame(X) if name in (*plan.inputs, self.time)]
        rows = read(X[wanted], ids=plan.keys, times=names(self.time))
        if self.time is None:
            times = np.full(len(X), instant_or_now(self.at))
        else:
            times = nanoseconds(rows[self.time], column=self.time)
        joined = plan.run(rows, times)
        values = {name: column for name, column in joined.features.items() if name in joined.coverage}
        added = TrainingSet(rows.select([]), values, joined.coverage).to_pandas()
        added.index = X.index
        return pd.concat([X[self.columns_], added], axis=1, copy=False) if self.columns_ else added

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        check_is_fitted(self)
        return self.feature_names_out_

    def _check_labels(self, plan: Plan, X: pd.DataFrame, y: Any) -> None:
        """Refuse vectors that learned these entities' labels: every cross-validated score would be too good."""
        if not any(version.info.get("label_set") for release in plan.releases for version in release.versions):
            return
        rows = X[[name for name in X if name in (*plan.inputs, self.time)]]
        outcomes = y.to_frame() if isinstance(y, pd.Series) else pd.DataFrame(y)
        for name, column in outcomes.loc[:, outcomes.nunique() > 1].items():
            target = name if isinstance(name, str) and name not in rows else _TARGET
            labelled = rows.assign(**{target: column.to_numpy()})[column.notna().to_numpy()]
            horizon = None if self.time is None else 0
            check_unseen(plan, read_labels(labelled, target=target, time=self.time, horizon=horizon, at=self.at))

    def _store(self) -> Store:
        if isinstance(self.store, Store):
            return self.store
        if (store := _stores.get(self)) is None or store.root != Path(self.store).expanduser().resolve():
            store = _stores[self] = Store(self.store)
        return store

    def _plan(self) -> Plan:
        """The pinned releases, and the tables as they are now."""
        kept, key = until_next_write(store := self._store()), (__name__, orjson.dumps(self.plan_))
        plan = kept.get(key) or Plan.from_json(store, self.plan_)
        if plan.in_catalog:
            kept[key] = plan
        return plan


def _frame(X: Any) -> pd.DataFrame:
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
