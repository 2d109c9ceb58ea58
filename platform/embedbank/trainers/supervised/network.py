"""A trained supervised network as plain arrays. It predicts, gives vectors and is saved without PyTorch."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property

import numpy as np
import safetensors.numpy

from embedbank.aliases import Array, Float32s, Float64s
from embedbank.learning.labels import Target, Task
from embedbank.learning.scaling import Scaler
from embedbank.learning.vocabulary import Vocabulary
from embedbank.trainers.supervised.inputs import Encoded, InputEncoder, Inputs

NORM_EPSILON = 1e-3
"""Batch normalisation's. Saved networks rely on the value."""
PREDICTION_ROWS = 8192
"""How many rows go through the layers at once, which bounds memory."""


@dataclass(frozen=True)
class Head:
    """The outputs for one target. A regression's output is in units of `spread` from `centre`."""

    name: str
    task: Task
    classes: list[object]
    centre: float = 0.0
    spread: float = 1.0

    @classmethod
    def fit(cls, target: Target, offsets: Array | None) -> "Head":
        if target.task != "regression":
            return cls(target.name, target.task, list(target.classes))
        residuals = target.values if offsets is None else target.values - offsets[:, 0]
        return cls(target.name, target.task, [], float(residuals.mean()), float(residuals.std()) or 1.0)

    @property
    def width(self) -> int:
        return len(self.classes) if self.task == "multiclass" else 1


@dataclass(frozen=True)
class EmbeddingTable:
    """One ID column's vectors.

    Attributes:
        vectors: A (codes, dim) matrix. Row 0 is that of unknown IDs.
        evidence: Each row's AdaGrad accumulator: 0 if it has not been trained, and infinite if it is frozen.
        scale: Vectors that came from elsewhere are held divided by this power of two, to suit the step size.
    """

    vectors: Float32s
    evidence: Float32s
    scale: float = 1.0

    @property
    def dim(self) -> int:
        return int(self.vectors.shape[1])


