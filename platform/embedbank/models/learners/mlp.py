"""`mlp`: a few small networks on piecewise-linear encodings of the columns, trained side by side and averaged.

The encoding and the side-by-side training are those of TabM (Gorishniy et al., 2025). A step is so small that PyTorch
would spend most of it on dispatch, and a fit without IDs would have to import it. So the gradients are written out.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np

from embedbank.aliases import Float32s, Int64s
from embedbank.kernels import fast_kernel
from embedbank.learning.splits import at_most
from embedbank.models.features.groups import LEARNED
from embedbank.models.features.matrix import DesignMatrix, row_blocks
from embedbank.models.learners.protocol import BASE, Learner, Problem, Step, Tuning, by_label
from embedbank.models.margins import Matrix, to_means
from embedbank.storage.packing import pack, unpack

STEPS = (25, 50, 100, 200, 400, 800)
"""The numbers of batches that are validated."""
MEMBERS = 3
HIDDEN = (64, 64)
PIECES = 8
BATCH_ROWS = 128
LEARNING_RATE = 0.01
WEIGHT_DECAY = 0.5
"""These six were chosen on the wide suite, for the stack's loss against the time of a fit."""
MOST_INPUTS = 400
"""A wide table gets fewer pieces to a column, which bounds the time of a step."""
QUANTILE_ROWS = 5000
"""The knots are quantiles of this many rows, which leaves about 600 to a piece."""
BLOCK_ROWS = 1024
"""How many rows are predicted together, so that their encodings stay in the processor's cache."""

Layer = tuple[Float32s, Float32s]
"""The (members, inputs, outputs) weights and the (members, 1, outputs) biases."""


