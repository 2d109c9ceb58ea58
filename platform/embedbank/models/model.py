"""A saved model. It takes rows shaped like its labels, and fetches everything else from the store."""

from collections.abc import Mapping
from contextlib import nullcontext
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import orjson
import pyarrow as pa
import sqlalchemy as sa
from threadpoolctl import ThreadpoolController

from embedbank.arguments import checked_methods
from embedbank.catalog import schema
from embedbank.catalog.records import not_found, split_ref
from embedbank.embeddings.releases import open_release
from embedbank.engines import Engine, is_local, map_batches
from embedbank.errors import InputError
from embedbank.joins.plan import Plan
from embedbank.learning.input_types import Input
from embedbank.learning.predictions import (
    MOST_UNKNOWN,
    Predictions,
    RowOptions,
    StaleTable,
    refuse_stale,
    warn_of_categories,
)
from embedbank.learning.signature import Asked, Signature
from embedbank.learning.splits import at_most
from embedbank.models.ensemble.stacking import Ensemble
from embedbank.models.features.encodings import LabelStatistics
from embedbank.models.features.formulas import Formulas
from embedbank.models.features.matrix import Design
from embedbank.models.features.pipeline import Recipe, id_columns
from embedbank.models.margins import Matrix, to_predictions
from embedbank.models.report.explanations import Explanation, explain
from embedbank.models.report.report import Report
from embedbank.models.staleness import StalenessCheck
from embedbank.storage.packing import bytes_table, unpack
from embedbank.storage.repository import Repository
from embedbank.tables.keys import as_keys
from embedbank.tables.times import nanoseconds, now, to_datetime

if TYPE_CHECKING:
    import pandas as pd

PIECE_ROWS = 200_000
FEW_ROWS = 32
"""Trees answer this many rows in less time than their threads take to wake."""
EXPLAINED_ROWS = 300
_ASKED = "_eb_asked"


