"""A saved model. It takes rows shaped like its labels, and fetches everything else from the store."""

from functools import cached_property, partial
from typing import TYPE_CHECKING, Unpack

import numpy as np
import orjson
import pyarrow as pa
import sqlalchemy as sa

from embedbank.aliases import Array, Data, Duration, Json, Time
from embedbank.arguments import checked_methods
from embedbank.catalog import schema
from embedbank.engines import Engine, is_local, map_batches
from embedbank.errors import InputError
from embedbank.joins.features import FeatureLike
from embedbank.learning.columns import by_name
from embedbank.learning.input_types import Input
from embedbank.learning.predictions import (
    MOST_UNKNOWN,
    Predictions,
    RowOptions,
    UnknownValues,
    refuse_stale,
    warn_of_categories,
)
from embedbank.learning.signature import PreparedRows, Signature
from embedbank.learning.splits import at_most
from embedbank.learning.vocabulary import UNKNOWN, key_codes
from embedbank.models.entities import current_entities
from embedbank.models.features.formulas import Formulas
from embedbank.models.recording import record_predictions
from embedbank.models.report.explanations import Explanation, explain
from embedbank.models.report.numbers import format_score
from embedbank.models.report.report import Report
from embedbank.models.stored import StoredModel, model_row
from embedbank.notebook import Listing
from embedbank.storage.memory_cache import DEFAULT_BYTES
from embedbank.storage.packing import unpack_table
from embedbank.storage.repository import Repository
from embedbank.tables.keys import as_keys
from embedbank.tables.times import instant_or_now, to_datetime

if TYPE_CHECKING:
    import pandas as pd

EXPLAINED_ROWS = 300
_TIME = "_eb_asked"


