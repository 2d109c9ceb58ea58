"""The options of `fit`, with their limits. Pipeline files are checked against the same class."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from embedbank.aliases import Duration, Time
from embedbank.arguments import Between, checked, checked_value
from embedbank.engines import Engine
from embedbank.errors import InputError, check_choice
from embedbank.joins.features import FeatureLike
from embedbank.learning.labels import ClassValue
from embedbank.learning.splits import Split
from embedbank.models.learners.protocol import Tuning
from embedbank.models.learners.registry import LEARNERS
from embedbank.tables.times import duration

MAX_TRIALS = 100_000
TREE_OPTIONS = {
    "rounds": Annotated[int, Between(1, 100_000)],
    "learning_rate": Annotated[float, Between(1e-4, 1)],
    "max_depth": Annotated[int, Between(1, 20)],
    "min_child_weight": Annotated[float, Between(0, 10**9)],
    "reg_lambda": Annotated[float, Between(0, 10**9)],
    "reg_alpha": Annotated[float, Between(0, 10**9)],
    "subsample": Annotated[float, Between(0.01, 1)],
    "colsample_bytree": Annotated[float, Between(0.01, 1)],
    "colsample_bynode": Annotated[float, Between(0.01, 1)],
    "max_bin": Annotated[int, Between(2, 4096)],
}


@checked
@dataclass(kw_only=True)
class Options:
    """The arguments of `fit` that steer the fitting. `fit` documents each, and passes them on by name."""

    name: str
    tables: Sequence[str] = ()
    embeddings: Sequence[FeatureLike] = ()
    features: Sequence[FeatureLike] | None = None
    ignore: Sequence[str] = ()
    text: Sequence[str] = ()
    text_model: str = "auto"
    holdout: Time | float | None = None
    models: Sequence[str] = ()
    booster: Literal["xgboost", "lightgbm"] = "xgboost"
    params: Mapping[str, Any] | None = None
    split: Split | None = None
    folds: Annotated[int, Between(2, 100)] | None = None
    preset: Literal["default", "fast"] = "default"
    time_limit: Duration | None = None
    embedding_mode: Literal["chain", "frozen", "off"] = "chain"
    dim: Annotated[int, Between(1, 4096)] | Literal["search"] | None = None
    search: Annotated[int, Between(1, MAX_TRIALS)] | str | Mapping[str, Sequence[Any]] | None = None
    top: Annotated[float, Between(1e-6, 1)] = 0.1
    report_class: ClassValue | None = None
    seed: Annotated[int, Between(0, 2**31 - 1)] = 0
    engine: Engine = "local"
    timezone: str | None = None

    def __post_init__(self) -> None:
        for option in ("tables", "embeddings", "models"):  # A name that is given twice would be planned twice.
            distinct = {item if isinstance(item, str) else id(item): item for item in getattr(self, option)}
            setattr(self, option, tuple(distinct.values()))
        for model in self.models:
            check_choice("A model", model, (*LEARNERS, "stack"))
        self.params = {name: _tree_option(name, value) for name, value in (self.params or {}).items()}
        if isinstance(self.search, Mapping):
            self.search = _grid(self.search)
        elif isinstance(self.search, str):
            duration(self.search)
        if self.time_limit is not None:
            duration(self.time_limit)

    @property
    def fast(self) -> bool:
        return self.preset == "fast"

    @property
    def tuning(self) -> Tuning:
        """The options that the learners take."""
        dim = None if self.dim == "search" else self.dim
        return Tuning(self.booster, dict(self.params or {}), self.fast, dim, self.seed)


def _tree_option(name: str, value: object) -> float:
    check_choice("A tree option", name, TREE_OPTIONS)
    return checked_value(name, value, TREE_OPTIONS[name])


def _grid(search: Mapping[str, Sequence[object]]) -> dict[str, list[float]]:
    points = math.prod(map(len, search.values()))
    if not 0 < points <= MAX_TRIALS:
        raise InputError(
            f"A grid gives each option a list of values, and has 1 to {MAX_TRIALS:,} points; this one has {points:,}."
        )
    return {name: [_tree_option(name, value) for value in values] for name, values in search.items()}
