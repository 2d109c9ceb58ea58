"""Trees that split on the common values of ID columns directly, as categories.

Label statistics start empty and history drifts, whereas these splits learn from every row and mean the same next month.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from embedbank.learning.preprocessing import Vocabulary
from embedbank.models.design import CODES, Column, Design
from embedbank.models.learners.protocol import Predictor, Problem, Step, Tuning
from embedbank.models.learners.trees import Trees, grow_trees
from embedbank.models.margins import Matrix
from embedbank.models.packing import pack, unpack

FEWEST_ROWS = 20
MOST_VALUES = 200


def common_values(design: Design) -> dict[str, Vocabulary]:
    """For each ID column that has any, the values with enough rows to split on."""
    plain = {name: keys for name, keys in design.ids.items() if not keys.type.num_fields}
    found = {name: Vocabulary.fit(keys, min_count=FEWEST_ROWS, limit=MOST_VALUES) for name, keys in plain.items()}
    return {name: vocabulary for name, vocabulary in found.items() if len(vocabulary.values)}


def _with_codes(design: Design, vocabularies: dict[str, Vocabulary]) -> Design:
    codes = [vocabulary.encode(design.ids[name])[:, None] for name, vocabulary in vocabularies.items()]
    columns = [Column(f"_eb_code {name}", name, CODES) for name in vocabularies]
    return Design.beside([design, Design(np.hstack([design.values[:, :0], *codes]), columns)])


@dataclass(frozen=True, eq=False)
class CodedTrees:
    names: list[str]
    trees: Predictor
    vocabularies: dict[str, Vocabulary]

    def margins(self, design: Design) -> Matrix:
        return self.trees.margins(_with_codes(design.select(self.names), self.vocabularies))

    def contributions(self, design: Design) -> dict[str, Matrix]:
        return self.trees.contributions(_with_codes(design.select(self.names), self.vocabularies))

    def to_bytes(self) -> bytes:
        values = {name: vocabulary.to_json() for name, vocabulary in self.vocabularies.items()}
        return pack({"names": self.names, "values": values}, {"trees": self.trees.to_bytes()})

    @classmethod
    def from_bytes(cls, data: Any) -> "CodedTrees":
        saved, arrays = unpack(data)
        vocabularies = {name: Vocabulary.from_json(values) for name, values in saved["values"].items()}
        return cls(saved["names"], Trees.from_bytes(arrays["trees"]), vocabularies)


def grow_coded_trees(problem: Problem, tuning: Tuning) -> Iterator[Step]:
    vocabularies = common_values(problem.design)
    params = {"max_cat_threshold": 16, "colsample_bytree": 0.5} | tuning.params
    coded = replace(problem, design=_with_codes(problem.design, vocabularies))
    for step in grow_trees(coded, replace(tuning, params=params)):
        yield Step(step.setting, CodedTrees(problem.design.names, step.predictor, vocabularies))
