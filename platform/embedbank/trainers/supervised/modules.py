"""The supervised network as PyTorch modules, built from a `Network` and written back to one.

They draw nothing from PyTorch's global generator, so a seed fixes a fit and the caller's random state is left alone.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from embedbank.trainers.supervised.network import NORM_EPSILON, EmbeddingTable, Network
from embedbank.trainers.supervised.settings import Settings

MAX_BATCH_SIZE = 8192
"""The largest batch that is chosen by default."""
PRIOR_EVIDENCE = 4.0
"""An ID's first steps are as short as if it had been seen this often already, so one label moves it only a little."""
EVIDENCE_DECAY = 0.99
"""Each step forgets a little of a row's past gradients, so that a common ID can still follow a change."""
_LAYER_KEYS = {
    "linear": "0.weight",
    "gain": "1.weight",
    "shift": "1.bias",
    "mean": "1.running_mean",
    "variance": "1.running_var",
}
"""For each of a hidden layer's arrays in `Network.weights`, its key in the layer's `state_dict`."""
NORM_MOMENTUM = 0.2
"""Twice PyTorch's default, as an epoch has only a few dozen steps."""


class RandomPool(nn.Module):
    """Random numbers that are drawn once, and then read from random places.

    Dropout of 2,048 x 128 values takes 0.06 ms this way. `nn.Dropout` takes 1.5 ms, and uses the global generator.
    """

    def __init__(self, values: Tensor, random: np.random.Generator) -> None:
        super().__init__()
        self.values: Tensor = nn.Buffer(values, persistent=False)
        self.random = random

    def forward(self, like: Tensor) -> Tensor:
        """Numbers in the shape and type of `like`."""
        size = like.numel()
        if size >= len(self.values):
            self.values = self.values.repeat(size // len(self.values) + 2)
        if self.values.dtype != like.dtype:
            self.values = self.values.to(like.dtype)
        first = int(self.random.integers(len(self.values) - size))
        return self.values[first : first + size].view(like.shape)


class IdEmbeddings(nn.Module):
    """The vectors of all ID columns in one (codes, width) table, padded to the widest column.

    A row that has not been trained reads as its column's unknown row. The table is a buffer, not a parameter:
    `adagrad_step` writes only the rows of a batch, so a step costs the same for any vocabulary.
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        tables = list(network.tables.values())
        width = max(table.dim for table in tables)
        padded = np.zeros((sum(len(table.vectors) for table in tables), width), np.float32)
        for table, first in zip(tables, network.encoder.first_codes, strict=True):
            trained = np.flatnonzero(table.evidence)
            padded[first + trained, : table.dim] = table.vectors[trained]
        unknown = np.repeat(network.encoder.first_codes, [len(table.vectors) for table in tables])
        unpadded = np.flatnonzero([np.arange(width) < table.dim for table in tables])
        self.vectors = nn.Buffer(torch.from_numpy(padded))
        self.evidence = nn.Buffer(torch.from_numpy(np.concatenate([table.evidence for table in tables])))
        self.unknown = nn.Buffer(torch.from_numpy(unknown), persistent=False)
        self.unpadded = nn.Buffer(torch.from_numpy(unpadded), persistent=False)

    def forward(self, codes: Tensor) -> Tensor:
        """(codes,) -> (codes, width)"""
        trained = self.evidence.index_select(0, codes) > 0
        return self.vectors.index_select(0, torch.where(trained, codes, self.unknown.index_select(0, codes)))

    def adagrad_step(self, codes: Tensor, vectors: Tensor, gradients: Tensor, learning_rate: float) -> None:
        """Write (codes, width) `vectors`, moved against their `gradients`, to the rows of these distinct codes.

        `torch.optim.Adagrad` has an accumulator for each number and never forgets. Saved networks hold one a row.
        """
        evidence = self.evidence.index_select(0, codes) * EVIDENCE_DECAY + gradients.square().mean(dim=1) + 1e-6
        step_sizes = (evidence + PRIOR_EVIDENCE).rsqrt()[:, None]
        self.vectors.index_copy_(0, codes, vectors.addcmul(gradients, step_sizes, value=-learning_rate))
        self.evidence.index_copy_(0, codes, evidence)


class TorchNetwork(nn.Module):
    """ID embeddings and numbers, through Linear-BatchNorm-ReLU-Dropout layers, to the outputs of all heads."""

    def __init__(self, network: Network, settings: Settings, batch_size: int, random: np.random.Generator) -> None:
        super().__init__()
        self.start = network
        self.settings = settings
        self.embeddings = IdEmbeddings(network)
        generator = torch.Generator().manual_seed(int(random.integers(2**62)))
        keep = 1 - settings.dropout
        units = min(batch_size, MAX_BATCH_SIZE) * max(network.hidden, default=1) + 2**16
        self.dropout_masks = RandomPool((torch.rand(units, generator=generator) < keep) / keep, random)
        self.normal = RandomPool(torch.randn(2**18, generator=generator), random)
        self.hidden = nn.ModuleList()
        self.state_keys = {"output": "output.weight", "bias": "output.bias"}
        with torch.device("meta"):  # The layers get their weights below, so they need none of their own.
            for layer, width in enumerate(network.hidden):
                linear = nn.Linear(network.weights[f"linear{layer}"].shape[1], width, bias=False)
                norm = nn.BatchNorm1d(width, NORM_EPSILON, NORM_MOMENTUM)
                self.hidden.append(nn.Sequential(linear, norm))
                self.state_keys |= {f"{saved}{layer}": f"hidden.{layer}.{key}" for saved, key in _LAYER_KEYS.items()}
            self.output = nn.Linear(network.weights["output"].shape[1], len(network.weights["bias"]))
        state = {key: torch.tensor(network.weights[saved]) for saved, key in self.state_keys.items()}
        self.load_state_dict(state, strict=False, assign=True)

    def forward(self, vectors: Tensor, bag_starts: Tensor | None, numbers: Tensor) -> Tensor:
        """Compute the (n, outputs) margins.

        Args:
            vectors: (codes, width), from `embeddings`.
            bag_starts: (n * ID columns,), where each bag begins among the codes. None if every bag has one code.
            numbers: (n, scaled numbers).
        """
        if bag_starts is not None:
            vectors = functional.embedding_bag(torch.arange(len(vectors), device=vectors.device), vectors, bag_starts)
        vectors = vectors.view(len(numbers), -1)
        if len(self.embeddings.unpadded) < vectors.shape[1]:
            vectors = vectors.index_select(1, self.embeddings.unpadded)
        if self.training and self.settings.noise:
            numbers = numbers.add(self.normal(numbers), alpha=self.settings.noise)
        values = torch.cat([vectors, numbers], dim=1)
        for layer in self.hidden:
            values = layer(values)
            if self.training and self.settings.dropout:
                values.mul_(self.dropout_masks(values))
            values.relu_()  # After dropout, which gives the same result and lets both work in place.
        return self.output(values)

    def to_network(self) -> Network:
        """What has been learned, as plain arrays. They may share the vectors' memory, so training must be over."""
        state = {key: tensor.cpu().numpy() for key, tensor in self.state_dict().items()}
        tables = {}
        for (name, table), first in zip(self.start.tables.items(), self.start.encoder.first_codes, strict=True):
            rows = slice(first, first + len(table.vectors))
            vectors = np.ascontiguousarray(state["embeddings.vectors"][rows, : table.dim])
            evidence = state["embeddings.evidence"][rows]
            vectors[evidence == 0] = vectors[0]
            tables[name] = EmbeddingTable(vectors, evidence, table.scale)
        return replace(
            self.start, tables=tables, weights={name: state[key].copy() for name, key in self.state_keys.items()}
        )
