"""One pass of the supervised network over its examples, to train or to evaluate it."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.adamw import adamw

from embedbank.trainers.devices import choose_device
from embedbank.trainers.supervised.examples import Examples
from embedbank.trainers.supervised.modules import TorchNetwork
from embedbank.trainers.supervised.network import Network
from embedbank.trainers.supervised.settings import Settings

FIRST_JITTER = 0.01
"""New IDs all start from the unknown row, so noise of this size sets them apart."""
ADAMW_OPTIONS = {"beta1": 0.9, "beta2": 0.99, "eps": 1e-8, "amsgrad": False, "maximize": False, "fused": True}
"""PyTorch's defaults, but `beta2` has a shorter memory, as a fit has few steps."""
EVALUATION_ROWS = 4096


class Batch(NamedTuple):
    """A slice of `Examples` on the device. `bag_starts` is None if every bag has one code."""

    codes: Tensor
    bag_starts: Tensor | None
    numbers: Tensor
    y: Tensor
    weights: Tensor
    offsets: Tensor


class Stepper:
    """Trains a copy of a network: the layers by AdamW, and the vectors of each batch's IDs by AdaGrad.

    AdamW is torch.optim's functional form. Its class imports PyTorch's compiler, which takes 1 s in each process.

    Attributes:
        model: The copy.
        decay: The factor on both learning rates.
        steps: How many steps the layers have taken.
    """

    def __init__(self, network: Network, settings: Settings, batch_size: int, random: np.random.Generator) -> None:
        self.batch_size = batch_size
        self.settings = settings
        self.random = random
        self.device = choose_device(settings.device)
        self.model = TorchNetwork(network, settings, batch_size, random).to(self.device)
        self.decay = 1.0
        self.steps = 0
        self._weights: list[Tensor] = list(self.model.parameters())
        self._adamw_state = {
            "exp_avgs": [torch.zeros_like(weight) for weight in self._weights],
            "exp_avg_sqs": [torch.zeros_like(weight) for weight in self._weights],
            "max_exp_avg_sqs": [],
            "state_steps": [weight.new_zeros(()) for weight in self._weights],
        }

    def train(self, examples: Examples, *, layers: bool = True) -> float:
        """Make one pass in random order, and return the mean loss. Without `layers`, only the vectors learn."""
        self.model.train(layers)
        shuffled = examples.take(self.random.permutation(len(examples)))
        codes = shuffled.encoded.codes
        dropped = self.random.random(len(codes)) < (self.settings.id_dropout if layers else 0)
        codes[dropped] = self.model.embeddings.unknown.cpu().numpy()[codes[dropped]]
        total = sum(self._step(batch) * len(batch.y) for batch in self._batches(shuffled, self.batch_size))
        return float(total) / len(examples)

    @torch.no_grad()
    def evaluate(self, examples: Examples) -> float:
        """Return the mean loss."""
        self.model.eval()
        batches = self._batches(examples, EVALUATION_ROWS)
        total = sum(self._loss(self.model.embeddings(batch.codes), batch) * len(batch.y) for batch in batches)
        return float(total) / len(examples)

    def _step(self, batch: Batch) -> Tensor:
        embeddings = self.model.embeddings
        codes, places = torch.unique(batch.codes, return_inverse=True)
        vectors = embeddings(codes)
        is_new = embeddings.evidence.index_select(0, codes) == 0
        vectors.addcmul_(self.model.normal(vectors), is_new[:, None], value=FIRST_JITTER)
        used = vectors.index_select(0, places).requires_grad_()
        loss = self._loss(used, batch)
        by_use, *gradients = torch.autograd.grad(loss, [used, *self._weights] if self.model.training else [used])
        with torch.no_grad():
            # In units of one typical label's gradient, so that evidence means the same at any batch size or loss scale.
            by_code = _sum_by_place(by_use, places, vectors) / (by_use.square().mean().sqrt() + 1e-20)
            embeddings.adagrad_step(codes, vectors, by_code, self.settings.id_learning_rate * self.decay)
            if self.model.training:
                rates = {"lr": self.settings.learning_rate * self.decay, "weight_decay": self.settings.weight_decay}
                adamw(self._weights, gradients, **self._adamw_state, **rates, **ADAMW_OPTIONS)  # type: ignore[arg-type]
                self.steps += 1
        return loss.detach()

    def _loss(self, vectors: Tensor, batch: Batch) -> Tensor:
        """The weighted mean loss over rows and targets."""
        heads = self.model.start.heads
        margins = self.model(vectors, batch.bag_starts, batch.numbers) + batch.offsets
        by_head = margins.split([head.width for head in heads], dim=1)
        total = margins.new_zeros(())
        for head, outputs, y, weights in zip(heads, by_head, batch.y.T, batch.weights.T, strict=True):
            if head.task == "multiclass":
                losses = functional.cross_entropy(outputs, y.long(), reduction="none")
            elif head.task == "binary":
                losses = functional.binary_cross_entropy_with_logits(outputs.squeeze(1), y, reduction="none")
            else:
                losses = functional.mse_loss(outputs.squeeze(1), y, reduction="none")
            total = total + losses.dot(weights)
        return total / batch.y.numel()

    def _batches(self, examples: Examples, batch_size: int) -> Iterator[Batch]:
        """Even slices of at most `batch_size` rows."""
        encoded = examples.encoded
        columns = encoded.sizes.shape[1]
        bounds = np.concatenate([[0], np.cumsum(encoded.sizes)])
        arrays = (encoded.codes, bounds, encoded.numbers, examples.y, examples.weights, examples.offsets)
        codes, all_starts, *by_row = (torch.from_numpy(array).to(self.device) for array in arrays)
        count = math.ceil(len(examples) / batch_size)
        for start, stop in pairwise(len(examples) * piece // count for piece in range(count + 1)):
            first = int(bounds[start * columns])
            last = int(bounds[stop * columns])
            bag_starts = all_starts[start * columns : stop * columns] - first if encoded.has_lists else None
            yield Batch(codes[first:last], bag_starts, *(tensor[start:stop] for tensor in by_row))


def _sum_by_place(values: Tensor, places: Tensor, like: Tensor) -> Tensor:
    """Add up the rows of `values` by their place, with the call that does so in a fixed order on this device."""
    if values.is_cuda:
        return torch.zeros_like(like).index_put_((places,), values, accumulate=True)
    return torch.zeros_like(like).index_add_(0, places, values)
