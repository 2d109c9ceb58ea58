"""`text`: the texts' scores, added up. They were fitted with the fold, in `models/text/`.

The other learners, except the baseline and target encoding, start from these margins and learn what is left.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from embedbank.models.features.groups import TEXT
from embedbank.models.features.matrix import DesignMatrix
from embedbank.models.learners.protocol import BASE, Learner, Problem, Step, Tuning, by_label
from embedbank.models.margins import Matrix
from embedbank.storage.packing import pack, unpack


@dataclass(frozen=True)
class TextMargins:
    """`names` has, for each text in turn, a column for each of the `outputs`."""

    names: list[str]
    outputs: int

    @classmethod
    def of(cls, problem: Problem) -> "TextMargins":
        return cls([column.name for column in problem.design.columns if column.group == TEXT], problem.outputs)

    def margins(self, design: DesignMatrix) -> Matrix:
        return self._by_text(design).sum(axis=2)

    def contributions(self, design: DesignMatrix) -> dict[str, Matrix]:
        parts = by_label(design, self.names[:: self.outputs], self._by_text(design))
        return parts | {BASE: np.zeros((len(design), self.outputs))}

    def _by_text(self, design: DesignMatrix) -> Matrix:
        """The (rows, outputs, texts) scores."""
        return design.matrix(self.names).astype(np.float64).reshape(len(design), -1, self.outputs).transpose(0, 2, 1)

    def to_bytes(self) -> bytes:
        return pack([self.names, self.outputs], {})

    @classmethod
    def from_bytes(cls, data: bytes) -> "TextMargins":
        return cls(*unpack(data)[0])


def grow_text(problem: Problem, tuning: Tuning) -> Iterator[Step]:
    """Yield the one model that there is."""
    yield Step(1, TextMargins.of(problem))


LEARNER = Learner(
    grow=grow_text,
    step_unit="models",
    starts_from_text=False,
    cost=1,
    applies=lambda design, ids: design.has(TEXT),
    shap="exact, from its coefficients",
)
