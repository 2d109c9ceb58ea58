"""A saved model. It takes rows shaped like its labels, and fetches everything else from the store."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import orjson
import pyarrow as pa
import sqlalchemy as sa
from threadpoolctl import ThreadpoolController

from embedbank.catalog import schema
from embedbank.catalog.records import not_found, split_ref
from embedbank.embeddings.releases import Release, open_release
from embedbank.embeddings.versions import STATIC
from embedbank.engines import is_local, map_batches
from embedbank.errors import InputError, check_columns, suggest
from embedbank.joins.plan import Plan
from embedbank.learning.splits import at_most
from embedbank.models.design import Design
from embedbank.models.explaining import Explanation, explain
from embedbank.models.margins import Matrix, to_predictions
from embedbank.models.packing import bytes_table, unpack
from embedbank.models.recipe import Recipe, id_columns
from embedbank.models.report import Report
from embedbank.models.stacking import Ensemble
from embedbank.models.statistics import LabelStatistics
from embedbank.storage.repository import Repository
from embedbank.tables.reading import ReadOptions, read
from embedbank.tables.times import as_timestamps, nanoseconds, now, to_datetime

if TYPE_CHECKING:
    import pandas as pd

PIECE_ROWS = 200_000
FEW_ROWS = 32
"""Trees answer this many rows in less time than their threads take to wake."""
EXPLAINED_ROWS = 300
_ASKED = "_eb_asked"


@dataclass(frozen=True)
class Replay:
    """A model's predictions for its stored labels. `coverage` is the share of them that the embedding gave a vector."""

    kind: str
    predictions: Matrix
    y: Matrix
    known: Matrix | None
    coverage: float


class Model:
    """`inputs` are the columns that it reads, and `embeddings` the versions that its fit published."""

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

    def predict(self, rows: Any, *, engine: str = "local", **reading: Unpack[ReadOptions]) -> Matrix:
        """The probability of `classes[1]` or the value, (n,); or (n, k) probabilities in the order of `classes`.

        Each row sees the store as it was at the row's time, or as it is now if the rows have no time column.
        """
        table, times = self._read(rows, reading)
        if is_local(engine) or not len(times):
            return self._predict(table, times, self._recipe())
        timed = table.append_column(_ASKED, pa.array(times))
        return np.concatenate(list(map_batches(partial(_predict_piece, self._store, self.ref), [timed], engine)))

    def predict_table(self, rows: Any, *, engine: str = "local", **reading: Unpack[ReadOptions]) -> pa.Table:
        """The rows with a `prediction` column. For multiclass it is the likeliest class, and `p_<class>` follow it."""
        table = self._read(rows, reading)[0]
        found = self.predict(table, engine=engine)
        added = {"prediction": found}
        if self.kind == "multiclass":
            added = {"prediction": pa.array(self.classes).take(found.argmax(axis=1))}
            added |= {f"p_{value}": column for value, column in zip(self.classes, found.T, strict=True)}
        if clash := added.keys() & set(table.column_names):
            raise InputError(f"The rows have a column {min(clash)!r} already. Rename or drop it.")
        return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | added)

    def explain(self, rows: Any, *, of: Any = None, **reading: Unpack[ReadOptions]) -> "pd.DataFrame":
        """Each feature's SHAP value for each row. With `base` they add up to `margin`: log-odds, a logit or the value.

        A multiclass model explains each row's likeliest class, or the class `of`.
        """
        return self.explanation(rows, of=of, **reading).to_pandas()

    def explanation(self, rows: Any = None, *, of: Any = None, **reading: Unpack[ReadOptions]) -> Explanation:
        """The same as arrays, with `importance()` and `to_shap()`. Without rows, for a sample of the latest labels."""
        if rows is None:
            sample = bytes_table(self._sample["rows"])
            rows = sample.take(at_most(np.arange(len(sample)), EXPLAINED_ROWS))
        recipe = self._recipe()
        design = self._design(*self._read(rows, reading), recipe)
        return explain(self._ensemble, design, self.kind, self.classes, of, recipe.rescalings)

    def replay(self, candidate: Release) -> Replay:
        """Predict a sample of the model's own labels as if `candidate`'s newest version had always been there."""
        rows, times = self._read(bytes_table(self._sample["rows"]), {})
        always = replace(candidate, versions=(replace(candidate.newest, as_of_ns=STATIC),))
        recipe = replace(recipe := self._recipe(), plan=recipe.plan.with_release(always))
        coverage = recipe.plan.run(rows, times).coverage
        found = [coverage[f.name]["found"] for f in recipe.plan.features if getattr(f, "embedding", None) is always]
        share = float(np.mean(found) / len(times)) if found else 1.0
        return Replay(
            self.kind, self._predict(rows, times, recipe), self._sample["y"], self._sample.get("known"), share
        )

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

    def _read(self, data: Any, reading: Any) -> tuple[pa.Table, Matrix]:
        """The rows, and the time at which each is asked."""
        options = {"timezone": self._info["timezone"], **reading}
        texts = pa.schema([(name, pa.string()) for name in self._info["texts"]])
        rows = read(data, maybe_ids=self._info["keys"], like=texts, **options)
        if len(rows):
            self._check_inputs(rows.schema.names)
        if self.time is None or self.time not in rows.column_names:
            return rows, np.full(len(rows), now())
        spelling = {"timezone": options["timezone"], "time_format": options.get("time_format")}
        times = as_timestamps(rows[self.time], column=self.time, **spelling)
        rows = rows.set_column(rows.column_names.index(self.time), self.time, times)
        return rows, nanoseconds(times, column=self.time)

    def _check_inputs(self, present: list[str]) -> None:
        check_columns([name for name in self._info["keys"] if name in self.inputs], present, "the rows")
        for name in self.inputs:
            if name not in present and name != self.time:
                raise InputError(
                    f"Model {self.ref} reads the labels' column {name!r}, which the rows lack.{suggest(name, present)} "
                    f"Add it, or refit with ignore={name!r} if it is an outcome."
                )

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