@checked_methods
class Model:
    """`inputs` names the columns that it reads, and `signature` describes them. Its fit published `embeddings`."""

    def __init__(self, store: Repository, row: sa.Row[Any]) -> None:
        self._store, self._info = store, row.info
        self.name: str = row.name
        self.number: int = row.number
        self.owner: str | None = row.owner
        self.kind: str = row.info["kind"]
        self.target: str = row.info["target"]
        self.classes: list[Any] = row.info["classes"]
        self.time: str | None = row.info["time"]
        self.inputs: list[str] = row.info["inputs"]
        self.embeddings: list[str] = row.info["embeddings"]
        self.follows: list[str] = row.info["follows"]
        self._resolved: tuple[int, Recipe] | None = None
        self._staleness: StalenessCheck | None = None

    def __repr__(self) -> str:
        summary = self._info["summary"]
        score = f"{summary['scored_on']} {summary['metric']} {summary['score']:.4f}"
        return f"<Model {self.ref}: {summary['chosen']}, {score}>"

    @property
    def ref(self) -> str:
        return f"{self.name}@{self.number}"

    @property
    def features(self) -> list[str]:
        """The features that it uses, with each embedding and category named once."""
        columns = [*self._recipe().columns, *self._statistics.columns]
        return list(dict.fromkeys(column.label for column in columns if column.name in self._ensemble.names))

    @cached_property
    def report(self) -> Report:
        facts = orjson.loads(self._part("report"))
        facts["notes"] += self._info["refusals"]
        return Report(self.ref, facts, self.explanation)

    @cached_property
    def signature(self) -> Signature:
        """What it takes (columns, types, categories, zone) and gives."""
        info = self._info
        sample = bytes_table(self._sample["rows"])
        flagged = Formulas(info["recipe"]["formulas"]).categories
        columns = [
            Input.of(
                sample.schema.field(name),
                is_id=name in info["keys"],
                categories=None if name in info["ids"] else flagged.get(name),
            )
            for name in self.inputs
        ]
        reading = {"conventions": info.get("conventions"), "label_columns": info.get("label_columns", ())}
        return Signature(columns, self.time, info["timezone"], self.kind, self.classes, sample=sample, **reading)

    def predict(
        self,
        rows: Any,
        *,
        at: Any = None,
        allow_stale: bool = False,
        engine: Engine = "local",
        **reading: Unpack[RowOptions],
    ) -> Matrix:
        """The probability of `classes[1]` or the value, (n,); or (n, k) probabilities in the order of `classes`.

        Each row sees the store as it was at the row's time. Rows without a time column are asked `at`, by default now.
        Rows from long after an event table's last event are refused, unless `allow_stale`.
        """
        asked = self._asked(rows, at, allow_stale, reading)
        warn_of_categories(self.signature.unknown_categories(asked.rows), self.signature)
        return self._values(asked, engine)

    def predictions(
        self,
        rows: Any,
        *,
        at: Any = None,
        allow_stale: bool = False,
        engine: Engine = "local",
        **reading: Unpack[RowOptions],
    ) -> Predictions:
        """What `predict` gives, with the categories and IDs that the model did not know, and any stale tables."""
        asked = self._asked(rows, at, allow_stale, reading)
        return Predictions(self._values(asked, engine), self.unknown_values(asked), self._stale_tables(asked.times))

    def unknown_values(self, rows: Any, **reading: Unpack[RowOptions]) -> dict[str, list[Any]]:
        """By column, the categories and IDs in these rows that the model did not learn from."""
        table = self._asked(rows, None, True, reading).rows
        return self.signature.unknown_categories(table) | self._unknown_ids(table)

    def predict_table(
        self,
        rows: Any,
        *,
        at: Any = None,
        allow_stale: bool = False,
        engine: Engine = "local",
        **reading: Unpack[RowOptions],
    ) -> pa.Table:
        """The rows with a `prediction` column. For multiclass it is the likeliest class, and `p_<class>` follow it."""
        asked = self._asked(rows, at, allow_stale, {"all_columns": True, **reading})
        warn_of_categories(self.signature.unknown_categories(asked.rows), self.signature)
        table = asked.given
        found = self._values(asked, engine)
        added = {"prediction": found}
        if self.kind == "multiclass":
            added = {"prediction": pa.array(self.classes).take(found.argmax(axis=1))}
            added |= {f"p_{value}": column for value, column in zip(self.classes, found.T, strict=True)}
        if clash := added.keys() & set(table.column_names):
            raise InputError(f"The rows have a column {min(clash)!r} already. Rename or drop it.")
        return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | added)

    def explain(
        self, rows: Any, *, of: Any = None, at: Any = None, allow_stale: bool = False, **reading: Unpack[RowOptions]
    ) -> "pd.DataFrame":
        """Each feature's SHAP value for each row. With `base` they add up to `margin`: log-odds, a logit or the value.

        A multiclass model explains each row's likeliest class, or the class `of`. Rows are read as for `predict`.
        """
        return self.explanation(rows, of=of, at=at, allow_stale=allow_stale, **reading).to_pandas()

    def explanation(
        self,
        rows: Any = None,
        *,
        of: Any = None,
        at: Any = None,
        allow_stale: bool = False,
        **reading: Unpack[RowOptions],
    ) -> Explanation:
        """The same as arrays, with `importance()` and `to_shap()`. Without rows, for a sample of the latest labels."""
        recipe = self._recipe()
        if rows is None:
            sample, times = self._sample_rows()
            picked = at_most(np.arange(len(sample)), EXPLAINED_ROWS)
            design = self._design(sample.take(picked), times[picked], recipe)
        else:
            asked = self._asked(rows, at, allow_stale, reading)
            warn_of_categories(self.signature.unknown_categories(asked.rows), self.signature)
            design = self._design(asked.rows, asked.times, recipe)
        return explain(self._ensemble, design, self.kind, self.classes, of, recipe.rescalings)

    def _sample_rows(self) -> tuple[pa.Table, Matrix]:
        """The stored sample of labels, and the time at which each is asked."""
        rows = bytes_table(self._sample["rows"])
        return rows, nanoseconds(rows[self.time], column=self.time) if self.time else np.full(len(rows), now())

    def _part(self, name: str) -> bytes:
        return self._store.files.checked(self._info["parts"][name]).read_bytes()

    @cached_property
    def _ensemble(self) -> Ensemble:
        return Ensemble.from_bytes(self._part("ensemble"))

    @cached_property
    def _threads(self) -> ThreadpoolController:
        """The threads of the libraries that the ensemble has loaded. A limit on them holds for the caller alone."""
        return ThreadpoolController().select(user_api="openmp")

    @cached_property
    def _statistics(self) -> LabelStatistics:
        return LabelStatistics.from_bytes(self._part("statistics"))

    @cached_property
    def _sample(self) -> dict[str, Matrix]:
        return unpack(self._part("sample"))[1]

    def _recipe(self) -> Recipe:
        """On the tables as they are now."""
        generation, held = self._store.catalog.generation(), self._resolved
        if held is None or held[0] != generation or not held[1].plan.in_catalog:
            plan = Plan.from_json(self._store, self._info["recipe"]["plan"])
            for name in self.follows:
                plan = plan.with_release(open_release(self._store, name))
            held = self._resolved = (generation, Recipe.from_json(self._info["recipe"], plan))
        return held[1]

    def _asked(self, rows: Any, at: Any, allow_stale: bool, reading: Mapping[str, Any]) -> Asked:
        asked = rows if isinstance(rows, Asked) else self.signature.read(rows, at=at, **reading)
        if not allow_stale:
            refuse_stale(self._stale_tables(asked.times))
        return asked

    def _stale_tables(self, times: Matrix) -> list[StaleTable]:
        plan = self._recipe().plan
        check = self._staleness
        if check is None or check.plan is not plan:
            check = self._staleness = StalenessCheck(self._store, plan)
        return check.stale_tables(times)

    def _unknown_ids(self, rows: pa.Table) -> dict[str, list[Any]]:
        unknown = {}
        for name, index in self._statistics.indexes().items() if len(rows) else ():
            keys = as_keys(rows[name], name)
            if (new := index.find([keys]) < 0).sum() > keys.null_count:
                unknown[name] = keys.filter(new).drop_null().unique()[:MOST_UNKNOWN].to_pylist()
        return unknown

    def _values(self, asked: Asked, engine: Engine) -> Matrix:
        if is_local(engine) or not len(asked.times):
            return self._predict(asked.rows, asked.times, self._recipe())
        timed = pa.table([*asked.rows.columns, asked.times], [*asked.rows.column_names, _ASKED])
        return np.concatenate(list(map_batches(partial(_predict_piece, self._store, self.ref), [timed], engine)))

    def _design(self, rows: pa.Table, times: Matrix, recipe: Recipe) -> Design:
        if not len(times):
            raise InputError("There are no rows.")
        encoded = self._statistics.encode(id_columns(rows, self._info["ids"]), times)
        return Design.beside([recipe.run(rows, times), encoded])

    def _predict(self, rows: pa.Table, times: Matrix, recipe: Recipe) -> Matrix:
        margins = np.empty((len(times), len(self._ensemble.level)))
        for start in range(0, len(times), PIECE_ROWS):
            piece = slice(start, start + PIECE_ROWS)
            design = self._design(rows.slice(start, PIECE_ROWS), times[piece], recipe)
            with self._threads.limit(limits=1) if len(design) <= FEW_ROWS else nullcontext():
                margins[piece] = self._ensemble.margins(design)
        return to_predictions(self.kind, margins)


def _predict_piece(store: Repository, ref: str, rows: pa.Table) -> Matrix:
    """What a Ray worker does."""
    model = open_model(store, ref)
    return model._predict(rows, rows[_ASKED].to_numpy(), model._recipe())


def open_model(store: Repository, ref: str) -> Model:
    """A model's newest version (`"churn"`), or an earlier one (`"churn@2"`)."""
    name, number = split_ref(ref)
    query = sa.select(schema.models).where(schema.models.c.name == name).order_by(schema.models.c.number.desc())
    with store.catalog.read() as db:
        row = db.execute((query if number is None else query.where(schema.models.c.number == number)).limit(1)).first()
        if row is None:
            raise not_found(db, schema.models, "model", name, number)
    return Model(store, row)


def list_models(store: Repository) -> list[dict[str, Any]]:
    """Every version of every model, with its score."""
    with store.catalog.read() as db:
        rows = db.execute(sa.select(schema.models).order_by(schema.models.c.name, schema.models.c.number)).all()
    return [
        {"model": row.name, "version": row.number, "target": row.info["target"], **row.info["summary"]}
        | {"owner": row.owner, "fitted": to_datetime(row.created_at).replace(microsecond=0)}
        for row in rows
    ]
