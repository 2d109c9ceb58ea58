"""A store's embeddings inside a scikit-learn pipeline."""

from collections import Counter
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

from embedbank.aliases import Array, Data, PathLike, Time
from embedbank.arguments import as_tuple, checked_options
from embedbank.client import Client
from embedbank.client.training_sets import RemotePlan
from embedbank.errors import InputError, check_columns
from embedbank.joins.features import FeatureLike
from embedbank.joins.plan import Plan
from embedbank.joins.training_sets.building import check_one_time
from embedbank.joins.training_sets.result import TrainingSet
from embedbank.joins.untimed import check_untimed, date_columns
from embedbank.learning.leakage.targets import check_targets, learned_labels
from embedbank.store import Store
from embedbank.tables.frames import to_frame
from embedbank.tables.reading import read
from embedbank.tables.times import instant_or_now

_stores = WeakKeyDictionary[object, Store]()
"""The stores that transformers opened from a path. They are held here, so that no clone or pickle carries one."""


class EmbeddingTransformer(TransformerMixin, BaseEstimator):
    """Turns the ID columns of a DataFrame into embeddings, or into any other features of a training set.

    `fit` pins the embeddings' releases, so a later promotion changes nothing. Tables are read as they are at the time
    of each `transform`. It takes pandas, Polars and Arrow tables, and gives pandas unless `set_output` says otherwise.

    Args:
        store: A store, its path, or a `Client`. A pickled client holds its key.
        features: One feature or a list, as for `Store.training_set`.
        time: The column that says when each row is asked.
        at: One time for all rows, or "now", in place of `time`. Features that have a history need one of the two.
        keys: Maps the store's key columns to those of the DataFrame.
        passthrough: Keep the columns that are neither keys nor the time, before the features.

    Attributes:
        n_features_in_: The number of columns that `fit` saw.
        feature_names_in_: Their names, if all are text.
        releases_: With a client, the release of each embedding, which its owner can pin for the team.
    """

    def __init__(
        self,
        store: Store | Client | PathLike,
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

    def fit(self, X: Data, y: ArrayLike | None = None) -> Self:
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
        check_one_time(self.time, self.at)
        frame = _frame(X)
        _stores.pop(self, None)
        plan = self._resolve(given["features"], given["keys"])
        if not plan.outputs:
            raise InputError("features is empty. Give an embedding's name, or a list of features.")
        if self.time is None and self.at is None and plan.timed:
            self._check_untimed(plan, frame)
        passing = [name for name in frame if self.passthrough and name not in (*plan.inputs, self.time)]
        names = [*passing, *self._join(plan, frame.head(1)).columns]
        for name, count in Counter(names).items():
            if count > 1:
                raise InputError(
                    f"X has a column {name!r}, and so would the features. Rename or drop the column, or give the "
                    "feature a name= or prefix=."
                )
        if y is not None:
            self._check_labels(plan, frame, y)

        self.plan_ = plan.to_json()
        self.releases_ = plan.releases if isinstance(plan, RemotePlan) else {}
        self.columns_ = passing
        self.feature_names_out_ = np.array(names, dtype=object)
        self.n_features_in_ = frame.shape[1]
        self.feature_names_in_ = np.array(frame.columns, dtype=object)
        if not all(isinstance(name, str) for name in frame):
            del self.feature_names_in_  # As scikit-learn does. This also drops the names of an earlier fit.
        return self

    def transform(self, X: Data) -> pd.DataFrame:
        """Join the features to some rows.

        Args:
            X: Rows with the columns that `fit` saw, in any order.

        Returns:
            The columns that pass through, then the features, with the index of `X`. A missing vector is NaN.

        Raises:
            InputError: `X` is no table, or lacks a column.
        """
        check_is_fitted(self)
        frame = _frame(X)
        check_columns(self.columns_, frame.columns, "X")
        added = self._join(self._plan(), frame)
        return pd.concat([frame[self.columns_], added], axis=1, copy=False) if self.columns_ else added

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Name the columns that `transform` gives.

        Args:
            input_features: None, or the columns that `fit` saw. scikit-learn's pipelines pass them.

        Returns:
            The names, in order.

        Raises:
            ValueError: `input_features` are not those columns. scikit-learn's own transformers raise the same.
        """
        check_is_fitted(self)
        seen = getattr(self, "feature_names_in_", None)
        if input_features is not None and seen is not None and not np.array_equal(input_features, seen):
            raise ValueError("input_features is not equal to feature_names_in_.")
        return self.feature_names_out_

    def _resolve(self, features: Sequence[FeatureLike], keys: Mapping[str, str] | None) -> Plan | RemotePlan:
        if isinstance(self.store, Client):
            return RemotePlan(self.store.connection, features, keys)
        return Plan.resolve(self._store(), features, keys)

    def _rows(self, plan: Plan | RemotePlan, frame: pd.DataFrame) -> pa.Table:
        inputs = frame[[name for name in frame if name in (*plan.inputs, self.time)]]
        return read(inputs, ids=plan.keys, times=as_tuple(self.time))

    def _join(self, plan: Plan | RemotePlan, frame: pd.DataFrame) -> pd.DataFrame:
        """Return the features without their statuses."""
        rows = self._rows(plan, frame)
        joined = plan.run_at(rows, time=self.time, at=self._instant(plan))
        values = {name: column for name, column in joined.features.items() if name in joined.coverage}
        return TrainingSet(rows.select([]), values, joined.coverage).to_pandas().set_axis(frame.index, copy=False)

    def _instant(self, plan: Plan | RemotePlan) -> int | None:
        """A server uses its own clock for rows that have no time."""
        return None if self.at is None and isinstance(plan, RemotePlan) else instant_or_now(self.at)

    def _check_untimed(self, plan: Plan | RemotePlan, frame: pd.DataFrame) -> None:
        dates = _date_columns(frame, plan.keys)
        if isinstance(plan, RemotePlan):
            plan.run_at(self._rows(plan, frame.head(1)), date_columns=dates)
        else:
            check_untimed(self._store(), plan, dates)

    def _check_labels(self, plan: Plan | RemotePlan, frame: pd.DataFrame, y: ArrayLike) -> None:
        """Refuse vectors that learned these entities' labels. A server is sent `y` only if some vectors learned any."""
        if not (plan.learned_labels if isinstance(plan, RemotePlan) else learned_labels(plan)):
            return
        rows = self._rows(plan, frame)
        targets = []
        for position, (name, column) in enumerate(_outcomes(y).items()):
            usable = isinstance(name, str) and name and name not in (*rows.column_names, *plan.outputs)
            targets.append(str(name) if usable else f"(target {position + 1})")
            rows = rows.append_column(targets[-1], read({"y": column})["y"])
        if isinstance(plan, RemotePlan):
            plan.run_at(rows, time=self.time, at=self._instant(plan), targets=targets)
        else:
            check_targets(plan, rows, targets, time=self.time, at=self.at)

    def _store(self) -> Store:
        if isinstance(self.store, Store):
            return self.store
        assert not isinstance(self.store, Client)
        store = _stores.get(self)
        if store is None or store.root != Path(self.store).expanduser().resolve():
            store = _stores[self] = Store(self.store)
        return store

    def _plan(self) -> Plan | RemotePlan:
        """Load the plan with its pinned releases, on the tables as they are now."""
        if isinstance(self.store, Client):
            return RemotePlan(self.store.connection, self.plan_["features"], self.keys, releases=self.releases_)
        store = self._store()
        cache = store.until_next_write()
        key = (EmbeddingTransformer, orjson.dumps(self.plan_))
        plan = cache.find(key) or Plan.from_json(store, self.plan_)
        if plan.in_catalog:
            cache.put(key, plan)
        return plan


def _frame(X: object) -> pd.DataFrame:
    if isinstance(X, pd.DataFrame):
        return X
    if not hasattr(X, "__arrow_c_stream__") or hasattr(X, "dtype"):
        raise InputError(
            "EmbeddingTransformer finds columns by name, so it needs a pandas, Polars or Arrow DataFrame; "
            f"got {type(X).__name__}."
        )
    return to_frame(read(X))


def _outcomes(y: ArrayLike) -> pd.DataFrame:
    """Return the targets as columns, under their own names if they have any."""
    named = y.to_frame() if hasattr(y, "to_frame") else y
    return _frame(named) if hasattr(named, "columns") else pd.DataFrame(y)


def _date_columns(X: pd.DataFrame, keys: Sequence[str]) -> dict[str, int]:
    """Columns of mixed Python objects pass through the transformer, but Arrow takes them only as text."""
    others = X.drop(columns=list(keys), errors="ignore")
    text = {name: "string" for name in others if others[name].dtype == object}
    return date_columns(pa.Table.from_pandas(others.astype(text), preserve_index=False))