@checked_methods
class Model(StoredModel):
    """A saved model, from `Store.fit` or `Store.model`. It fetches its features from the store.

    Attributes:
        name, number, owner: The model's name, this version's number, and the team that owns it.
        kind: "binary", "multiclass" or "regression".
        target, classes: The predicted column, and its classes in the order of the probabilities.
        time: The name of the column that says when each row is asked, or None for a model of static labels.
        inputs: The names of the columns that rows must have. `signature` describes them.
        ids: The names of the labels' ID columns, which are recorded with predictions.
        embeddings: The embedding versions that the fit published.
        follows: The shared embeddings whose current release the model reads.
    """

    def __repr__(self) -> str:
        summary = self._info["summary"]
        score = f"{summary['scored_on']} {summary['metric']} {format_score(summary['metric'], summary['score'])}"
        return f"<Model {self.ref}: {summary['chosen']}, {score}>"

    @property
    def features(self) -> list[str]:
        """The names of the features that the model uses. An embedding, a category or a text is named once."""
        columns = [*self._resolve().pipeline.columns, *self._statistics.columns, *self._text.columns]
        return list(dict.fromkeys(column.label for column in columns if column.name in self._ensemble.names))

    @cached_property
    def report(self) -> Report:
        """The fit's scores and explanations."""
        facts = orjson.loads(self._part("report"))
        facts["notes"] += self._info["refusals"]
        return Report(self.ref, facts, self.classes, self.explanation)

    @cached_property
    def signature(self) -> Signature:
        """The columns, types, categories and time zone that the model takes, and the classes that it gives."""
        info = self._info
        sample = unpack_table(self._sample["rows"])
        flagged = Formulas(info["recipe"]["formulas"]).categories
        categories = {name: values for name, values in flagged.items() if name not in info["ids"]}
        keys = info["keys"]
        texts = info.get("texts", ())
        columns = [
            Input.of(sample.field(name), is_id=name in keys, is_prose=name in texts, categories=categories.get(name))
            for name in self.inputs
        ]
        reading = {"conventions": info.get("conventions"), "label_columns": info.get("label_columns", ())}
        return Signature(columns, self.time, info["timezone"], self.kind, self.classes, sample=sample, **reading)

    def predict(
        self,
        rows: Data | PreparedRows,
        *,
        at: Time | None = None,
        allow_stale: bool = False,
        record: bool = False,
        engine: Engine = "local",
        **reading: Unpack[RowOptions],
    ) -> Array:
        """Predict each row from the store as it was at the row's time. An unknown category gives a warning.

        Args:
            rows: A file, a table or a list of dicts, with the columns in `inputs`.
            at: When to ask rows that have no time column. The default is now.
            allow_stale: Whether to accept rows from long after an event table's last event.
            record: Whether to add the predictions to the table `<name>_predictions`, for joins and `Store.monitor`.
            engine: "local", or "ray" to spread the rows over a cluster.
            **reading: `timezone` and the options for reading a file, where they differ from the labels'.

        Returns:
            The probability of `classes[1]` or the value, (n,). For a multiclass model, (n, k) probabilities.

        Raises:
            InputError: An input is absent or has a value of the wrong type, or an event table is stale.
        """
        prepared = self._read(rows, at, allow_stale, reading, all_columns=record)
        warn_of_categories(self.signature.unknown_categories(prepared.rows), self.signature)
        values = self._values(prepared, engine)
        if record:
            record_predictions(self._store, self, prepared, self._as_columns(values))
        return values

    def predict_all(
        self,
        *,
        at: Time | None = None,
        active: Duration | FeatureLike | None = None,
        allow_stale: bool = False,
        record: bool = False,
        engine: Engine = "local",
    ) -> pa.Table:
        """Predict every current entity, for a model that needs only an entity's key and a time.

        Args:
            at: When to ask. The default is now.
            active: Which entities are current, as for `Store.make_labels`: those with an event in this long before
                `at`, or in a `Window`. By default, all that the model's tables and embeddings know by then.
            allow_stale, record, engine: As for `predict`.

        Returns:
            The keys in order, the time, and the columns that `predict_table` adds.

        Raises:
            InputError: The model reads other columns of its rows, or an event table is stale.
        """
        time = instant_or_now(at, self.signature.timezone)
        if not allow_stale:  # Stale tables may leave no entity to ask about.
            refuse_stale(self._resolve().staleness.stale_tables(np.array([time])))
        rows = current_entities(self._store, self, active, time)
        return self.predict_table(rows, allow_stale=True, record=record, engine=engine)

    def predictions(
        self,
        rows: Data | PreparedRows,
        *,
        at: Time | None = None,
        allow_stale: bool = False,
        engine: Engine = "local",
        **reading: Unpack[RowOptions],
    ) -> Predictions:
        """Predict, and list what the model did not know instead of warning of it.

        Args:
            rows, at, allow_stale, engine, **reading: As for `predict`.

        Returns:
            What `predict` returns, with the unknown categories and IDs, and the stale tables.

        Raises:
            InputError: As for `predict`.
        """
        prepared = self._read(rows, at, allow_stale, reading)
        stale = self._resolve().staleness.stale_tables(prepared.times) if allow_stale else []
        return Predictions(self._values(prepared, engine), self.unknown_values(prepared), stale)

    def unknown_values(self, rows: Data | PreparedRows, **reading: Unpack[RowOptions]) -> UnknownValues:
        """Find the categories and IDs that the model did not learn from.

        Args:
            rows, **reading: As for `predict`.

        Returns:
            Up to 100 values for each column that has any.

        Raises:
            InputError: An input is absent or has a value of the wrong type.
        """
        table = self._read(rows, at=None, allow_stale=True, reading=reading).rows
        unknown = self.signature.unknown_categories(table)
        for name, index in self._statistics.indexes.items() if len(table) else ():
            keys = as_keys(table[name], name)
            new = key_codes(index, keys) == UNKNOWN
            if new.any():
                unknown[name] = keys.filter(new).unique()[:MOST_UNKNOWN].to_pylist()
        return unknown

    def predict_table(
        self,
        rows: Data | PreparedRows,
        *,
        at: Time | None = None,
        allow_stale: bool = False,
        record: bool = False,
        engine: Engine = "local",
        **reading: Unpack[RowOptions],
    ) -> pa.Table:
        """Predict, and return the predictions beside the rows.

        Args:
            rows, at, allow_stale, record, engine, **reading: As for `predict`.

        Returns:
            The rows with a `prediction` column. For multiclass it is the likeliest class, and `p_<class>` follow.

        Raises:
            InputError: As for `predict`, or the rows have a column of such a name already.
        """
        prepared = self._read(rows, at, allow_stale, reading, all_columns=True)
        warn_of_categories(self.signature.unknown_categories(prepared.rows), self.signature)
        added = self._as_columns(self._values(prepared, engine))
        if clash := added.keys() & set(prepared.given.column_names):
            raise InputError(f"The rows have a column {min(clash)!r} already. Rename or drop it.")
        if record:
            record_predictions(self._store, self, prepared, added)
        return pa.table(by_name(prepared.given) | added)

    def explain(
        self,
        rows: Data | PreparedRows,
        *,
        of: object = None,
        at: Time | None = None,
        allow_stale: bool = False,
        **reading: Unpack[RowOptions],
    ) -> "pd.DataFrame":
        """Split each row's prediction into the SHAP values of its features.

        Args:
            rows, at, allow_stale, **reading: As for `predict`.
            of: The class to explain. The default is the one that `predict` gives, or of several each row's likeliest.

        Returns:
            A column for each feature, or for each group of an embedding's named axes.
            With `base` they add up to `margin`: log-odds, a logit or the value.

        Raises:
            InputError: As for `predict`, or there are no rows, or `of` is not a class.
        """
        return self.explanation(rows, of=of, at=at, allow_stale=allow_stale, **reading).to_pandas()

    def explanation(
        self,
        rows: Data | PreparedRows | None = None,
        *,
        of: object = None,
        at: Time | None = None,
        allow_stale: bool = False,
        **reading: Unpack[RowOptions],
    ) -> Explanation:
        """Explain as `explain` does, but as arrays, with `importance()` and `to_shap()`.

        Args:
            rows: As for `predict`. The default is a sample of the latest labels.
            of, at, allow_stale, **reading: As for `explain`.

        Returns:
            The SHAP values and the features' own values, strongest feature first.

        Raises:
            InputError: As for `explain`.
        """
        if rows is None:
            table, times = self._sample_rows()
            picked = at_most(np.arange(len(table)), EXPLAINED_ROWS)
            prepared = PreparedRows(table, table.take(picked), times[picked])
        else:
            prepared = self._read(rows, at, allow_stale, reading)
            warn_of_categories(self.signature.unknown_categories(prepared.rows), self.signature)
        if not len(prepared.times):
            raise InputError("There are no rows.")
        pipeline = self._resolve().pipeline
        design = pipeline.by_axis_group(self._design(prepared.rows, prepared.times, pipeline))
        return explain(self._ensemble, design, self.kind, self.classes, of, pipeline.rescalings)

    def _as_columns(self, values: Array) -> dict[str, Array | pa.Array]:
        """Predictions as the columns of a table."""
        if self.kind != "multiclass":
            return {"prediction": values}
        chances = {f"p_{value}": column for value, column in zip(self.classes, values.T, strict=True)}
        return {"prediction": pa.array(self.classes).take(values.argmax(axis=1)), **chances}

    def _read(
        self,
        rows: Data | PreparedRows,
        at: Time | None,
        allow_stale: bool,
        reading: RowOptions,
        all_columns: bool = False,
    ) -> PreparedRows:
        self._follow_erasures()
        if not isinstance(rows, PreparedRows):
            rows = self.signature.read(rows, at=at, all_columns=all_columns, **reading)
        if not allow_stale:
            refuse_stale(self._resolve().staleness.stale_tables(rows.times))
        return rows

    def _values(self, prepared: PreparedRows, engine: Engine) -> Array:
        if is_local(engine) or not len(prepared.times):
            return self._predict(prepared.rows, prepared.times, self._resolve().pipeline)
        timed = pa.table({**by_name(prepared.rows), _TIME: prepared.times})
        return np.concatenate(list(map_batches(partial(_predict_piece, self._store, self.ref), [timed], engine)))


