"""The supervised network in PyTorch, and one step of its training. A step touches only the IDs in its batch."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from embedbank.errors import InputError
from embedbank.trainers.supervised import onednn
from embedbank.trainers.supervised.examples import Examples
from embedbank.trainers.supervised.network import NORM_EPSILON, Network
from embedbank.trainers.supervised.settings import Settings

PRIOR_EVIDENCE = 4.0
"""An ID's first steps are as short as if it had been seen this often already, so one label moves it only a little."""
EVIDENCE_DECAY = 0.99
FIRST_JITTER = 0.01
BETAS = (0.9, 0.99)
EVALUATION_ROWS = 4096


def choose_device(name: str) -> torch.device:
    """`auto` is a CUDA GPU where there is one, and otherwise the CPU."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if name not in ("cpu", "cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))):
        raise InputError(f"device must be auto, cpu, cuda or a GPU of this machine such as cuda:0; got {name!r}.")
    if name != "cpu" and not torch.cuda.is_available():
        raise InputError(f"device is {name!r}, but PyTorch finds no GPU here. Use device='auto'.")
    return torch.device(name)


@dataclass(frozen=True)
class Batch:
    """`codes` are the rows that the IDs read. `bags` are where each cell's codes start, if some cell holds several."""

    codes: Tensor
    bags: Tensor | None
    numbers: Tensor
    answers: Tensor
    weights: Tensor
    offsets: Tensor