@dataclass(frozen=True)
class Network:
    """ID embeddings and scaled numbers, through Linear-BatchNorm-ReLU layers, to one head for each target.

    Attributes:
        encoder: Turns inputs into codes and scaled numbers.
        tables: The vectors of each ID column.
        weights: `linear{i}`, `gain{i}`, `shift{i}`, `mean{i}` and `variance{i}` for each hidden layer, then `output`
            and `bias`.
        heads: The targets.
        offset: The column that the offsets came from, if they came from a table.
        curves: The losses and the learning rate of each epoch.
        gain: The share by which the validation loss lies under that of the best constant prediction.
    """

    encoder: InputEncoder
    tables: dict[str, EmbeddingTable]
    weights: dict[str, Float32s]
    heads: list[Head]
    offset: str | None = None
    curves: dict[str, list[float]] = field(default_factory=dict)
    gain: float = 0.0

    @property
    def hidden(self) -> tuple[int, ...]:
        """The widths of the hidden layers."""
        return tuple(len(self.weights[f"gain{layer}"]) for layer in range(len(self.weights) // 5))

    @property
    def layer_weights(self) -> int:
        """How many weights the layers have, which is about how many multiplications a row takes."""
        return sum(part.size for part in self.weights.values())

    def margins(self, inputs: Inputs) -> Float64s:
        """The (n, outputs) log-odds, logits or values. Only a network with a lone head predicts."""
        [head] = self.heads
        encoded = self.encoder.encode(inputs)
        blocks = np.array_split(np.arange(len(encoded.sizes)), len(encoded.sizes) // PREDICTION_ROWS + 1)
        outputs = [self._later_layers(self._layer(0, self._embed(encoded.take(block)))) for block in blocks]
        margins = np.concatenate(outputs, dtype=np.float64) * head.spread + head.centre
        return margins if inputs.offsets is None else margins + inputs.offsets

    def margin_paths(self, inputs: Inputs, reference: Inputs, orders: Sequence[Sequence[Sequence[int]]]) -> Float32s:
        """The (orders, steps + 1, n, outputs) margins of a lone head, as the one `reference` row turns into each row.

        Each step of an order lists the inputs that change, by position: ID columns first, then the numbers. The first
        layer is linear, so a step only adds its own inputs' part to that layer.
        """
        [head] = self.heads
        origin = self._embed(self.encoder.encode(reference))
        changes = self._embed(self.encoder.encode(inputs)) - origin
        places = self._places_of_inputs()
        outputs = np.empty((len(orders), len(orders[0]) + 1, len(changes), head.width), np.float32)
        for order, path in zip(orders, outputs, strict=True):
            first_layer = np.repeat(self._layer(0, origin), len(changes), axis=0)
            path[0] = self._later_layers(first_layer)
            for step, changed_inputs in enumerate(order, 1):
                changed = np.concatenate([places[source] for source in changed_inputs])
                first_layer += changes[:, changed].dot(self._layers[0][0][changed])
                path[step] = self._later_layers(first_layer)
        return outputs * head.spread + head.centre

    def _places_of_inputs(self) -> list[Array]:
        """For each ID column and then each number, the columns of `_embed` that depend on it."""
        scaler = self.encoder.scaler
        ids = len(self.tables)
        null_flags = [list(self.tables).index(name) for name in self.encoder.nullable]
        numbers = [*range(ids, ids + len(scaler.median) - len(null_flags)), *null_flags]
        vectors = np.repeat(np.arange(ids), [table.dim for table in self.tables.values()])
        sources = np.concatenate([vectors, numbers, [numbers[place] for place in scaler.flagged]])
        return [np.flatnonzero(sources == source) for source in range(ids + len(scaler.median))]

    @cached_property
    def _layers(self) -> list[tuple[Float32s, Float32s]]:
        """Each layer's (inputs, outputs) matrix and its bias, with the batch normalisation folded in."""
        layers = []
        for layer in range(len(self.hidden)):
            gain = self.weights[f"gain{layer}"] / np.sqrt(self.weights[f"variance{layer}"] + NORM_EPSILON)
            shift = self.weights[f"shift{layer}"] - self.weights[f"mean{layer}"] * gain
            layers.append((np.ascontiguousarray(self.weights[f"linear{layer}"].T * gain), shift))
        return [*layers, (self.weights["output"].T, self.weights["bias"])]

    def _layer(self, layer: int, values: Float32s) -> Float32s:
        matrix, bias = self._layers[layer]
        return values @ matrix + bias

    def _later_layers(self, values: Float32s) -> Float32s:
        """The network's outputs, from those of its first layer."""
        for layer in range(1, len(self._layers)):
            values = self._layer(layer, np.maximum(values, 0))
        return values

    def _embed(self, encoded: Encoded) -> Float32s:
        """What the first layer takes: the mean vector of each ID column's bag, then the numbers."""
        column_of_code = np.repeat(np.resize(np.arange(len(self.tables)), encoded.sizes.size), encoded.sizes.ravel())
        blocks = []
        for place, table in enumerate(self.tables.values()):
            vectors = table.vectors[encoded.codes[column_of_code == place] - self.encoder.first_codes[place]]
            sizes = encoded.sizes[:, place]
            if len(vectors) > len(sizes):
                vectors = np.add.reduceat(vectors, np.cumsum(sizes) - sizes) / sizes[:, None]
            blocks.append(vectors)
        return np.concatenate([*blocks, encoded.numbers], axis=1, dtype=np.float32)

    def vectors(self, column: str) -> Float32s:
        """One ID column's vectors as they are published, with that of unknown IDs first."""
        table = self.tables[column]
        return table.vectors if table.scale == 1 else table.vectors * np.float32(table.scale)

    def to_bytes(self) -> bytes:
        """The network as a safetensors file."""
        description = {
            "vocabularies": {name: known.to_json() for name, known in self.encoder.vocabularies.items()},
            "numeric": self.encoder.numeric,
            "nullable": self.encoder.nullable,
            "scaler": self.encoder.scaler.to_json(),
            "scales": [table.scale for table in self.tables.values()],
            "heads": [asdict(head) for head in self.heads],
            "offset": self.offset,
            "curves": self.curves,
            "gain": self.gain,
        }
        arrays = {**self.weights, "description": np.frombuffer(json.dumps(description).encode(), np.uint8)}
        for place, table in enumerate(self.tables.values()):
            arrays |= {f"vectors{place}": table.vectors, f"evidence{place}": table.evidence}
        return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})

    @classmethod
    def from_bytes(cls, data: bytes) -> "Network":
        arrays = safetensors.numpy.load(data)
        saved = json.loads(arrays.pop("description").tobytes())
        vocabularies = {name: Vocabulary.from_json(values) for name, values in saved["vocabularies"].items()}
        tables = {
            name: EmbeddingTable(arrays.pop(f"vectors{place}"), arrays.pop(f"evidence{place}"), saved["scales"][place])
            for place, name in enumerate(vocabularies)
        }
        encoder = InputEncoder(vocabularies, saved["numeric"], Scaler(**saved["scaler"]), saved.get("nullable", []))
        heads = [Head(**head) for head in saved["heads"]]
        return cls(encoder, tables, arrays, heads, saved["offset"], saved["curves"], saved["gain"])