@dataclass(frozen=True, eq=False)
class Pieces:
    """Encodes each column as ramps that rise from 0 to 1 between its quantiles, less their training `means`.

    A ramp reads the column in `sources`, from `starts` over `widths`. A missing value is at the mean of its ramps, and
    sets a flag if its column is `flagged`.
    """

    sources: Int64s
    starts: Float32s
    widths: Float32s
    means: Float32s
    flagged: Int64s

    @classmethod
    def fit(cls, values: Float32s) -> "Pieces":
        sample = values[at_most(np.arange(len(values)), QUANTILE_ROWS)]
        shares = np.linspace(0, 1, 1 + np.clip(MOST_INPUTS // values.shape[1], 2, PIECES))
        knots = []
        for column in np.sort(sample.T):
            finite = column[np.isfinite(column)]
            knots.append(np.unique(finite[(shares * (len(finite) - 1)).astype(int)]) if len(finite) else finite)
        widths = [np.diff(points) for points in knots]
        sources = np.repeat(np.arange(len(knots)), [len(part) for part in widths])
        ramps = (sources, np.concatenate([points[:-1] for points in knots]), np.concatenate(widths))
        flagged = np.flatnonzero(np.isnan(sample).any(axis=0))
        uncentred = cls(*ramps, np.zeros(len(sources), np.float32), flagged[:0]).encode(sample)
        present = (~np.isnan(sample)).sum(axis=0, dtype=np.float32)
        return cls(*ramps, uncentred.sum(axis=0) / present[sources], flagged)

    def encode(self, values: Float32s) -> Float32s:
        ramps = values.take(self.sources, axis=1)
        with np.errstate(over="ignore", invalid="ignore"):
            ramps -= self.starts
            ramps /= self.widths
        ramps.clip(0, 1, out=ramps)
        ramps -= self.means
        ramps[np.isnan(ramps)] = 0
        return np.concatenate([ramps, np.isnan(values[:, self.flagged])], axis=1)


def _activations(layers: list[Layer], inputs: Float32s) -> list[Float32s]:
    """The (rows, inputs) inputs, then each layer's (members, rows, units) values before its ReLU."""
    found = [inputs]
    for place, (weights, biases) in enumerate(layers):
        found.append((np.maximum(found[-1], 0) if place else inputs) @ weights + biases)
    return found


@dataclass(frozen=True, eq=False)
class Mlp:
    """The mean of the networks in `layers`, on the `pieces` of the columns in `names`."""

    names: list[str]
    pieces: Pieces
    layers: list[Layer]

    def _blocks(self, design: DesignMatrix) -> Iterator[Float32s]:
        values = design.matrix(self.names)
        return (self.pieces.encode(values[rows]) for rows in row_blocks(max(len(values), 1), BLOCK_ROWS))

    def margins(self, design: DesignMatrix) -> Matrix:
        blocks = [_activations(self.layers, inputs)[-1].mean(axis=0) for inputs in self._blocks(design)]
        return np.concatenate(blocks, dtype=np.float64)

    def contributions(self, design: DesignMatrix) -> dict[str, Matrix]:
        """Deep SHAP, from the row whose inputs are all 0: each ReLU counts as the line between that row and this."""
        sources = np.concatenate([self.pieces.sources, self.pieces.flagged])
        to_columns = (sources[:, None] == np.arange(len(self.names))).astype(np.float32)
        _, *reference = _activations(self.layers, np.zeros((1, len(sources)), np.float32))
        blocks = []
        for inputs in self._blocks(design):
            _, *own = _activations(self.layers, inputs)
            slopes = [_slope(*pair) for pair in zip(own[:-1], reference[:-1], strict=True)]
            by_output = []
            for effects in self.layers[-1][0].transpose(2, 0, 1)[:, :, None]:
                for (weights, _), slope in zip(self.layers[-2::-1], slopes[::-1], strict=True):
                    effects = (effects * slope) @ weights.mT
                by_output.append((effects.mean(axis=0) * inputs) @ to_columns)
            blocks.append(np.stack(by_output, axis=1))
        base = np.repeat(reference[-1].mean(axis=0), len(design), axis=0)
        return by_label(design, self.names, np.concatenate(blocks)) | {BASE: base}

    def to_bytes(self) -> bytes:
        arrays = dict(vars(self.pieces))
        for place, (weights, biases) in enumerate(self.layers):
            arrays |= {f"weights{place}": weights, f"biases{place}": biases}
        return pack([self.names, len(self.layers)], arrays)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Mlp":
        (names, depth), arrays = unpack(data)
        layers = [(arrays.pop(f"weights{place}"), arrays.pop(f"biases{place}")) for place in range(depth)]
        return cls(names, Pieces(**arrays), layers)


def _slope(values: Float32s, reference: Float32s) -> Float32s:
    """The slope of the line through a ReLU at these two points."""
    rise = np.maximum(values, 0) - np.maximum(reference, 0)
    return np.divide(rise, values - reference, out=np.zeros_like(rise), where=values != reference)


def _as_layers(flat: Float32s, members: int, widths: list[int]) -> list[Layer]:
    """Views of one flat array as layers of these widths."""
    layers = []
    for inputs, outputs in pairwise(widths):
        weights, biases, flat = np.split(flat, [members * inputs * outputs, members * (inputs + 1) * outputs])
        layers.append((weights.reshape(members, inputs, outputs), biases.reshape(members, 1, outputs)))
    return layers


@fast_kernel
def _adamw_step(state: Float32s, step: int) -> None:
    """One step of AdamW. The state's rows are the weights, their gradient, two moments and their running average."""
    weights, gradient, mean, square, average = state[0], state[1], state[2], state[3], state[4]
    rate = np.float32(LEARNING_RATE)
    decay = np.float32(1 - LEARNING_RATE * WEIGHT_DECAY)
    square_share = np.float32(max(0.01, 1 / step))
    average_share = np.float32(min(1, 5 / step))  # So the average is of about the last fifth of the steps.
    tiny = np.float32(1e-12)  # It also keeps a dead unit's numbers from becoming subnormal, which is slow.
    for place in range(len(weights)):
        slope = gradient[place] + tiny
        mean[place] += np.float32(0.1) * (slope - mean[place])
        square[place] += square_share * (slope * slope - square[place])
        weights[place] = weights[place] * decay - rate * mean[place] / (np.sqrt(square[place]) + np.float32(1e-7))
        average[place] += average_share * (weights[place] - average[place])


def _batches(problem: Problem, pieces: Pieces, random: np.random.Generator) -> Iterator[tuple[Float32s, ...]]:
    """Endless random batches of inputs, targets, offsets and shares of the loss. Several are encoded at once."""
    shares = (problem.weights / problem.weights.mean() / BATCH_ROWS)[:, None]
    while True:
        rows = random.integers(len(problem), size=(STEPS[0], BATCH_ROWS))
        inputs = pieces.encode(problem.design.values[rows.ravel()])
        rest = (part[rows].astype(np.float32) for part in (problem.y, problem.offsets, shares))
        yield from zip(np.split(inputs, len(rows)), *rest, strict=True)


def grow_mlp(problem: Problem, tuning: Tuning) -> Iterator[Step]:
    """Yield the networks after each number of `STEPS`."""
    random = np.random.default_rng(tuning.seed)
    design = problem.design
    pieces = Pieces.fit(design.values)
    members = MEMBERS if tuning.final else 1
    widths = [len(pieces.sources) + len(pieces.flagged), *HIDDEN, problem.outputs]
    state = np.zeros((5, members * sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths))), np.float32)
    layers = _as_layers(state[0], members, widths)
    gradients = _as_layers(state[1], members, widths)
    for weights, _ in layers[:-1]:
        weights[:] = random.normal(size=weights.shape) / np.sqrt(max(weights.shape[1], 1))
    for step, (encoded, y, offsets, shares) in enumerate(islice(_batches(problem, pieces, random), STEPS[-1]), 1):
        *inputs, margins = _activations(layers, encoded)
        errors = (to_means(problem.task, margins + offsets) - y) * shares
        for place in reversed(range(len(layers))):
            seen = np.maximum(inputs[place], 0) if place else inputs[place]
            np.matmul(seen.mT, errors, out=gradients[place][0])
            errors.sum(axis=1, keepdims=True, out=gradients[place][1])
            if place:
                errors = (errors @ layers[place][0].mT) * (seen > 0)
        _adamw_step(state, step)
        if step in STEPS:
            yield Step(step, Mlp(design.names, pieces, _as_layers(state[4].copy(), members, widths)))


LEARNER = Learner(
    grow=grow_mlp,
    step_unit="batches",
    excluded_groups=(LEARNED,),
    patience=1,
    cost=3,
    fast=False,
    shap="estimated by Deep SHAP, from an average row",
)
