"""A trained supervised network as plain arrays. It predicts, gives vectors and is saved without PyTorch."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.numpy
from numpy.typing import NDArray

from embedbank.embeddings.versions import Version, draft
from embedbank.errors import check_columns
from embedbank.learning.labels import Target, Task
from embedbank.learning.preprocessing import Scaler, Vocabulary, number_matrix
from embedbank.trainers.inputs import Encoded, Inputs

Floats = NDArray[np.float32]

NORM_EPSILON = 1e-3
PREDICTION_ROWS = 8192


@dataclass(frozen=True)
class Head:
    """The outputs for one target. A regression's output is in units of `spread` from `centre`."""

    name: str
    task: Task
    classes: list[Any]
    centre: float = 0.0
    spread: float = 1.0

    @classmethod
    def of(cls, target: Target, offset: NDArray[Any] | None) -> "Head":
        if target.task != "regression":
            return cls(target.name, target.task, list(target.classes))
        rest = target.values if offset is None else target.values - offset[:, 0]
        return cls(target.name, target.task, [], float(rest.mean()), float(rest.std()) or 1.0)

    @property
    def width(self) -> int:
        return len(self.classes) if self.task == "multiclass" else 1


@dataclass(frozen=True)
class Embedded:
    """One ID column's vectors, the unknown's first.

    `evidence` is how much each row has learned from: 0 for nothing yet, infinite for a frozen row. The network holds
    vectors that came from elsewhere divided by `scale`, a power of two, so that their size suits its step size.
    """

    vectors: Floats
    evidence: Floats
    scale: float = 1.0

    @property
    def dim(self) -> int:
        return int(self.vectors.shape[1])


@dataclass(frozen=True)
class Network:
    """ID embeddings and scaled numbers, through Linear-BatchNorm-ReLU layers, to one head per target.

    `weights` has `linear{i}`, `gain{i}`, `shift{i}`, `mean{i}` and `variance{i}` for each hidden layer, then `output`
    and `bias`. `offset` names a column of margins that the first head only corrects. `gain` is the share by which the
    validation loss lies under that of the best constant answer.
    """

    inputs: Inputs
    tables: dict[str, Embedded]
    weights: dict[str, Floats]
    heads: list[Head]
    offset: str | None = None
    curves: dict[str, list[float]] = field(default_factory=dict)
    gain: float = 0.0

    @property
    def hidden(self) -> tuple[int, ...]:
        return tuple(len(self.weights[f"gain{layer}"]) for layer in range(len(self.weights) // 5))

    def margins(self, rows: pa.Table, head: int = 0) -> NDArray[np.float64]:
        """Log-odds or values, (n,); or (n, k) logits for a multiclass target."""
        encoded, positions = self.inputs.encode(rows), np.arange(rows.num_rows)
        pieces = np.array_split(positions, rows.num_rows // PREDICTION_ROWS + 1)
        outputs = np.concatenate([self._outputs(encoded.take(piece)) for piece in pieces], dtype=np.float64)
        first, chosen = sum(earlier.width for earlier in self.heads[:head]), self.heads[head]
        margins = outputs[:, first : first + chosen.width] * chosen.spread + chosen.centre
        if self.offset is not None and head == 0:
            check_columns([self.offset], rows.column_names, "the rows")
            margins += number_matrix(rows, [self.offset])
        return margins if chosen.task == "multiclass" else margins[:, 0]

    def predict(self, rows: pa.Table, head: int = 0) -> NDArray[np.float64]:
        """The positive class's probability or the value, (n,); or (n, k) probabilities in the order of the classes."""
        margins, task = self.margins(rows, head), self.heads[head].task
        if task == "multiclass":
            return np.exp(margins - np.logaddexp.reduce(margins, axis=1, keepdims=True))
        return np.exp(-np.logaddexp(0, -margins)) if task == "binary" else margins

    def _outputs(self, encoded: Encoded) -> Floats:
        columns = np.repeat(np.resize(np.arange(len(self.tables)), encoded.sizes.size), encoded.sizes.ravel())
        blocks = []
        for index, (table, start) in enumerate(zip(self.tables.values(), self.inputs.starts, strict=True)):
            vectors, sizes = table.vectors[encoded.codes[columns == index] - start], encoded.sizes[:, index]
            if len(vectors) > len(sizes):
                vectors = np.add.reduceat(vectors, np.cumsum(sizes) - sizes) / sizes[:, None]
            blocks.append(vectors)
        values, weights = np.concatenate([*blocks, encoded.numbers], axis=1, dtype=np.float32), self.weights
        for layer in range(len(self.hidden)):
            gain = weights[f"gain{layer}"] / np.sqrt(weights[f"variance{layer}"] + NORM_EPSILON)
            values = values @ weights[f"linear{layer}"].T
            values *= gain
            values += weights[f"shift{layer}"] - weights[f"mean{layer}"] * gain
            np.maximum(values, 0, out=values)
        return values @ weights["output"].T + weights["bias"]

    def vectors(self, column: str) -> Floats:
        """One ID column's vectors as they are published, the unknown's first."""
        table = self.tables[column]
        return table.vectors if table.scale == 1 else table.vectors * np.float32(table.scale)

    def version(self, column: str, *, as_of: int) -> Version:
        """One ID column's vectors as an unpublished version, whose fallback is the trained unknown row."""
        vectors, info = self.vectors(column), {"method": "supervised", "curves": self.curves}
        return draft(self.inputs.vocabularies[column].values, vectors[1:], as_of=as_of, fallback=vectors[0], info=info)

    def to_bytes(self) -> bytes:
        """A safetensors file."""
        description = {
            "vocabularies": {name: known.to_json() for name, known in self.inputs.vocabularies.items()},
            "numeric": self.inputs.numeric,
            "scaler": self.inputs.scaler.to_json(),
            "scales": [table.scale for table in self.tables.values()],
            "heads": [asdict(head) for head in self.heads],
            "offset": self.offset,
            "curves": self.curves,
            "gain": self.gain,
        }
        arrays: dict[str, NDArray[Any]] = dict(self.weights)
        arrays["description"] = np.frombuffer(json.dumps(description).encode(), np.uint8)
        for index, table in enumerate(self.tables.values()):
            arrays |= {f"vectors{index}": table.vectors, f"evidence{index}": table.evidence}
        return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})

    @classmethod
    def from_bytes(cls, data: bytes) -> "Network":
        arrays = safetensors.numpy.load(data)
        saved = json.loads(arrays.pop("description").tobytes())
        vocabularies = {name: Vocabulary.from_json(values) for name, values in saved["vocabularies"].items()}
        tables = {
            name: Embedded(arrays.pop(f"vectors{index}"), arrays.pop(f"evidence{index}"), saved["scales"][index])
            for index, name in enumerate(vocabularies)
        }
        inputs = Inputs(vocabularies, saved["numeric"], Scaler(**saved["scaler"]))
        heads = [Head(**head) for head in saved["heads"]]
        return cls(inputs, tables, arrays, heads, saved["offset"], saved["curves"], saved["gain"])
