"""What recording and monitoring need to know about a saved model, beyond what its users see."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Array, Int64s
from embedbank.embeddings.versions import to_matrix
from embedbank.joins.resolved import EmbeddingJoin
from embedbank.learning.labels import KNOWN_AT
from embedbank.models.features import groups
from embedbank.models.features.matrix import DesignMatrix
from embedbank.models.features.pipeline import FeaturePipeline
from embedbank.models.margins import to_predictions
from embedbank.tables.revisions import STATIC, Table

if TYPE_CHECKING:
    from embedbank.models.model import Model


def entity_of(model: "Model") -> str | None:
    """The column that says whom each row is about: the first ID that is no list."""
    return next((name for name in model.ids if name not in model.inputs or model.signature[name].type == "id"), None)


def known_column(model: "Model") -> str:
    """The labels' column that says when each outcome became known. Without one, the name that `make_labels` gives."""
    return model._info.get("known_at") or KNOWN_AT


def kept_labels(model: "Model") -> tuple[pa.Table, Int64s]:
    """The inputs of the latest labels, which the model keeps, and their times. An erasure may have left none."""
    return model._sample_rows()


def last_label(model: "Model") -> int:
    """The time of the model's last label. Static labels have none, and give STATIC."""
    return int(kept_labels(model)[1].max(initial=STATIC)) if model.time else STATIC


def last_known(model: "Model") -> int:
    """When the last of the model's labels became known. Older models record it only for those that they keep."""
    known = model._sample.get("known")
    return STATIC if known is None else int(model._info.get("last_known") or known.max(initial=STATIC))


def shortest_wait(model: "Model") -> int:
    """The least time from a kept label to its outcome, which is the fit's `horizon` if it had one."""
    times = kept_labels(model)[1]
    return int((model._sample["known"] - times).min()) if model.time and len(times) else 0


def timed_tables(model: "Model") -> list[Table]:
    """The tables with a time that the model reads, itself or through an encoder."""
    return [table for table in model._resolve().pipeline.plan.tables if table.definition.time]


def version_times(model: "Model") -> list[int]:
    """The `as_of` of each embedding version that the model reads."""
    return [version.as_of_ns for release in model._resolve().pipeline.plan.releases for version in release.versions]


@dataclass(frozen=True)
class Sample:
    """Some rows as a model sees them.

    Attributes:
        design: The features that the model uses, other than embeddings.
        vectors: For each embedding, the vectors of the rows that have one of their own.
        new_ids: For each ID column, the share of rows whose ID had no earlier label.
    """

    design: DesignMatrix
    vectors: dict[str, Array]
    new_ids: dict[str, float]
    predictions: Array

    @classmethod
    def of(cls, model: "Model", rows: pa.Table, times: Int64s) -> "Sample":
        pipeline = model._resolve().pipeline
        design = model._design(rows, times, pipeline)
        used = design.select([name for name in design.names if name in model._ensemble.names])
        joined = pipeline.join(rows, times)
        vectors = {
            label: to_matrix(joined[name].filter(pc.equal(joined[f"{name}_status"], "found")))
            for name, label in _vector_labels(pipeline).items()
        }
        frequencies = design.matrix([one.name for one in design.columns if one.group == groups.FREQUENCY])
        new_ids = dict(zip(model._statistics.indexes, (frequencies == 0).mean(axis=0).tolist(), strict=True))
        predictions = to_predictions(model.kind, model._ensemble.margins(design))
        return cls(used.without([groups.EMBEDDINGS, groups.LEARNED]), vectors, new_ids, predictions)

    @property
    def fallbacks(self) -> dict[str, float]:
        """For each embedding, the share of rows without a vector of their own."""
        return {name: 1 - len(vectors) / len(self.design) for name, vectors in self.vectors.items()}


def _vector_labels(pipeline: FeaturePipeline) -> dict[str, str]:
    """The joined columns that hold an embedding's vectors, each with the name that users know it by."""
    labels = {join.name: join.name for join in pipeline.plan.features if isinstance(join, EmbeddingJoin)}
    for column, tree in zip(pipeline.columns, pipeline.trees, strict=True):
        match tree:
            case ["dimension", str(name), *_] if name in labels:
                labels[name] = column.label
    return labels
