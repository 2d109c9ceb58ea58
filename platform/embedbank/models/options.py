"""What a fit was asked to do, checked once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from embedbank.errors import InputError, check_choice
from embedbank.learning.splits import SPLITS
from embedbank.models.learners.boosters import BOOSTERS
from embedbank.models.learners.protocol import Tuning
from embedbank.tables.times import duration
from embedbank.trainers.settings import check_range

MODELS = ("baseline", "target_encoding", "xgboost", "id_trees", "network", "linear", "gbdt_lr", "stack")
FAST_MODELS = ("baseline", "target_encoding", "xgboost", "id_trees", "linear", "stack")
TREE_OPTIONS = {
    "rounds": (1, 100_000),
    "learning_rate": (1e-4, 1),
    "max_depth": (1, 20),
    "min_child_weight": (0, 1e9),
    "reg_lambda": (0, 1e9),
    "reg_alpha": (0, 1e9),
    "subsample": (0.01, 1),
    "colsample_bytree": (0.01, 1),
    "colsample_bynode": (0.01, 1),
    "max_bin": (2, 4096),
}
_WHOLE_OPTIONS = ("rounds", "max_depth", "max_bin")


@dataclass(frozen=True, kw_only=True)
class Options:
    """`fit` documents these."""

    name: str
    tables: Sequence[str] = ()
    embeddings: Sequence[Any] = ()
    features: Sequence[Any] | None = None
    ignore: Sequence[str] = ()
    holdout: Any = None
    models: Sequence[str] = ()
    booster: str = "xgboost"
    params: Mapping[str, Any] = field(default_factory=dict)
    split: str | None = None
    folds: int = 5
    preset: str = "default"
    embedding_mode: str = "chain"
    dim: Any = None
    search: Any = None
    top: float = 0.1
    seed: int = 0
    engine: str = "local"
    timezone: str | None = None

    def __post_init__(self) -> None:
        check_choice("preset", self.preset, ("default", "fast"))
        check_choice("embedding_mode", self.embedding_mode, ("chain", "frozen", "off"))
        check_choice("booster", self.booster, BOOSTERS)
        check_choice("engine", self.engine, ("local", "ray"))
        if self.split is not None:
            check_choice("split", self.split, SPLITS)
        for model in self.models:
            check_choice("A model", model, MODELS)
        _check_number("folds", self.folds, 2, 100, whole=True)
        _check_number("seed", self.seed, 0, 2**31 - 1, whole=True)
        _check_number("top", self.top, 1e-6, 1)
        if self.dim not in (None, "search"):
            _check_number("dim", self.dim, 1, 4096, whole=True)
        for option, value in self.params.items():
            _check_tree_option(option, value)
        self._check_search()

    def _check_search(self) -> None:
        if isinstance(self.search, Mapping):
            for option, values in self.search.items():
                if not isinstance(values, list | tuple) or not values:
                    raise InputError(f"A grid gives each option a list of values; got {option}: {values!r}.")
                for value in values:
                    _check_tree_option(option, value)
        elif isinstance(self.search, str):
            duration(self.search)
        elif self.search is not None:
            _check_number("search", self.search, 1, 100_000, whole=True)

    @property
    def fast(self) -> bool:
        return self.preset == "fast"

    @property
    def tuning(self) -> Tuning:
        return Tuning(self.booster, dict(self.params), self.fast, None if self.dim == "search" else self.dim, self.seed)


def _check_tree_option(option: str, value: Any) -> None:
    check_choice("A tree option", option, TREE_OPTIONS)
    _check_number(option, value, *TREE_OPTIONS[option], whole=option in _WHOLE_OPTIONS)


def _check_number(option: str, value: Any, low: float, high: float, *, whole: bool = False) -> None:
    if isinstance(value, bool) or not isinstance(value, int if whole else int | float):
        raise InputError(f"{option} must be a {'whole ' * whole}number; got {value!r}.")
    check_range(option, value, low, high)
