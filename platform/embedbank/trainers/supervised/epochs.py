"""The supervised network's epochs: validation, learning-rate decay and early stopping."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from embedbank import progress
from embedbank.errors import InputError
from embedbank.trainers.supervised.examples import Examples
from embedbank.trainers.supervised.network import Network
from embedbank.trainers.supervised.settings import Settings
from embedbank.trainers.supervised.torch_network import Learner

RARE = 100
"""An ID with fewer training rows than this can memorise their labels."""
RELEARNING_PATIENCE = 2
DECAY = 0.5
LEAST_GAIN = 1e-3
OPENING_STEPS = 400
CLEAR_LOSS = 0.05
"""Signal that lies in how IDs combine shows late, so a new network's first steps end early only on a clear loss."""
MOST_VALIDATION_ROWS = 50_000
BATCHES = 24
PRODUCTS_PER_THREAD = 15_000_000


@dataclass(frozen=True)
class Lesson:
    """The examples of one fit, the newest last.

    `history` counts all the labels so far, learned earlier or now. `new` marks the examples that the network has not
    learned from before. A `warm` network may already be at its best.
    """

    examples: Examples
    history: int
    new: NDArray[np.bool_]
    warm: bool = False

    def split(self, share: float) -> tuple[Examples, Examples]:
        """Training and validation rows. The newest validate, so that IDs which only tell the time do not look good."""
        rows = len(self.examples)
        held = min(int(share * self.history), int(max(share, 0.2) * rows), MOST_VALIDATION_ROWS)
        return self.examples.take(np.arange(rows - held)), self.examples.take(np.arange(rows - held, rows))

    @property
    def batch_size(self) -> int:
        """A power of two that gives a pass over the whole history a few dozen steps, from 64 to 2,048."""
        rows = min(self.history, 4 * len(self.examples))
        return int(np.clip(2 ** np.round(np.log2(rows / BATCHES)), 64, 2048))


def fit_epochs(network: Network, lesson: Lesson, settings: Settings, random: np.random.Generator) -> Network:
    """The network after this lesson."""
    batch_size = settings.batch_size or lesson.batch_size
    with _threads_for(network, batch_size):
        return _fit(Learner(network, settings, random), lesson, batch_size)


def fit_vectors(network: Network, lesson: Lesson, settings: Settings, random: np.random.Generator) -> Network:
    """The network after one pass in which only the vectors learn."""
    batch_size = settings.batch_size or lesson.batch_size
    with _threads_for(network, batch_size):
        learner = Learner(network, settings, random)
        learner.train(lesson.examples, batch_size, layers=False)
        return learner.network()


@contextmanager
def _threads_for(network: Network, batch_size: int) -> Iterator[None]:
    """Use no more threads than a step has work for: on small matrices they only wait for one another."""
    before, products = torch.get_num_threads(), batch_size * sum(part.size for part in network.weights.values())
    torch.set_num_threads(min(before, max(1, products // PRODUCTS_PER_THREAD)))
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _fit(learner: Learner, lesson: Lesson, batch_size: int) -> Network:
    """Train until validation stops improving, and go back to the best weights.

    A network that meets a rare ID for the second time has already put that row's label into its vector, and learns
    to trust such vectors far too much. So at first each epoch takes rare IDs back to where they started, and the layers
    see vectors of the quality that new rows will get. When that stops helping, the vectors are kept between epochs.

    Finally the vectors, but not the layers, learn from the validation rows too.
    """
    settings = learner.settings
    training, validation = lesson.split(settings.validation)
    counts = np.bincount(training.encoded.codes, minlength=len(learner.table))
    counts[learner.starts] = RARE
    rare = torch.from_numpy(np.flatnonzero((counts > 0) & (counts < RARE))).to(learner.device)
    first_vectors, first_evidence = learner.table[rare], learner.evidence[rare]

    curves: dict[str, list[float]] = {"epoch": [], "train": [], "validation": [], "learning_rate": []}
    best_loss = learner.evaluate(validation) if lesson.warm and len(validation) else np.inf
    best, best_epoch = [tensor.clone() for tensor in learner.state], 0
    relearning, stale = len(validation) > 0, 0
    with progress.task("Training", total=settings.epochs) as advance:
        for epoch in range(1, settings.epochs + 1):
            if relearning and epoch > 1:
                learner.table[rare], learner.evidence[rare] = first_vectors, first_evidence
            train_loss = learner.train(training, batch_size)
            loss = learner.evaluate(validation) if len(validation) else train_loss
            if not np.isfinite(loss):
                raise InputError("Training diverged: the loss is not finite. Lower learning_rate or id_learning_rate.")
            for name, value in zip(
                curves, (epoch, train_loss, loss, settings.learning_rate * learner.rate), strict=True
            ):
                curves[name].append(value)
            advance()

            stale = 0 if loss < best_loss * (1 - LEAST_GAIN) else stale + 1
            if loss < best_loss:
                best_loss, best_epoch = loss, epoch
                _copy(learner.state, best)
            relearning = relearning and stale < RELEARNING_PATIENCE
            if not lesson.warm and learner.steps < OPENING_STEPS and loss < best_loss * (1 + CLEAR_LOSS):
                continue
            if stale >= settings.patience:
                break
            if stale >= RELEARNING_PATIENCE:
                learner.rate *= DECAY

    _copy(best, learner.state)
    unlearned = np.flatnonzero(lesson.new)
    if len(unlearned := unlearned[unlearned >= (len(training) if best_epoch else 0)]):
        learner.rate = 1.0
        learner.train(lesson.examples.take(unlearned), batch_size, layers=False)
    blind = (validation if len(validation) else training).blind_loss(learner.start.heads)
    return replace(learner.network(), curves=curves, gain=1 - best_loss / blind if blind else 0.0)


def _copy(sources: list[torch.Tensor], targets: list[torch.Tensor]) -> None:
    for source, target in zip(sources, targets, strict=True):
        target.copy_(source)
