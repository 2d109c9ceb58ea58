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

from embedbank.aliases import Array, Int64s
from embedbank.trainers.devices import choose_device, has_fast_bfloat16
from embedbank.trainers.supervised.examples import Examples
from embedbank.trainers.supervised.modules import TorchNetwork
from embedbank.trainers.supervised.network import Network
from embedbank.trainers.supervised.settings import Settings

FIRST_JITTER = 0.01
"""New IDs all start from the unknown row, so noise of this size sets them apart."""
ADAMW_OPTIONS = {"beta1": 0.9, "beta2": 0.99, "eps": 1e-8, "amsgrad": False, "maximize": False, "fused": True}
"""PyTorch's defaults, but `beta2` has a shorter memory, as a fit has few steps."""
COOLDOWN_SHARE = 0.5
"""The layers' learning rate falls to 0 over this last share of each pass, so that the noise of its steps dies down."""
MIXED_PRECISION_PRODUCTS = 5_000_000
"""A step with fewer multiplications than this would spend more on converting to bfloat16 than it saves."""
EVALUATION_ROWS = 4096


class Batch(NamedTuple):
    """A slice of `Examples` on the device, but for its `codes`. `bag_starts` is None if every bag has one code."""

    codes: Int64s
    bag_starts: Tensor | None
    numbers: Tensor
    y: Tensor
    weights: Tensor
    offsets: Tensor


class Uses(NamedTuple):
    """Where a batch uses each of its `distinct` codes, so that `distinct[places]` gives the codes back.

    `order` lists the batch's positions code by code, and `starts` says where each code begins in it.
    """

    distinct: Tensor
    places: Tensor
    order: Tensor
    starts: Tensor


class Stepper:
    """Trains a copy of a network: the layers by AdamW, and the vectors of each batch's IDs by AdaGrad.

    AdamW is torch.optim's functional form. Its class imports PyTorch's compiler, which takes 1 s in each process.
    Large steps multiply in bfloat16 on a CPU that can. Weights, vectors and validation are always float32.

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
        is_large = batch_size * network.layer_weights >= MIXED_PRECISION_PRODUCTS
        self._mixed_precision = is_large and has_fast_bfloat16(self.device)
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
        total = torch.zeros((), device=self.device)
        left = len(examples)
        for batch in self._batches(shuffled, self.batch_size):
            total += self._step(batch, min(1, left / (COOLDOWN_SHARE * len(examples)))) * len(batch.y)
            left -= len(batch.y)
        return float(total) / len(examples)

    @torch.no_grad()
    def evaluate(self, examples: Examples) -> float:
        """Return the mean loss."""
        self.model.eval()
        total = torch.zeros((), device=self.device)
        for batch in self._batches(examples, EVALUATION_ROWS):
            total += self._loss(self.model.embeddings(self._tensor(batch.codes)), batch) * len(batch.y)
        return float(total) / len(examples)

    def _step(self, batch: Batch, cooldown: float) -> Tensor:
        embeddings = self.model.embeddings
        uses = self._uses(batch.codes)
        codes = uses.distinct
        vectors = embeddings(codes)
        is_new = embeddings.evidence.index_select(0, codes) == 0
        vectors.addcmul_(self.model.normal(vectors), is_new[:, None], value=FIRST_JITTER)
        used = vectors.index_select(0, uses.places).requires_grad_()
        with torch.autocast("cpu", torch.bfloat16, enabled=self._mixed_precision):
            loss = self._loss(used, batch)
        by_use, *gradients = torch.autograd.grad(loss, [used, *self._weights] if self.model.training else [used])
        with torch.no_grad():
            # In units of one typical label's gradient, so that evidence means the same at any batch size or loss scale.
            by_code = functional.embedding_bag(uses.order, by_use, uses.starts, mode="sum")
            by_code /= torch.linalg.vector_norm(by_use) / math.sqrt(by_use.numel()) + 1e-20
            embeddings.adagrad_step(codes, vectors, by_code, self.settings.id_learning_rate * self.decay)
            if self.model.training:
                rate = self.settings.learning_rate * self.decay * cooldown
                rates = {"lr": rate, "weight_decay": self.settings.weight_decay}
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
        arrays = (bounds, encoded.numbers, examples.y, examples.weights, examples.offsets)
        all_starts, *by_row = map(self._tensor, arrays)
        count = math.ceil(len(examples) / batch_size)
        for start, stop in pairwise(len(examples) * piece // count for piece in range(count + 1)):
            first = int(bounds[start * columns])
            last = int(bounds[stop * columns])
            bag_starts = all_starts[start * columns : stop * columns] - first if encoded.has_lists else None
            yield Batch(encoded.codes[first:last], bag_starts, *(tensor[start:stop] for tensor in by_row))

    def _uses(self, codes: Int64s) -> Uses:
        """Group a batch's codes. One NumPy sort of codes and positions is far quicker than `torch.unique`."""
        in_order, order = np.divmod(np.sort(codes * len(codes) + np.arange(len(codes))), len(codes))
        is_first = np.append(True, in_order[1:] != in_order[:-1])
        starts = np.flatnonzero(is_first)
        places = np.empty_like(order)
        places[order] = is_first.cumsum() - 1
        return Uses(*map(self._tensor, (in_order[starts], places, order, starts)))

    def _tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.device)
