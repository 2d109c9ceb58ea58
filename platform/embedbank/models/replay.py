"""Replaying a model on the sample of labels stored with it, with other vectors in place of its own."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from embedbank.embeddings.releases import Release
from embedbank.embeddings.versions import STATIC, Version
from embedbank.joins.plan import Plan
from embedbank.models.features.pipeline import FeaturePipeline
from embedbank.models.margins import Matrix
from embedbank.models.model import Model
from embedbank.storage.repository import Repository


@dataclass(frozen=True)
class Replay:
    """A model's predictions for its stored labels. `coverage` is the share of those rows that found a vector."""

    task: str
    predictions: Matrix
    y: Matrix
    known: Matrix | None
    coverage: float


class Replayer:
    """Replays one model on versions of the embedding `name`. Its other embeddings stay as they were at the fit.

    `fitted` is the release that the model was fitted on, and `last_label` the time of the latest stored label.
    """

    def __init__(self, model: Model, recipe: FeaturePipeline, name: str) -> None:
        self.model = model
        self.fitted = next(release for release in recipe.plan.releases if release.name == name and not release.pinned)
        self._recipe = recipe
        self._rows, self._times = model._sample_rows()
        self.last_label = int(self._times.max())
        self.replay = cache(self._replay)

    @classmethod
    def of_saved(cls, store: Repository, model: Model, name: str) -> "Replayer":
        """The replayer of a stored model, with the releases that the model was saved with."""
        saved = model._info["recipe"]
        return cls(model, FeaturePipeline.from_json(saved, Plan.from_json(store, saved["plan"])), name)

    def _replay(self, version: Version) -> Replay:
        """Predict the sample as if `version` had always been served."""
        always = Release(self.fitted.name, self.fitted.key, (replace(version, as_of_ns=STATIC),))
        plan = self._recipe.plan.with_release(always)
        coverage = plan.run(self._rows, self._times).coverage
        found = np.mean([coverage[join.name]["found"] for join in plan.readers(always)])
        predictions = self.model._predict(self._rows, self._times, replace(self._recipe, plan=plan))
        sample = self.model._sample
        return Replay(self.model.kind, predictions, sample["y"], sample.get("known"), float(found / len(self._times)))
