"""Train, version and share ID embeddings without leaking the future. Start with `Store`.

Words that the code and the manual use:

- verb: a function whose first parameter is a `Repository`, and which `Store` exposes as a method.
- revision: one immutable state of a table. Each append or replace makes the next.
- version: one immutable set of an embedding's vectors, such as "user@3".
- cut-off: the time before which a version's training data was known. Rows of an earlier time may not use that version.
- space: a coordinate system. Vectors can be compared, and fed to the same model, only within one space.
- chain: the versions of one backfill, one for each cut-off, each in the space of the one before.
- release: the versions of one space that an embedding's name serves. Promoting a version makes a new release.
- follow: a model follows an embedding if it reads the current release, and not the versions that it was fitted on.
- gate: the check that refuses a promotion which would harm a following model, or a team with a grant.
- encoder: a version that computes its vectors from tables at the time asked.
"""

import importlib
from itertools import chain
from typing import TYPE_CHECKING, Any

from embedbank.errors import CatalogError as CatalogError
from embedbank.errors import ConflictError as ConflictError
from embedbank.errors import DamagedError as DamagedError
from embedbank.errors import EmbedbankError as EmbedbankError
from embedbank.errors import InputError as InputError
from embedbank.errors import LeakageError as LeakageError
from embedbank.errors import NotFoundError as NotFoundError
from embedbank.errors import PromotionRefused as PromotionRefused
from embedbank.errors import TableWarning as TableWarning

if TYPE_CHECKING:
    from embedbank.analysis.embedding import Embedding as Embedding
    from embedbank.client import Client as Client
    from embedbank.client import ServerError as ServerError
    from embedbank.joins.features import Calendar as Calendar
    from embedbank.joins.features import Columns as Columns
    from embedbank.joins.features import History as History
    from embedbank.joins.features import Pool as Pool
    from embedbank.joins.features import Vectors as Vectors
    from embedbank.joins.features import Window as Window
    from embedbank.joins.training_sets.result import TrainingSet as TrainingSet
    from embedbank.learning.predictions import Predictions as Predictions
    from embedbank.learning.predictions import UnknownCategoryWarning as UnknownCategoryWarning
    from embedbank.lifecycle.erasure.receipt import Receipt as Receipt
    from embedbank.lifecycle.monitoring.periods import Alert as Alert
    from embedbank.lifecycle.monitoring.result import Monitoring as Monitoring
    from embedbank.models import Model as Model
    from embedbank.models import Report as Report
    from embedbank.pipeline import run as run
    from embedbank.store import Store as Store
    from embedbank.trainers.protocol import Learned as Learned
    from embedbank.trainers.protocol import Trainer as Trainer
    from embedbank.trainers.protocol import TrainingData as TrainingData

# Each name loads its module on first use, so that the client and `--help` never wait for the rest.
_MODULES = {
    "embedbank.client": ["Client", "ServerError"],
    "embedbank.analysis.embedding": ["Embedding"],
    "embedbank.joins.features": ["Calendar", "Columns", "History", "Pool", "Vectors", "Window"],
    "embedbank.joins.training_sets.result": ["TrainingSet"],
    "embedbank.learning.predictions": ["Predictions", "UnknownCategoryWarning"],
    "embedbank.lifecycle.erasure.receipt": ["Receipt"],
    "embedbank.lifecycle.monitoring.periods": ["Alert"],
    "embedbank.lifecycle.monitoring.result": ["Monitoring"],
    "embedbank.models": ["Model", "Report"],
    "embedbank.pipeline": ["run"],
    "embedbank.store": ["Store"],
    "embedbank.trainers.protocol": ["Learned", "Trainer", "TrainingData"],
}

_ERRORS = ["EmbedbankError", "TableWarning", *(error.__name__ for error in EmbedbankError.__subclasses__())]
__all__ = sorted(chain(_ERRORS, *_MODULES.values()))


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'embedbank' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
