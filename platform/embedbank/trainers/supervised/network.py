"""A trained supervised network as plain arrays. It predicts, gives vectors and is saved without PyTorch."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.numpy
from numpy.typing import NDArray

from embedbank.embeddings.versions import Version, draft
from embedbank.errors import check_columns
from embedbank.learning.labels import Target, Task
from embedbank.learning.preprocessing import Scaler, Vocabulary, number_matrix
from embedbank.trainers.supervised.inputs import Encoded, Inputs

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
        firsts = (self._layer(0, self._values(encoded.take(piece))) for piece in pieces)
        outputs = np.concatenate([self._outputs(first) for first in firsts], dtype=np.float64)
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

    def revealing(self, rows: pa.Table, start: pa.Table, orders: Sequence[Sequence[Sequence[int]]]) -> Floats:
        """The (orders, steps + 1, n, outputs) margins of a lone head, as the one row `start` turns into each row.

        A step lists the inputs that change: ID columns by position, then the numbers. The first layer is linear, so
        a step only adds its own inputs' part to it.
        """
        origin, (head,), scaler = self._values(self.inputs.encode(start)), self.heads, self.inputs.scaler
        changes = self._values(self.inputs.encode(rows)) - origin
        null_flags = [list(self.tables).index(name) for name in self.inputs.nullable]
        numbers = [*(len(self.tables) + np.arange(len(scaler.median) - len(null_flags))), *null_flags]
        vectors = np.repeat(np.arange(len(self.tables)), [table.dim for table in self.tables.values()])
        sources = np.concatenate([vectors, numbers, [numbers[place] for place in scaler.flagged]])
        places = [np.flatnonzero(sources == source) for source in range(len(self.tables) + len(scaler.median))]
        outputs = np.empty((len(orders), len(orders[0]) + 1, len(changes), head.width), np.float32)
        for order, path in zip(orders, outputs, strict=True):
            first = np.repeat(self._layer(0, origin), len(changes), axis=0)
            path[0] = self._outputs(first)
            for step, found in zip(order, path[1:], strict=True):
                changed = np.concatenate([places[source] for source in step])
                first += changes[:, changed].dot(self._layers[0][0][changed])
                found[:] = self._outputs(first)
        return outputs * head.spread + head.centre

    @cached_property
    def _layers(self) -> list[tuple[Floats, Floats]]:
        """Each layer's (inputs, outputs) matrix and its bias, with the batch norm folded in."""
        weights, layers = self.weights, []
        for layer in range(len(self.hidden)):
            gain = weights[f"gain{layer}"] / np.sqrt(weights[f"variance{layer}"] + NORM_EPSILON)
            shift = weights[f"shift{layer}"] - weights[f"mean{layer}"] * gain
            layers.append((np.ascontiguousarray(weights[f"linear{layer}"].T * gain), shift))
        return [*layers, (weights["output"].T, weights["bias"])]

    def _layer(self, layer: int, values: Floats) -> Floats:
        matrix, bias = self._layers[layer]
        values = values @ matrix
        return np.add(values, bias, out=values)

    def _outputs(self, values: Floats) -> Floats:
        """From what the first layer gives."""
        for layer in range(1, len(self._layers)):
            values = self._layer(layer, np.maximum(values, 0))
        return values

    def _values(self, encoded: Encoded) -> Floats:
        """What the first layer takes: each ID column's vector, then the numbers."""
        columns = np.repeat(np.resize(np.arange(len(self.tables)), encoded.sizes.size), encoded.sizes.ravel())
        blocks = []
        for index, (table, start) in enumerate(zip(self.tables.values(), self.inputs.starts, strict=True)):
            vectors, sizes = table.vectors[encoded.codes[columns == index] - start], encoded.sizes[:, index]
            if len(vectors) > len(sizes):
                vectors = np.add.reduceat(vectors, np.cumsum(sizes) - sizes) / sizes[:, None]
            blocks.append(vectors)
        return np.concatenate([*blocks, encoded.numbers], axis=1, dtype=np.float32)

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
            "nullable": self.inputs.nullable,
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
        inputs = Inputs(vocabularies, saved["numeric"], Scaler(**saved["scaler"]), saved.get("nullable", []))
        heads = [Head(**head) for head in saved["heads"]]
        return cls(inputs, tables, arrays, heads, saved["offset"], saved["curves"], saved["gain"])
