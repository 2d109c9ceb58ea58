"""The options of the supervised network, and the rule for a dimension."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from embedbank.errors import InputError
from embedbank.learning.preprocessing import Scaling

LARGEST_UNASKED_DIM = 64
LARGEST_DIM = 4096
LARGEST_COUNT = 10**9
MOST_LAYERS = 32
MOST_WEIGHTS = 10**8
"""Between the hidden layers. With gradients and AdamW's state, they take 1.6 GB."""


def default_dimension(cardinality: int) -> int:
    """8 for up to a few hundred IDs, 16 for thousands, and 32 beyond.

    >>> [default_dimension(ids) for ids in (50, 2_000, 250_000)]
    [8, 16, 32]
    """
    return 8 if cardinality < 500 else 16 if cardinality < 20_000 else 32


def check_range(option: str, value: float | None, low: float, high: float = float("inf")) -> None:
    """Refuse an option that was given outside its bounds, both of which are allowed."""
    if value is not None and not low <= value <= high:
        bounds = f"at least {low:g}" if high == float("inf") else f"between {low:g} and {high:g}"
        raise InputError(f"{option} must be {bounds}; got {value!r}.")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How the supervised network is shaped and trained. docs/embeddings.md explains each option."""

    dim: int | Literal["search"] | None = None
    hidden: tuple[int, ...] = (128, 64)
    dropout: float = 0.1
    id_dropout: float = 0.05
    noise: float = 0.0
    min_count: int = 2
    scaling: Scaling = "standard"
    class_weight: Literal["balanced"] | dict[str | bool | int, float] | None = None
    weight: str | None = None
    offset: str | None = None
    epochs: int = 40
    patience: int = 4
    validation: float = 0.1
    batch_size: int | None = None
    learning_rate: float = 3e-3
    id_learning_rate: float = 0.25
    weight_decay: float = 0.01
    freeze: bool = False
    device: str = "auto"

    def __post_init__(self) -> None:
        check_range("dim", None if self.dim == "search" else self.dim, 1, LARGEST_DIM)
        for width in self.hidden:
            check_range("hidden", width, 1, 16_384)
        if len(self.hidden) > MOST_LAYERS or sum(one * other for one, other in pairwise(self.hidden)) > MOST_WEIGHTS:
            raise InputError(f"hidden may have {MOST_LAYERS} layers and {MOST_WEIGHTS:,} weights. Give smaller widths.")
        for option in ("dropout", "id_dropout", "validation"):
            check_range(option, getattr(self, option), 0, 0.9)
        check_range("min_count", self.min_count, 1, LARGEST_COUNT)
        for option in ("epochs", "patience"):
            check_range(option, getattr(self, option), 1, 100_000)
        for option in ("noise", "learning_rate", "id_learning_rate", "weight_decay"):
            check_range(option, getattr(self, option), 0, 100)
        check_range("batch_size", self.batch_size, 4, LARGEST_COUNT)
        for weight in self.class_weight.values() if isinstance(self.class_weight, dict) else ():
            check_range("class_weight", weight, 0, 1e9)
