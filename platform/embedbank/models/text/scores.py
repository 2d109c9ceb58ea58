"""The columns that stand for each text in a design matrix: what the text adds to the margin of each output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from embedbank.aliases import Float32s, Int64s
from embedbank.learning.splits import Fold, at_most
from embedbank.models.features.groups import TEXT
from embedbank.models.features.matrix import DesignMatrix, ModelColumn
from embedbank.models.learners.protocol import Problem
from embedbank.models.text.documents import Documents
from embedbank.models.text.regression import best_scales, fit_coefficients
from embedbank.models.text.representations import REPRESENTATIONS, Meanings, Representation, Terms
from embedbank.storage.packing import pack, unpack
from embedbank.text.pretrained import open_model

MOST_BYTES = 12_000_000
"""A text's model trains on rows with at most this much text, and scores as much at once. Their terms take 500 MB."""


@dataclass(frozen=True, eq=False)
class Scorer:
    """A linear model of one representation of the text `label`. Its scores average 0 on the training rows."""

    label: str
    representation: Representation
    coefficients: Float32s
    centre: Float32s

    def scores(self, documents: Documents) -> Float32s:
        """The (rows, outputs) scores. A pool's are the weighted mean of its texts'."""
        pieces = np.array_split(np.arange(len(documents)), 1 + documents.lengths.sum() // MOST_BYTES)
        parts = map(documents.take, pieces) if len(pieces) > 1 else [documents]
        scores = [part.shares @ (self.representation.matrix(part) @ self.coefficients) for part in parts]
        return np.concatenate(scores) - self.centre


@dataclass(frozen=True, eq=False)
class TextScores:
    """What a fit learned from its texts.

    Attributes:
        labels: The texts' names, as users read them.
        outputs: The number of margins.
        scorers: Those that helped on out-of-fold rows. A text's scores are the sum of its scorers'.
        encoder: The name of the pretrained encoder and the digest of its content, if the fit had one.
    """

    labels: Sequence[str] = ()
    outputs: int = 1
    scorers: Sequence[Scorer] = field(default_factory=list)
    encoder: tuple[str, str] | None = None

    @classmethod
    def fit(
        cls, texts: Mapping[str, Documents], problem: Problem, folds: Sequence[Fold], seed: int
    ) -> tuple["TextScores", DesignMatrix]:
        """Fit on the problem's rows. Also return their own columns, each from models that did not see its fold."""
        fitted = [
            _fit_scorer(label, kind, documents, problem, folds, seed)
            for label, documents in texts.items()
            for kind in ([Terms] if documents.vectors is None else [Terms, Meanings])
            if len(documents.texts)
        ]
        scales = best_scales(problem, [own for _, own in fitted])[0].tolist() if fitted else []
        scorers = []
        own_scores = []
        for (scorer, own), scale in zip(fitted, scales, strict=True):
            if scale > 0:
                centre = scale * own.mean(axis=0)
                scorers.append(replace(scorer, coefficients=scale * scorer.coefficients, centre=centre))
                own_scores.append(scale * own - centre)
        scores = cls(list(texts), problem.outputs, scorers)
        return scores, scores._design(own_scores, len(problem))

    @property
    def columns(self) -> list[ModelColumn]:
        """What `score` gives. Saved ensembles refer to these names."""
        places = range(self.outputs)
        return [ModelColumn(f"{label}: text score[{place}]", label, TEXT) for label in self.labels for place in places]

    def score(self, texts: Mapping[str, Documents], rows: int) -> DesignMatrix:
        """The columns of rows that the models were not fitted on."""
        return self._design([scorer.scores(texts[scorer.label]) for scorer in self.scorers], rows)

    def encode(self, columns: Mapping[str, pa.Array | pa.ChunkedArray], rows: int) -> DesignMatrix:
        """Score columns of raw text. This opens the pretrained encoder, and refuses one whose content has changed."""
        texts = {label: Documents.of(column) for label, column in columns.items()}
        for scorer in self.scorers:
            if self.encoder and isinstance(scorer.representation, Meanings):
                documents = texts[scorer.label]
                texts[scorer.label] = replace(documents, vectors=open_model(*self.encoder).encode(documents.texts))
        return self.score(texts, rows)

    def _design(self, scores: Sequence[Float32s], rows: int) -> DesignMatrix:
        values = np.zeros((rows, len(self.labels), self.outputs), np.float32)
        for scorer, part in zip(self.scorers, scores, strict=True):
            values[:, self.labels.index(scorer.label)] += part
        return DesignMatrix(values.reshape(rows, len(self.labels) * self.outputs), self.columns)

    def to_bytes(self) -> bytes:
        kinds = {kind: name for name, kind in REPRESENTATIONS.items()}
        parts = {
            str(place): pack(
                [scorer.label, kinds[type(scorer.representation)]],
                {"coefficients": scorer.coefficients, "centre": scorer.centre, **scorer.representation.to_arrays()},
            )
            for place, scorer in enumerate(self.scorers)
        }
        return pack({"labels": self.labels, "outputs": self.outputs, "encoder": self.encoder}, parts)

    @classmethod
    def from_bytes(cls, data: bytes) -> "TextScores":
        saved, parts = unpack(data)
        scorers = []
        for place in range(len(parts)):
            (label, kind), arrays = unpack(parts[str(place)])
            representation = REPRESENTATIONS[kind].from_arrays(arrays)
            scorers.append(Scorer(label, representation, arrays["coefficients"], arrays["centre"]))
        return cls(saved["labels"], saved["outputs"], scorers, saved["encoder"] and tuple(saved["encoder"]))


def _fit_scorer(
    label: str, kind: type[Representation], documents: Documents, problem: Problem, folds: Sequence[Fold], seed: int
) -> tuple[Scorer, Float32s]:
    """A scorer that is neither scaled nor centred yet, and the out-of-fold scores of all rows."""
    size = documents.lengths[documents.shares.indices].sum()
    sample = at_most(np.arange(len(problem)), max(1, int(len(problem) * MOST_BYTES / size)), seed)
    sampled = documents.take(sample)
    representation = kind.fit(sampled, problem.outputs)
    matrix = sampled.shares @ representation.matrix(sampled)
    sampled_folds = [Fold(_places(sample, fold.train), _places(sample, fold.test)) for fold in folds]
    coefficients, by_fold = fit_coefficients(matrix, problem.take(sample), sampled_folds, kind.least_kept, seed)
    scorer = Scorer(label, representation, coefficients, np.zeros(problem.outputs, np.float32))
    own = np.empty(problem.y.shape, np.float32)
    for fold, others in zip(folds, by_fold, strict=True):
        own[fold.test] = replace(scorer, coefficients=others).scores(documents.take(fold.test))
    return scorer, own


def _places(sample: Int64s, rows: Int64s) -> Int64s:
    """The positions in the sample of those of these rows that are in it."""
    return np.flatnonzero(np.isin(sample, rows))
