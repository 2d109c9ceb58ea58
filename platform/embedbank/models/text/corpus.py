"""All the texts of one fit. They are joined and encoded once, and each fold then fits its own scores."""

from dataclasses import replace

import numpy as np

from embedbank.aliases import Int64s
from embedbank.errors import InputError
from embedbank.learning.labels import Labels
from embedbank.learning.splits import Fold, entities, group_folds, stratified_folds
from embedbank.models.features.formulas import Formula
from embedbank.models.features.matrix import DesignMatrix
from embedbank.models.features.pipeline import FeaturePipeline
from embedbank.models.learners.protocol import Problem
from embedbank.models.options import Options
from embedbank.models.text.documents import Documents
from embedbank.models.text.scores import TextScores
from embedbank.models.validation.fold import training_problem
from embedbank.text.pretrained import DEFAULT_MODEL, TextModel, is_installed, open_model

CROSS_FITS = 3
MOST_ENCODED_BYTES = 8_000_000
"""Unasked, the encoder takes at most this much distinct text, which is about two minutes on two cores."""


class Corpus:
    """Each label's texts, as they were at its time.

    Attributes:
        sources: The column behind each text, by the text's name.
        notes: What the report should say about the texts.
    """

    def __init__(self, labels: Labels, sources: dict[str, Formula], options: Options) -> None:
        self.sources = sources
        self.notes: list[str] = []
        self._options = options
        columns = FeaturePipeline.of([], sources).text_columns(labels.rows, labels.asked_times)
        self._texts = {label: Documents.of(column) for label, column in columns.items()}
        self._encoder = self._open_encoder() if sources else None
        if self._encoder:
            for label, documents in self._texts.items():
                self._texts[label] = replace(documents, vectors=self._encoder.encode(documents.texts))
        if sources:
            encoded = f", and by the encoder {self._encoder.name}" if self._encoder else ""
            self.notes.insert(0, f"Read as text, by its words and characters{encoded}: {'; '.join(sources)}.")

    def fit(self, fold: Fold, train: Labels, *, levelled: bool) -> tuple[TextScores, DesignMatrix, DesignMatrix]:
        """Fit on the fold's training rows. Return the models, and the columns of its training and its test rows."""
        scores = TextScores()
        own = scores.score({}, len(train))
        if self.sources:
            problem, _ = training_problem(train, own, levelled=levelled)
            inner = self._inner_folds(train, problem)
            scores, own = TextScores.fit(self._take(fold.train), problem, inner, self._options.seed)
        if self._encoder:
            scores = replace(scores, encoder=(self._encoder.name, self._encoder.digest))
        return scores, own, scores.score(self._take(fold.test), len(fold.test))

    def _take(self, rows: Int64s) -> dict[str, Documents]:
        return {label: documents.take(rows) for label, documents in self._texts.items()}

    def _inner_folds(self, train: Labels, problem: Problem) -> list[Fold]:
        """Folds for cross-fitting. An entity stays in one where its texts could give away its other rows' outcomes."""
        rows = np.arange(len(train))
        joined = any(source.joins for source in self.sources.values())
        if joined or problem.overlapping_id or self._options.split == "group":
            folds = group_folds(entities(train), rows, CROSS_FITS, self._options.seed)
            if all(fold.usable(train) for fold in folds):
                return folds
        return stratified_folds(train, rows, CROSS_FITS, self._options.seed)

    def _open_encoder(self) -> TextModel | None:
        name = self._options.text_model
        if name == "auto":
            if self._options.fast or not is_installed():
                return None
            size = sum(documents.lengths.sum() for documents in self._texts.values())
            if size > MOST_ENCODED_BYTES:
                self.notes.append(
                    f"To save time, {size / 1e6:,.0f} MB of text got no pretrained encoder. "
                    f"To use one anyway, give text_model={DEFAULT_MODEL!r}."
                )
                return None
            name = DEFAULT_MODEL
        try:
            return None if name == "off" else open_model(name)
        except InputError as error:
            raise InputError(f"{error}\nTo learn from words and characters alone, give text_model='off'.") from error
