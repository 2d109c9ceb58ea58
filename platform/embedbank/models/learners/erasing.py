"""Taking the parameters of erased IDs out of fitted learners. Every other ID keeps its predictions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from embedbank.errors import EmbedbankError
from embedbank.learning.vocabulary import Vocabulary
from embedbank.models.features.level_tracking import LevelTracker
from embedbank.models.learners.boosting.boosters import SavedTrees, Trees
from embedbank.models.learners.cell_means import CellMeans
from embedbank.models.learners.gbdt_lr import GbdtLr
from embedbank.models.learners.id_trees import IdTrees
from embedbank.models.learners.linear import Linear
from embedbank.models.learners.mlp import Mlp
from embedbank.models.learners.network import NetworkEnsemble
from embedbank.models.learners.symmetric_trees import SymmetricTrees
from embedbank.models.learners.text import TextMargins
from embedbank.tables.buffers import flags
from embedbank.tables.erased import ErasedKeys
from embedbank.tables.key_index import KeyIndex
from embedbank.trainers.supervised.erasing import network_without

_WITHOUT_IDS = (Trees, SavedTrees, SymmetricTrees, Mlp, LevelTracker, TextMargins)
ERASABLE = (GbdtLr, Linear, IdTrees, NetworkEnsemble, *_WITHOUT_IDS)
"""Every class of fitted learner. A new one that has parameters for single IDs needs a branch in `erase` too."""


@dataclass
class LearnerEraser:
    """`renamed` has the new name of each column that was named after a key. `count` is the parameters removed."""

    erased: ErasedKeys
    renamed: Mapping[str, str]
    count: int = 0

    def erase(self, learner: Any) -> Any:
        """Return a fitted learner without the erased keys."""
        if not isinstance(learner, ERASABLE):
            raise EmbedbankError(f"Keys cannot be erased from a {type(learner).__name__}. Nothing was erased.")
        if isinstance(learner, GbdtLr):
            return GbdtLr(self.erase(learner.trees), self.erase(learner.linear))
        if isinstance(learner, Linear):
            learner = self._linear(learner)
        elif isinstance(learner, IdTrees):
            means = learner.means and self._cell_means(learner.means)
            vocabularies = self._masked(learner.vocabularies)
            learner = replace(learner, trees=self.erase(learner.trees), vocabularies=vocabularies, means=means)
        elif isinstance(learner, NetworkEnsemble):
            networks, counts = zip(*(network_without(one, self.erased) for one in learner.networks), strict=True)
            self.count += sum(counts)
            learner = replace(learner, networks=list(networks))
        return replace(learner, names=[self.renamed.get(name, name) for name in learner.names])

    def _linear(self, linear: Linear) -> Linear:
        indexes = dict(linear.indexes)
        effects = dict(linear.effects)
        for name, index in linear.indexes.items():
            keys = index.keys()
            marks = self.erased[name].marks(keys)
            if marks.any():
                self.count += int(marks.sum())
                indexes[name] = KeyIndex.build([keys.filter(flags(~marks))])
                effects[name] = np.delete(effects[name], np.flatnonzero(marks), axis=0)
        return replace(linear, indexes=indexes, effects=effects)

    def _masked(self, vocabularies: dict[str, Vocabulary]) -> dict[str, Vocabulary]:
        """Trees split on the codes, which must not shift. So an erased ID's code goes to an ID that no row has."""
        self.count += sum(int(self.erased[name].marks(known.values).sum()) for name, known in vocabularies.items())
        return {
            name: Vocabulary.from_json(self.erased[name].masked(known.to_json()))
            for name, known in vocabularies.items()
        }

    def _cell_means(self, means: CellMeans) -> CellMeans:
        grid = means.grid
        base = max(map(len, grid.vocabularies.values())) + 1
        crossings, first, second = np.unravel_index(means.cells, (len(grid.crossings), base, base))
        dropped = np.zeros(len(means.cells), bool)
        for number, names in enumerate(grid.crossings):
            for name, codes in ((names[0], first), (names[-1], second)):
                positions = np.flatnonzero(self.erased[name].marks(grid.vocabularies[name].values))
                dropped |= (crossings == number) & np.isin(codes, positions + 2)  # 0 is null, and 1 an unknown ID.
        grid = replace(grid, vocabularies=self._masked(grid.vocabularies))
        return CellMeans(grid, means.cells[~dropped], means.table[np.append(~dropped, True)])
