"""The profile's options, and its fit at one cut-off."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pyarrow as pa

from embedbank.aliases import Float32s
from embedbank.arguments import Between
from embedbank.embeddings.versions import ENCODER, Version
from embedbank.joins.encoders.profile import Profile
from embedbank.joins.encoders.reading import entities
from embedbank.storage.memory_cache import MemoryCache
from embedbank.storage.repository import Repository
from embedbank.trainers.methods import Method
from embedbank.trainers.options import EncoderOptions
from embedbank.trainers.profile.fitting import extend_profile, fit_profile
from embedbank.trainers.profile.history import Sample, Sources
from embedbank.trainers.profile.validation import validate
from embedbank.trainers.protocol import Learned, TrainingData
from embedbank.trainers.request import EncoderSource, Request

SAMPLED_ENTITIES = 50_000
SAMPLED_EVENTS = 2_000_000
"""The sample has at most that many entities and about this many events, but is never cut below 1,000 entities."""


@dataclass(frozen=True, kw_only=True)
class ProfileOptions(EncoderOptions):
    """The options of `profile`.

    Attributes:
        dim: The most values that a vector may have. It has fewer if the tables do not say that much.
        ignore: Columns to leave out, as "column" or "table:column".
    """

    dim: Annotated[int, Between(8, 1024)] = 128
    ignore: str | tuple[str, ...] = ()

    def open_source(self, store: Repository, method: Method, request: Request) -> EncoderSource:
        from embedbank.trainers.profile.source import ProfileSource

        return ProfileSource(store, method, self, request)


@dataclass(frozen=True)
class ProfileTrainer:
    """Fits a profile at each cut-off. `data` gives only the cut-off and the seed; the rows come from the tables."""

    dim_limit: int
    sources: Sources
    rotate = False

    def fit(self, data: TrainingData, start: Version | None) -> Learned:
        """Fit a new profile, or extend that of `start`. The keys and vectors are a snapshot at the cut-off."""
        sources = self.sources

        def fit_on(sample: Sample) -> Profile:
            if start is not None:
                return extend_profile(Profile.from_bytes(start.attachment(ENCODER)), sample)
            return fit_profile(sample, self.dim_limit, data.seed)

        sample = self._sample(data)
        profile = fit_on(sample)
        keys = entities(sources.tables.values(), sources.key, data.as_of)
        vectors = np.empty((len(keys), len(profile.axes)), np.float32)
        found = profile.encode(sources.tables, keys, np.full(len(keys), data.as_of), vectors, MemoryCache())
        if start is None:
            validation = validate(sample, fit_on, data.seed)
        else:  # Only what happened after `start` can test it. If that is too little, its own scores stand.
            validation = validate(sample, fit_on, data.seed, start.as_of_ns) or start.info["validation"]
        reads = {summary.table: [sources.key, *summary.reads] for summary in profile.summaries}
        info = {
            ENCODER: {"kind": "profile", "reads": reads},
            "axes": [{"name": axis.name, "group": axis.group} for axis in profile.axes],
            "left_out": self._left_out(reads),
            "validation": validation,
        }
        if not found.all():
            keys = keys.filter(found)
            vectors = vectors[found]
        return Learned(keys, vectors, self._without_history(profile, keys), info, {ENCODER: profile.to_bytes()})

    def _sample(self, data: TrainingData) -> Sample:
        keys = entities(self.sources.events, self.sources.key, data.as_of - 1)
        count = min(SAMPLED_ENTITIES, max(1_000, len(keys) * SAMPLED_EVENTS // len(data)))
        if len(keys) > count:
            keys = keys.take(np.sort(np.random.default_rng(data.seed).choice(len(keys), count, replace=False)))
        return Sample(self.sources, keys, data.as_of)

    def _without_history(self, profile: Profile, keys: pa.Array) -> Float32s:
        """The vector of an entity that has no row, which serves as the fallback."""
        vector = np.zeros((1, len(profile.axes)), np.float32)
        profile.encode(self.sources.tables, pa.nulls(1, keys.type), np.zeros(1, np.int64), vector, MemoryCache())
        return vector[0]

    def _left_out(self, reads: dict[str, list[str]]) -> list[str]:
        """The columns that were ignored, are of a type that a profile cannot use, or have nothing to teach."""
        return [
            f"{name}:{column}"
            for name, table in self.sources.tables.items()
            for column in table.schema.names
            if column not in (*reads[name], *table.definition.given_times)
        ]
