"""Trees on the ID columns themselves: on the means of their values and pairs, or on a lone column's common values.

Label statistics start empty and history drifts, whereas these trees learn from every row and mean the same next month.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.learning.preprocessing import Vocabulary, partly_null, unseen_ids
from embedbank.models.features.matrix import CODES, Column, Design
from embedbank.models.learners.boosters import Trees
from embedbank.models.learners.cells import CellMeans, Grid
from embedbank.models.learners.protocol import Predictor, Problem, Step, Tuning, scalar_ids
from embedbank.models.learners.trees import grow_trees
from embedbank.models.margins import Matrix
from embedbank.storage.packing import pack, unpack

FEWEST_ROWS = 20
MOST_VALUES = 200
HIDDEN_SHARE = 0.05
"""As the network's `id_dropout`."""


def common_values(design: Design) -> dict[str, Vocabulary]:
    """For each ID column that has any, the values with enough rows to split on."""
    found = {
        name: Vocabulary.fit(keys, min_count=FEWEST_ROWS, limit=MOST_VALUES)
        for name, keys in scalar_ids(design).items()
    }
    return {name: vocabulary for name, vocabulary in found.items() if len(vocabulary.values)}


def _with_new_ids(design: Design, columns: list[str], seed: int) -> Design:
    """Give a few rows an ID that no other has. Trees that had seen no new ID might send one the way of the nulls."""
    random, ids = np.random.default_rng(seed), dict(design.ids)
    for name in columns:
        hidden = pc.and_(ids[name].is_valid(), pa.array(random.random(len(design)) < HIDDEN_SHARE))
        ids[name] = pc.replace_with_mask(ids[name], hidden, unseen_ids(hidden.true_count, ids[name].type))
    return replace(design, ids=ids)


def _codes(design: Design, vocabularies: dict[str, Vocabulary], nullable: list[str]) -> Design:
    codes = [
        (vocabulary.encode_with_null if name in nullable else vocabulary.encode)(design.ids[name])[:, None]
        for name, vocabulary in vocabularies.items()
    ]
    columns = [Column(f"_eb_code {name}", name, CODES) for name in vocabularies]
    return Design(np.hstack([design.values[:, :0], *codes]), columns)


@dataclass(frozen=True, eq=False)
class CodedTrees:
    """The trees read the columns in `names`, and then either `means` or a code from each of the `vocabularies`.

    In the `nullable` ID columns, null has a code of its own.
    """

    names: list[str]
    trees: Predictor
    vocabularies: dict[str, Vocabulary]
    means: CellMeans | None
    nullable: list[str]

    def _design(self, design: Design) -> Design:
        added = self.means.encode(design) if self.means else _codes(design, self.vocabularies, self.nullable)
        return Design.beside([design.select(self.names), added])

    def margins(self, design: Design) -> Matrix:
        return self.trees.margins(self._design(design))

    def contributions(self, design: Design) -> dict[str, Matrix]:
        return self.trees.contributions(self._design(design))

    def to_bytes(self) -> bytes:
        values = {name: vocabulary.to_json() for name, vocabulary in self.vocabularies.items()}
        means = {"means": self.means.to_bytes()} if self.means else {}
        document = {"names": self.names, "values": values, "nullable": self.nullable}
        return pack(document, {"trees": self.trees.to_bytes(), **means})

    @classmethod
    def from_bytes(cls, data: Any) -> "CodedTrees":
        saved, arrays = unpack(data)
        vocabularies = {name: Vocabulary.from_json(values) for name, values in saved["values"].items()}
        means = CellMeans.from_bytes(arrays["means"]) if "means" in arrays else None
        return cls(saved["names"], Trees.from_bytes(arrays["trees"]), vocabularies, means, saved.get("nullable", []))


def grow_coded_trees(problem: Problem, tuning: Tuning) -> Iterator[Step]:
    problem = problem.without_overlapping_id()
    nullable = [name for name, keys in scalar_ids(problem.design).items() if partly_null(keys)]
    problem = replace(problem, design=_with_new_ids(problem.design, nullable, tuning.seed))
    design, vocabularies, means = problem.design, {}, None
    if (grid := Grid.fit(design)).has_pairs:
        means, added = CellMeans.fit(grid, problem, tuning.seed)
    else:
        added = _codes(design, vocabularies := common_values(design), nullable)
        tuning = replace(tuning, params={"max_cat_threshold": 16, "colsample_bytree": 0.5} | tuning.params)
    for step in grow_trees(replace(problem, design=Design.beside([design, added])), tuning):
        whole = CodedTrees(design.names, step.predictor, vocabularies, means, nullable)
        yield Step(step.setting, whole, step.added and replace(whole, trees=step.added))
