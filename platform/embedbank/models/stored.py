"""A model as the store holds it: its row in the catalog, its parts, and how those turn rows into predictions."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from embedbank.aliases import Array, Int64s, Json
from embedbank.catalog import schema
from embedbank.catalog.records import not_found, split_ref
from embedbank.embeddings.releases import open_release
from embedbank.joins.plan import Plan
from embedbank.kernels import CORES, PARALLEL_ROWS, ahead
from embedbank.learning.labels import ClassValue
from embedbank.models.ensemble.stacking import Ensemble
from embedbank.models.features.encodings import LabelStatistics
from embedbank.models.features.matrix import DesignMatrix, row_blocks
from embedbank.models.features.pipeline import FeaturePipeline, id_columns
from embedbank.models.margins import to_predictions
from embedbank.models.staleness import StalenessCheck
from embedbank.models.text.scores import TextScores
from embedbank.storage.packing import unpack, unpack_table
from embedbank.storage.repository import Repository
from embedbank.tables.times import nanoseconds, now

ROWS_AT_ONCE = 200_000
"""At most this many rows are being predicted at a time, which bounds the memory."""


class _Resolved(NamedTuple):
    """A model's features, on the tables and followed embeddings as they are now."""

    pipeline: FeaturePipeline
    staleness: StalenessCheck


class StoredModel:
    """Loads each part on first use, and again after an erasure. `Model` documents the attributes and adds the verbs."""

    def __init__(self, store: Repository, row: sa.Row[Any]) -> None:
        self._store = store
        self._info: Json = row.info
        self.name: str = row.name
        self.number: int = row.number
        self.owner: str | None = row.owner
        self.kind: str = row.info["kind"]
        self.target: str = row.info["target"]
        self.classes: list[ClassValue] = row.info["classes"]
        self.time: str | None = row.info["time"]
        self.inputs: list[str] = row.info["inputs"]
        self.ids: list[str] = list(dict.fromkeys([*row.info.get("label_ids", ()), *row.info["keys"]]))
        self.embeddings: list[str] = row.info["embeddings"]
        self.follows: list[str] = row.info["follows"]
        self._cache_key = (StoredModel, row.name, row.number, row.created_at)
        self._erasures = store.recent_erasure_count()

    @property
    def ref(self) -> str:
        """The name and version, such as "churn@2"."""
        return f"{self.name}@{self.number}"

    def _follow_erasures(self) -> None:
        """Read the model again if an erasure may have rewritten it. A model that is not saved yet has the number 0."""
        if self.number and self._store.recent_erasure_count() != self._erasures:
            self.__dict__ = vars(StoredModel(self._store, model_row(self._store, self.ref)))

    def _sample_rows(self) -> tuple[pa.Table, Int64s]:
        """The stored sample of labels, and the time at which each is asked."""
        self._follow_erasures()
        rows = unpack_table(self._sample["rows"])
        return rows, nanoseconds(rows[self.time], column=self.time) if self.time else np.full(len(rows), now())

    def _part(self, name: str) -> bytes:
        self._follow_erasures()
        return self._store.files.checked(self._info["parts"][name]).read_bytes()

    @cached_property
    def _ensemble(self) -> Ensemble:
        return Ensemble.from_bytes(self._part("ensemble"))

    @cached_property
    def _statistics(self) -> LabelStatistics:
        return LabelStatistics.from_bytes(self._part("statistics"))

    @cached_property
    def _text(self) -> TextScores:
        return TextScores.from_bytes(self._part("text")) if "text" in self._info["parts"] else TextScores()

    @cached_property
    def _sample(self) -> dict[str, Array]:
        return unpack(self._part("sample"))[1]

    def _resolve(self) -> _Resolved:
        """Open what the features read. The result is kept until the next write, unless a Feast view is involved."""
        self._follow_erasures()
        cache = self._store.until_next_write()
        resolved: _Resolved | None = cache.find(self._cache_key)
        if resolved is None:
            plan = Plan.from_json(self._store, self._info["recipe"]["plan"])
            for name in self.follows:
                plan = plan.with_release(open_release(self._store, name))
            pipeline = FeaturePipeline.from_json(self._info["recipe"], plan)
            resolved = _Resolved(pipeline, StalenessCheck(self._store, plan))
            if plan.in_catalog:
                cache.put(self._cache_key, resolved)
        return resolved

    def _design(self, rows: pa.Table, times: Int64s, pipeline: FeaturePipeline) -> DesignMatrix:
        encoded = self._statistics.encode(id_columns(rows, self._info["ids"]), times)
        scores = self._text.encode(pipeline.text_columns(rows, times), len(times))
        return DesignMatrix.beside([pipeline.run(rows, times), encoded, scores])

    def _predict(self, rows: pa.Table, times: Int64s, pipeline: FeaturePipeline) -> Array:
        """Many rows are predicted in pieces, side by side."""
        ensemble = self._ensemble

        def margins(piece: slice) -> Array:
            return ensemble.margins(self._design(rows[piece], times[piece], pipeline))

        size = min(max(math.ceil(len(times) / CORES), PARALLEL_ROWS), ROWS_AT_ONCE // 2)
        pieces = row_blocks(len(times), size)
        found = ahead(margins, pieces, min(CORES, ROWS_AT_ONCE // size)) if len(pieces) > 1 else map(margins, pieces)
        return to_predictions(self.kind, np.concatenate([np.empty((0, len(ensemble.level))), *found]))


def model_row(store: Repository, ref: str) -> sa.Row[Any]:
    """The catalog's row for "churn@2", or the newest for "churn". Raises `NotFoundError` if there is none."""
    name, number = split_ref(ref)
    query = sa.select(schema.models).where(schema.models.c.name == name).order_by(schema.models.c.number.desc())
    with store.catalog.read() as db:
        row = db.execute((query if number is None else query.where(schema.models.c.number == number)).limit(1)).first()
        if row is None:
            raise not_found(db, schema.models, "model", name, number)
    return row
