"""The options of the supervised network."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Literal

from embedbank.arguments import Between
from embedbank.errors import InputError
from embedbank.learning.scaling import Scaling
from embedbank.trainers.options import LARGEST_COUNT, Dim, MinCount, TrainerOptions

MAX_LAYERS = 32
MAX_WEIGHTS = 10**8
"""Between the hidden layers. With gradients and AdamW's state, they take 1.6 GB."""

_Share = Annotated[float, Between(0, 0.9)]
_Rate = Annotated[float, Between(0, 100)]
_Epochs = Annotated[int, Between(1, 100_000)]


@dataclass(frozen=True, kw_only=True)
class Settings(TrainerOptions):
    """How the supervised network is shaped and trained.

    Args:
        dim: The vectors' length. By default it follows the number of IDs. "search" doubles it while validation gains.
        hidden: The widths of the hidden layers.
        dropout: The share of hidden units that each step drops.
        id_dropout: The share of IDs that training replaces by the unknown ID, which trains the fallback vector.
        noise: The standard deviation of the noise that training adds to scaled numbers.
        min_count: IDs with fewer rows get no vector of their own.
        scaling: "standard", or "robust" for the median and interquartile range.
        class_weight: "balanced", or a weight for each class.
        weight: A column of row weights.
        offset: A column of margins that the network only corrects.
        epochs: The most passes over the labels.
        patience: How many epochs without a gain end training.
        validation: The share of the labels, the newest, that early stopping goes by.
        batch_size: Rows a step. By default it follows the number of labels.
        learning_rate: That of the layers' AdamW. It falls to 0 over the second half of each epoch.
        id_learning_rate: That of the vectors' AdaGrad.
        weight_decay: That of the layers' AdamW.
        freeze: Keep the vectors that training starts from, and learn only those of new IDs.
        device: "auto", "cpu", "cuda" or one GPU, such as "cuda:0".

    Raises:
        InputError: An option is out of its bounds.
    """

    dim: Dim | Literal["search"] | None = None
    hidden: tuple[Annotated[int, Between(1, 16_384)], ...] = (128, 64)
    dropout: _Share = 0.1
    id_dropout: _Share = 0.05
    noise: _Rate = 0.0
    min_count: MinCount = 2
    scaling: Scaling = "standard"
    class_weight: Literal["balanced"] | dict[str | bool | int, Annotated[float, Between(0, 1e9)]] | None = None
    weight: str | None = None
    offset: str | None = None
    epochs: _Epochs = 40
    patience: _Epochs = 4
    validation: _Share = 0.1
    batch_size: Annotated[int, Between(4, LARGEST_COUNT)] | None = None
    learning_rate: _Rate = 3e-3
    id_learning_rate: _Rate = 0.25
    weight_decay: _Rate = 0.01
    freeze: bool = False
    device: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.hidden) > MAX_LAYERS or sum(one * other for one, other in pairwise(self.hidden)) > MAX_WEIGHTS:
            raise InputError(f"hidden may have {MAX_LAYERS} layers and {MAX_WEIGHTS:,} weights. Give smaller widths.")
