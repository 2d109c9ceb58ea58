"""Train, version and share ID embeddings without leaking the future. Start with `Store`."""

import importlib
from typing import TYPE_CHECKING, Any

from embedbank.errors import (
    CatalogError,
    ConflictError,
    DamagedError,
    EmbedbankError,
    InputError,
    LeakageError,
    NotFoundError,
    PromotionRefused,
)

if TYPE_CHECKING:
    from embedbank.client import Client, ServerError
    from embedbank.joins.features import Calendar, Columns, History, Pool, Vectors, Window
    from embedbank.joins.training_sets.result import TrainingSet
    from embedbank.learning.predictions import Predictions, UnknownCategoryWarning
    from embedbank.models import Model, Report
    from embedbank.neighbours.embedding import Embedding
    from embedbank.pipeline import run
    from embedbank.store import Store
    from embedbank.trainers.protocol import Learned, Trainer, TrainingData

# Each name loads its module on first use, so that the client and `--help` never wait for the rest.
_MODULES = {
    "embedbank.client": ["Client", "ServerError"],
    "embedbank.neighbours.embedding": ["Embedding"],
    "embedbank.joins.features": ["Calendar", "Columns", "History", "Pool", "Vectors", "Window"],
    "embedbank.joins.training_sets.result": ["TrainingSet"],
    "embedbank.learning.predictions": ["Predictions", "UnknownCategoryWarning"],
    "embedbank.models": ["Model", "Report"],
    "embedbank.pipeline": ["run"],
    "embedbank.store": ["Store"],
    "embedbank.trainers.protocol": ["Learned", "Trainer", "TrainingData"],
}

__all__ = [
    "Calendar",
    "CatalogError",
    "Client",
    "Columns",
    "ConflictError",
    "DamagedError",
    "EmbedbankError",
    "Embedding",
    "History",
    "InputError",
    "LeakageError",
    "Learned",
    "Model",
    "NotFoundError",
    "Pool",
    "Predictions",
    "PromotionRefused",
    "Report",
    "ServerError",
    "Store",
    "Trainer",
    "TrainingData",
    "TrainingSet",
    "UnknownCategoryWarning",
    "Vectors",
    "Window",
    "run",
]


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'embedbank' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