def _predict_piece(store: Repository, ref: str, rows: pa.Table) -> Array:
    """Predict some rows on a Ray worker."""
    model = open_model(store, ref)
    return model._predict(rows, rows[_TIME].to_numpy(), model._resolve().pipeline)


def open_model(store: Repository, ref: str) -> Model:
    """Open a saved model.

    Args:
        ref: A name for the newest version ("churn"), or a name and a number for an earlier one ("churn@2").

    Returns:
        The model.

    Raises:
        NotFoundError: There is no such model or version.
    """
    return Model(store, model_row(store, ref))


def keep_loaded(model: Model) -> Model:
    """Keep a model in the store's memory cache, as its latest used value, and return the copy that is kept there."""
    return model._store.memory_cache.get(model._cache_key, lambda: model, _loaded_bytes)


def _loaded_bytes(model: Model) -> int:
    """An estimate: a loaded model holds its parts both as they are stored and parsed."""
    paths = map(model._store.files.path, model._info["parts"].values())
    stored = sum(path.stat().st_size for path in paths if path.exists())  # Predicting reports a missing file.
    return max(2 * stored, DEFAULT_BYTES)


def list_models(store: Repository) -> list[Json]:
    """List every version of every model.

    Returns:
        A dict for each, with `model`, `version`, `target`, `chosen`, `metric`, `scored_on`, `score`, `owner`, `fitted`.
    """
    with store.catalog.read() as db:
        rows = db.execute(sa.select(schema.models).order_by(schema.models.c.name, schema.models.c.number)).all()
    return Listing(
        {"model": row.name, "version": row.number, "target": row.info["target"], **row.info["summary"]}
        | {"owner": row.owner, "fitted": to_datetime(row.created_at).replace(microsecond=0)}
        for row in rows
    )
