"""`id_trees`: boosted trees on the ID columns themselves.

If some pair of ID columns recurs, the trees split on target encodings of IDs and pairs. Otherwise they split on the
common IDs as categories. Cumulative target encodings have little data for early rows, and history features drift.
These columns use every training row, and mean the same next month.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.learning.columns import partly_null
from embedbank.learning.vocabulary import Vocabulary, unseen_ids
from embedbank.models.features.groups import CODES, EMBEDDINGS, HISTORY, LEARNED, TARGET_ENCODING
from embedbank.models.features.matrix import DesignMatrix, ModelColumn
from embedbank.models.learners.boosting.boosters import Trees
from embedbank.models.learners.cell_means import CellMeans, Grid
from embedbank.models.learners.protocol import Learner, Predictor, Problem, Step, Tuning, scalar_ids
from embedbank.models.learners.trees import grow_trees
from embedbank.models.margins import Matrix
from embedbank.storage.packing import pack, unpack

MIN_ROWS = 20
MAX_CATEGORIES = 200
"""An ID is a category of its own if it has `MIN_ROWS` rows and is among this many of the commonest. Rules of thumb."""
ID_DROPOUT = 0.05
"""The share of training rows whose ID is replaced by a new one: the default of the network's `id_dropout`."""
MOST_DROPPED = 100
"""The most such rows. Without the limit, the SLA cases of `benchmarks.validation` lose 0.003 AUC."""


@dataclass(frozen=True, eq=False)
class IdTrees:
    """Trees on the columns in `names`, followed by either the cell `means` or a code from each of the `vocabularies`.

    In the `nullable` ID columns, null has a code of its own.
    """

    names: list[str]
    trees: Predictor
    vocabularies: dict[str, Vocabulary]
    means: CellMeans | None
    nullable: list[str]

    def _design(self, design: DesignMatrix) -> DesignMatrix:
        added = self.means.encode(design) if self.means else _codes(design, self.vocabularies, self.nullable)
        return DesignMatrix.beside([design.select(self.names), added])

    def margins(self, design: DesignMatrix) -> Matrix:
        return self.trees.margins(self._design(design))

    def contributions(self, design: DesignMatrix) -> dict[str, Matrix]:
        return self.trees.contributions(self._design(design))

    def to_bytes(self) -> bytes:
        values = {name: vocabulary.to_json() for name, vocabulary in self.vocabularies.items()}
        means = {"means": self.means.to_bytes()} if self.means else {}
        document = {"names": self.names, "values": values, "nullable": self.nullable}
        return pack(document, {"trees": self.trees.to_bytes(), **means})

    @classmethod
    def from_bytes(cls, data: bytes) -> "IdTrees":
        saved, arrays = unpack(data)
        vocabularies = {name: Vocabulary.from_json(values) for name, values in saved["values"].items()}
        means = CellMeans.from_bytes(arrays["means"].tobytes()) if "means" in arrays else None
        trees = Trees.from_bytes(arrays["trees"].tobytes())
        return cls(saved["names"], trees, vocabularies, means, saved.get("nullable", []))


def grow_id_trees(problem: Problem, tuning: Tuning) -> Iterator[Step]:
    """Yield the trees after ever more rounds."""
    problem = problem.without_overlapping_id()
    nullable = [name for name, keys in scalar_ids(problem.design).items() if partly_null(keys)]
    design = _with_new_ids(problem.design, nullable, tuning.seed)
    grid = Grid.fit(design)
    vocabularies = {} if grid.has_pairs else _common_ids(design)
    if grid.has_pairs:
        means, added = CellMeans.fit(grid, replace(problem, design=design), tuning.seed)
    else:
        means = None
        added = _codes(design, vocabularies, nullable)
        tuning = replace(tuning, params={"max_cat_threshold": 16, "colsample_bytree": 0.5} | tuning.params)
    for step in grow_trees(replace(problem, design=DesignMatrix.beside([design, added])), tuning):
        model = IdTrees(design.names, step.predictor, vocabularies, means, nullable)
        yield Step(step.setting, model, step.added and replace(model, trees=step.added))


def _common_ids(design: DesignMatrix) -> dict[str, Vocabulary]:
    """For each ID column that has any, the IDs with enough rows to split on."""
    columns = scalar_ids(design)
    fitted = {name: Vocabulary.fit(keys, min_count=MIN_ROWS, limit=MAX_CATEGORIES) for name, keys in columns.items()}
    return {name: vocabulary for name, vocabulary in fitted.items() if len(vocabulary.values)}


def _with_new_ids(design: DesignMatrix, columns: list[str], seed: int) -> DesignMatrix:
    """Give a few rows an ID that no other row has. Trees that had seen no new ID might treat one as null."""
    random = np.random.default_rng(seed)
    share = min(ID_DROPOUT, MOST_DROPPED / len(design))
    ids = dict(design.ids)
    for name in columns:
        dropped = pc.and_(ids[name].is_valid(), pa.array(random.random(len(design)) < share))
        ids[name] = pc.replace_with_mask(ids[name], dropped, unseen_ids(dropped.true_count, ids[name].type))
    return replace(design, ids=ids)


def _codes(design: DesignMatrix, vocabularies: dict[str, Vocabulary], nullable: list[str]) -> DesignMatrix:
    codes = np.empty((len(design), len(vocabularies)), np.float32)
    for place, (name, vocabulary) in enumerate(vocabularies.items()):
        encode = vocabulary.encode_with_null if name in nullable else vocabulary.encode
        codes[:, place] = encode(design.ids[name])
    return DesignMatrix(codes, [ModelColumn(f"_eb_code {name}", name, CODES) for name in vocabularies])


def _has_recurring_pair(design: DesignMatrix, ids: set[str]) -> bool:
    """Without one, the trees on categories were among the slowest models, and gained a stack 0.3% at most."""
    usable = {name: keys for name, keys in design.ids.items() if name in ids}
    return len(usable) > 1 and Grid.fit(replace(design, ids=usable)).has_pairs


LEARNER = Learner(
    grow=grow_id_trees,
    step_unit="rounds",
    excluded_groups=(TARGET_ENCODING, LEARNED, EMBEDDINGS, *HISTORY),
    patience=2,
    cost=6,
    applies=_has_recurring_pair,
)
