"""The supervised network's training loop: validation, learning-rate decay and early stopping.

The constants here are rules of thumb. tests/trainers/test_supervised.py holds the behaviour that they must give.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from embedbank import progress
from embedbank.aliases import Bools
from embedbank.errors import InputError
from embedbank.trainers.supervised.examples import Examples
from embedbank.trainers.supervised.modules import MAX_BATCH_SIZE
from embedbank.trainers.supervised.network import Network
from embedbank.trainers.supervised.settings import Settings
from embedbank.trainers.supervised.steps import Stepper

RARE_ROWS = 100
"""An ID with fewer training rows than this can memorise their labels."""
PLATEAU_EPOCHS = 2
"""After this many epochs without a gain, rare IDs are no longer reset, and each further one halves the rates."""
MIN_GAIN = 1e-3
"""The share by which the loss must fall for an epoch to count as a gain."""
OPENING_STEPS = 400
OPENING_TOLERANCE = 0.05
"""Signal that lies in how IDs combine shows late, so in its opening steps a new network stops only if this far off."""
MAX_VALIDATION_ROWS = 50_000
STEPS_PER_EPOCH = 24
"""The default batch size is the power of two that gives a pass over all labels about this many steps."""
LARGE_BATCH = 2048
LARGE_STEP_PRODUCTS = 200_000_000
"""A batch beyond `LARGE_BATCH` only saves the fixed cost of steps, so it stays under this many multiplications."""
PRODUCTS_PER_THREAD = 15_000_000
"""How many multiplications a step needs to keep one more thread busy."""

_OPENMP = ThreadpoolController().select(user_api="openmp")


@dataclass(frozen=True)
class TrainingRun:
    """What one fit goes over.

    Attributes:
        examples: The examples, oldest first.
        total_labels: How many labels there are so far, including those that earlier fits learned from.
        is_new: Which examples the network has not learned from before.
        warm: Whether the network is trained, and so may already be at its best.
    """

    examples: Examples
    total_labels: int
    is_new: Bools
    warm: bool = False

    def split(self, share: float) -> tuple[Examples, Examples]:
        """Training and validation rows. The newest validate, so that IDs which only tell the time do not look good."""
        rows = len(self.examples)
        held = min(int(share * self.total_labels), int(max(share, 0.2) * rows), MAX_VALIDATION_ROWS)
        return self.examples.take(np.arange(rows - held)), self.examples.take(np.arange(rows - held, rows))


def fit_vectors(network: Network, run: TrainingRun, settings: Settings, random: np.random.Generator) -> Network:
    """Return the network after one pass in which only the vectors learn."""
    with _stepper(network, run, settings, random) as stepper:
        stepper.train(run.examples, layers=False)
        return stepper.model.to_network()


def fit_epochs(network: Network, run: TrainingRun, settings: Settings, random: np.random.Generator) -> Network:
    """Return the network at its best epoch, after its vectors have also learned from the validation rows."""
    training, validation = run.split(settings.validation)
    with _stepper(network, run, settings, random) as stepper:
        curves, best_epoch, best_loss = _train_until_plateau(stepper, training, validation, run.warm)
        unlearned = np.flatnonzero(run.is_new)
        if best_epoch:
            unlearned = unlearned[unlearned >= len(training)]
        if len(unlearned):
            stepper.decay = 1.0
            stepper.train(run.examples.take(unlearned), layers=False)
    constant_loss = (validation or training).constant_loss(network.heads)
    gain = 1 - best_loss / constant_loss if constant_loss else 0.0
    return replace(stepper.model.to_network(), curves=curves, gain=gain)


def _train_until_plateau(
    stepper: Stepper, training: Examples, validation: Examples, warm: bool
) -> tuple[dict[str, list[float]], int, float]:
    """Train until validation stops improving, restore the best weights, and return the curves, best epoch and loss.

    A network that meets a rare ID for the second time has already put that row's label into its vector, and learns
    to trust such vectors far too much. So at first each epoch resets rare IDs to where they started, and the layers
    see vectors of the quality that new rows will get. When that stops helping, the vectors are kept between epochs.
    """
    settings = stepper.settings
    reset_rare_ids = _rare_id_resetter(stepper, training)
    resetting = len(validation) > 0

    curves: dict[str, list[float]] = defaultdict(list)
    best_loss = stepper.evaluate(validation) if warm and len(validation) else np.inf
    best_state = {key: torch.empty_like(tensor) for key, tensor in stepper.model.state_dict().items()}
    best_epoch = 0
    stale = 0
    with progress.task("Training", total=settings.epochs) as advance:
        for epoch in range(1, settings.epochs + 1):
            if best_epoch == epoch - 1 and (warm or best_epoch):  # The weights are saved only when about to change.
                for key, tensor in stepper.model.state_dict().items():
                    best_state[key].copy_(tensor)
            if resetting:
                reset_rare_ids()
            train_loss = stepper.train(training)
            loss = stepper.evaluate(validation) if len(validation) else train_loss
            if not np.isfinite(loss):
                raise InputError("Training diverged: the loss is not finite. Lower learning_rate or id_learning_rate.")
            rate = settings.learning_rate * stepper.decay
            for name, value in {"epoch": epoch, "train": train_loss, "validation": loss, "learning_rate": rate}.items():
                curves[name].append(value)
            advance()

            stale = 0 if loss < best_loss * (1 - MIN_GAIN) else stale + 1
            if loss < best_loss:
                best_loss = loss
                best_epoch = epoch
            resetting = resetting and stale < PLATEAU_EPOCHS
            if not warm and stepper.steps < OPENING_STEPS and loss < best_loss * (1 + OPENING_TOLERANCE):
                continue
            if stale >= settings.patience:
                break
            if stale >= PLATEAU_EPOCHS:
                stepper.decay /= 2
    if best_epoch < epoch:
        stepper.model.load_state_dict(best_state)
    return dict(curves), best_epoch, best_loss


def _rare_id_resetter(stepper: Stepper, training: Examples) -> Callable[[], None]:
    """Return a function that puts the rows of rare IDs back as they are now."""
    embeddings = stepper.model.embeddings
    counts = np.bincount(training.encoded.codes, minlength=len(embeddings.vectors))
    counts[stepper.model.start.encoder.first_codes] = RARE_ROWS  # The rows of unknown IDs are never reset.
    rare = torch.from_numpy(np.flatnonzero((counts > 0) & (counts < RARE_ROWS))).to(stepper.device)
    evidence = embeddings.evidence[rare]
    trained = rare[evidence > 0]  # The vector of an untrained row is never read.
    vectors = embeddings.vectors[trained]

    def reset() -> None:
        embeddings.evidence.index_copy_(0, rare, evidence)
        embeddings.vectors.index_copy_(0, trained, vectors)

    return reset


def _default_batch_size(network: Network, run: TrainingRun) -> int:
    rows = min(run.total_labels, 4 * len(run.examples))
    largest = np.clip(2 ** np.floor(np.log2(LARGE_STEP_PRODUCTS / network.layer_weights)), LARGE_BATCH, MAX_BATCH_SIZE)
    return int(np.clip(2 ** np.round(np.log2(rows / STEPS_PER_EPOCH)), 64, largest))


@contextmanager
def _stepper(network: Network, run: TrainingRun, settings: Settings, random: np.random.Generator) -> Iterator[Stepper]:
    """A stepper with no more threads than a step has work for: on small matrices they only wait for one another.

    OpenMP's limit holds for the calling thread alone, whereas `torch.set_num_threads` would change the whole process.
    """
    batch_size = settings.batch_size or _default_batch_size(network, run)
    products = batch_size * network.layer_weights
    with _OPENMP.limit(limits=min(torch.get_num_threads(), max(1, products // PRODUCTS_PER_THREAD))):
        yield Stepper(network, settings, batch_size, random)