class Learner:
    """Trains a copy of a network.

    The layers' weights are views of one flat tensor, and the ID columns share one table, so the number of calls in a
    step does not depend on how many there are. The layers use AdamW. The table uses AdaGrad with one accumulator
    per row, its `evidence`. A row without evidence reads as its column's unknown row, and starts from there.
    """

    def __init__(self, network: Network, settings: Settings, random: np.random.Generator) -> None:
        self.start, self.settings, self.random = network, settings, random
        self.device = choose_device(settings.device)
        self.generator = torch.Generator(self.device).manual_seed(int(random.integers(2**62)))
        self.rate = 1.0

        tables = list(network.tables.values())
        width, self.starts = max(table.dim for table in tables), network.inputs.starts
        self.table = self._tensor(np.concatenate([np.pad(t.vectors, ((0, 0), (0, width - t.dim))) for t in tables]))
        self.evidence = self._tensor(np.concatenate([table.evidence for table in tables]))
        self.unknown = np.repeat(self.starts, [len(table.vectors) for table in tables])
        self.unknown_rows = self._tensor(self.unknown)
        used = np.flatnonzero([np.arange(width) < table.dim for table in tables])
        self.used = None if len(used) == width * len(tables) else self._tensor(used)

        running = [name for name in network.weights if name.startswith(("mean", "variance"))]
        self.running = {name: self._tensor(network.weights[name].copy()) for name in running}
        self.shapes = {name: network.weights[name].shape for name in sorted(network.weights) if name not in running}
        self.flat = self._tensor(np.concatenate([network.weights[name].ravel() for name in self.shapes]))
        self.flat.requires_grad_()
        self.momentum, self.variance, self.steps = torch.zeros_like(self.flat), torch.zeros_like(self.flat), 0
        self.masks = self.noise = torch.empty(0)

    @property
    def state(self) -> list[Tensor]:
        """The tensors that hold all that has been learned."""
        return [self.flat.detach(), self.table, self.evidence, *self.running.values()]

    def train(self, examples: Examples, batch_size: int, *, layers: bool = True) -> float:
        """One pass in random order, of the layers and the table or of the table alone. Returns the mean loss."""
        shuffled = examples.take(self.random.permutation(len(examples)))
        codes = shuffled.encoded.codes
        dropped = np.flatnonzero(self.random.random(len(codes)) < self.settings.id_dropout * layers)
        codes[dropped] = self.unknown[codes[dropped]]
        self._draw_noise(batch_size)
        total = torch.zeros((), device=self.device)
        for batch in self._batches(shuffled, batch_size):
            total += self._step(batch, layers) * len(batch.answers)
        return total.item() / len(examples)

    @torch.no_grad()
    def evaluate(self, examples: Examples) -> float:
        """The mean loss."""
        total = torch.zeros((), device=self.device)
        for batch in self._batches(examples, EVALUATION_ROWS):
            total += self._loss(self._read(batch.codes), batch, training=False) * len(batch.answers)
        return total.item() / len(examples)

    def network(self) -> Network:
        """What has been learned so far, as plain arrays."""
        weights = {name: part.detach().cpu().numpy().copy() for name, part in (self._weights() | self.running).items()}
        vectors, evidence = self.table.cpu().numpy(), self.evidence.cpu().numpy()
        tables = {}
        for (name, table), first in zip(self.start.tables.items(), self.starts, strict=True):
            rows = slice(first, first + len(table.vectors))
            tables[name] = replace(table, vectors=vectors[rows, : table.dim].copy(), evidence=evidence[rows].copy())
            tables[name].vectors[evidence[rows] == 0] = vectors[first, : table.dim]
        return replace(self.start, tables=tables, weights=weights)

    def _step(self, batch: Batch, layers: bool) -> Tensor:
        rows, places = torch.unique(batch.codes, return_inverse=True)
        evidence, vectors = self.evidence.index_select(0, rows), self._read(rows)
        vectors.addcmul_(self._sample(self.noise, vectors), (evidence == 0)[:, None], value=FIRST_JITTER)
        cells = vectors.index_select(0, places).requires_grad_()
        loss = self._loss(cells, batch, training=layers)
        gradients = torch.autograd.grad(loss, [cells, self.flat] if layers else [cells])
        with torch.no_grad():
            # In units of one typical label's pull, so that evidence means the same at any batch size or loss scale.
            pull = self._summed(gradients[0], places, vectors).div_(gradients[0].square().mean().sqrt_().add_(1e-20))
            evidence.mul_(EVIDENCE_DECAY).add_(pull.square().mean(dim=1)).add_(1e-6)
            step = self.settings.id_learning_rate * self.rate
            vectors.addcmul_(pull, (evidence + PRIOR_EVIDENCE).rsqrt_()[:, None], value=-step)
            self.table.index_copy_(0, rows, vectors)
            self.evidence.index_copy_(0, rows, evidence)
            if layers:
                self._adamw(gradients[1])
        return loss.detach()

    def _summed(self, gradient: Tensor, places: Tensor, like: Tensor) -> Tensor:
        """Each row's gradients added up, by the call that does so in a fixed order on this device."""
        if self.device.type == "cuda":
            return torch.zeros_like(like).index_put_((places,), gradient, accumulate=True)
        return torch.zeros_like(like).index_add_(0, places, gradient)

    def _adamw(self, gradient: Tensor) -> None:
        """Written out because `torch.optim` imports the compiler, which takes longer than a small fit."""
        self.steps += 1
        rate = self.settings.learning_rate * self.rate
        self.momentum.lerp_(gradient, 1 - BETAS[0])
        self.variance.lerp_(gradient.square_(), 1 - BETAS[1])
        spread = (self.variance / (1 - BETAS[1] ** self.steps)).sqrt_().add_(1e-8)
        self.flat.mul_(1 - rate * self.settings.weight_decay)
        self.flat.addcdiv_(self.momentum, spread, value=-rate / (1 - BETAS[0] ** self.steps))

    def _read(self, rows: Tensor) -> Tensor:
        trained = self.evidence.index_select(0, rows) > 0
        return self.table.index_select(0, torch.where(trained, rows, self.unknown_rows.index_select(0, rows)))

    def _weights(self) -> dict[str, Tensor]:
        parts = self.flat.split([int(np.prod(shape)) for shape in self.shapes.values()])
        return {name: part.view(shape) for (name, shape), part in zip(self.shapes.items(), parts, strict=True)}

    def _loss(self, cells: Tensor, batch: Batch, *, training: bool) -> Tensor:
        outputs = self._outputs(cells, batch, training)
        if batch.offsets.shape[1]:
            outputs = outputs + batch.offsets
        losses = []
        heads = self.start.heads
        for index, (head, output) in enumerate(zip(heads, outputs.split([h.width for h in heads], dim=1), strict=True)):
            answers = batch.answers[:, index]
            if head.task == "multiclass":
                each = functional.cross_entropy(output, answers.long(), reduction="none")
            elif head.task == "binary":
                each = functional.binary_cross_entropy_with_logits(output.squeeze(1), answers, reduction="none")
            else:
                each = functional.mse_loss(output.squeeze(1), answers, reduction="none")
            losses.append(each.dot(batch.weights[:, index]))
        return sum(losses[1:], losses[0]) / batch.answers.numel()

    def _outputs(self, cells: Tensor, batch: Batch, training: bool) -> Tensor:
        if batch.bags is not None:
            cells = functional.embedding_bag(torch.arange(len(cells), device=self.device), cells, batch.bags)
        values, numbers = cells.view(len(batch.answers), -1), batch.numbers
        if self.used is not None:
            values = values.index_select(1, self.used)
        if training and self.settings.noise:
            numbers = numbers.add(self._sample(self.noise, numbers), alpha=self.settings.noise)
        values, weights = torch.cat([values, numbers], dim=1), self._weights()
        for layer in range(len(self.running) // 2):
            values = functional.batch_norm(
                onednn.linear(values, weights[f"linear{layer}"]),
                self.running[f"mean{layer}"],
                self.running[f"variance{layer}"],
                weights[f"gain{layer}"],
                weights[f"shift{layer}"],
                training=training,
                momentum=0.2,
                eps=NORM_EPSILON,
            ).relu_()
            if training and self.settings.dropout:
                values = values * self._sample(self.masks, values)
        return functional.linear(values, weights["output"], weights["bias"])

    def _draw_noise(self, batch_size: int) -> None:
        """Random numbers cost more than the layers do, so steps take theirs from random places in two pools."""
        if not len(self.noise):
            keep, size = 1 - self.settings.dropout, batch_size * max(self.start.hidden, default=1) + 2**16
            self.masks = (torch.rand(size, generator=self.generator, device=self.device) < keep) / keep
            self.noise = torch.randn(2**18, generator=self.generator, device=self.device)

    def _sample(self, pool: Tensor, like: Tensor) -> Tensor:
        size = like.numel()
        if size >= len(pool):
            pool = pool.repeat(size // len(pool) + 2)
        first = int(self.random.integers(len(pool) - size))
        return pool[first : first + size].view(like.shape)

    def _batches(self, examples: Examples, batch_size: int) -> Iterator[Batch]:
        """Even slices of at most `batch_size` rows."""
        encoded, columns = examples.encoded, examples.encoded.sizes.shape[1]
        bounds = np.concatenate([[0], np.cumsum(encoded.sizes)])
        codes, bags = self._tensor(encoded.codes), self._tensor(bounds)
        by_row = [
            self._tensor(part) for part in (encoded.numbers, examples.answers, examples.weights, examples.offsets)
        ]
        count = -(-len(examples) // batch_size)
        for start, stop in pairwise(len(examples) * piece // count for piece in range(count + 1)):
            first, last = int(bounds[start * columns]), int(bounds[stop * columns])
            starts = bags[start * columns : stop * columns] - first if encoded.pooled else None
            yield Batch(codes[first:last], starts, *(part[start:stop] for part in by_row))

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self.device)
