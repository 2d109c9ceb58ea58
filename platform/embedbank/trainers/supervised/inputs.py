"""The supervised network's inputs: as given (`Inputs`, `Dataset`), and as codes and scaled numbers (`Encoded`)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from embedbank.aliases import Array, Float32s, Int64s
from embedbank.errors import InputError, check_columns
from embedbank.learning.columns import is_id_list, is_missing, is_quantity, number_matrix, numbers, partly_null
from embedbank.learning.id_lists import flat_ids, ids_per_row
from embedbank.learning.labels import Labels, Target
from embedbank.learning.scaling import Scaler
from embedbank.learning.vocabulary import UNKNOWN, Vocabulary
from embedbank.trainers.supervised.settings import Settings


@dataclass(frozen=True)
class Inputs:
    """Rows to train on or to predict.

    Attributes:
        ids: The columns to embed. Each row of one holds an ID or a list of IDs.
        numbers: An (n, columns) matrix, with NaN for missing values.
        offsets: The (n, outputs) margins of the first target that the network only corrects.
    """

    ids: Mapping[str, pa.Array | pa.ChunkedArray]
    numbers: Array
    offsets: Array | None = None

    def take(self, rows: Int64s) -> "Inputs":
        ids = {name: values.take(rows) for name, values in self.ids.items()}
        return Inputs(ids, self.numbers[rows], None if self.offsets is None else self.offsets[rows])


@dataclass(frozen=True)
class Dataset:
    """Training rows.

    Attributes:
        inputs: What the network reads.
        targets: What it predicts.
        weights: Each row's sample weight.
        times: Each row's time. The newest rows validate, or random ones if there are no times.
        categories: Those of `inputs.ids` that are only features, and so get small embeddings.
        numeric: The columns that `inputs.numbers` came from, if it came from a table.
    """

    inputs: Inputs
    targets: Sequence[Target]
    weights: Array | None = None
    times: Int64s | None = None
    categories: Sequence[str] = ()
    numeric: Sequence[str] = ()

    @classmethod
    def from_labels(cls, labels: Labels, ids: Sequence[str], features: Sequence[str], settings: Settings) -> "Dataset":
        """Read the IDs, the features, and the settings' `weight` and `offset` from the labels' columns."""
        rows = labels.rows
        named = [*ids, *features, *(name for name in (settings.weight, settings.offset) if name is not None)]
        check_columns(named, rows.column_names, "the labels")
        numeric = [name for name in features if name not in ids and is_quantity(rows[name].type)]
        categories = [name for name in features if name not in ids and name not in numeric]
        offsets = None if settings.offset is None else number_matrix(rows, [settings.offset])
        width = len(labels.target.classes) if labels.target.task == "multiclass" else 1
        if offsets is not None and (offsets.shape[1] != width or not np.isfinite(offsets).all()):
            raise InputError(
                f"Column {settings.offset!r} is the offset, so it must hold {width} finite numbers in each row."
            )
        inputs = Inputs({name: rows[name] for name in [*ids, *categories]}, number_matrix(rows, numeric), offsets)
        weights = None if settings.weight is None else _row_weights(rows, settings.weight)
        return cls(inputs, labels.targets, weights, labels.times, categories, numeric)

    def __len__(self) -> int:
        return len(self.inputs.numbers)

    def oldest_first(self) -> Int64s:
        """The rows in order of time. Without times they are shuffled, the same way whatever the seed."""
        if self.times is None:
            return np.random.default_rng(0).permutation(len(self))
        return np.argsort(self.times, kind="stable")


def _row_weights(rows: pa.Table, column: str) -> Array:
    weights = numbers(rows[column], column)
    bad = np.count_nonzero(~(np.isfinite(weights) & (weights >= 0)))
    if bad:
        raise InputError(
            f"Column {column!r} is the weight, but is negative or null in {bad:,} rows. Drop or fill them."
        )
    return weights


@dataclass(frozen=True)
class Encoded:
    """Rows as bags of codes and as scaled numbers.

    Attributes:
        codes: The codes of all bags, row after row. The IDs of all columns are numbered in one sequence.
        sizes: The (n, ID columns) number of codes in each bag: one, unless the column holds lists.
        numbers: The (n, width) scaled numbers.
    """

    codes: Int64s
    sizes: Int64s
    numbers: Float32s

    @property
    def has_lists(self) -> bool:
        return len(self.codes) != self.sizes.size

    def take(self, rows: Int64s) -> "Encoded":
        if self.has_lists:
            lengths = self.sizes.sum(axis=1)
            codes = self.codes[_ranges((np.cumsum(lengths) - lengths)[rows], lengths[rows])]
        else:
            codes = self.codes.reshape(self.sizes.shape).take(rows, axis=0).ravel()
        return Encoded(codes, self.sizes.take(rows, axis=0), self.numbers.take(rows, axis=0))


@dataclass(frozen=True)
class InputEncoder:
    """A vocabulary for each ID column, and a scaler for the numbers, which came from the columns `numeric` if any.

    A null shares its code with unknown IDs. So each `nullable` ID column, which had nulls in training, has a flag after
    the numbers, from which the network learns what is special about having no ID.
    """

    vocabularies: dict[str, Vocabulary]
    numeric: list[str]
    scaler: Scaler
    nullable: list[str]

    @classmethod
    def fit(cls, dataset: Dataset, settings: Settings) -> "InputEncoder":
        ids = dataset.inputs.ids
        vocabularies = {name: Vocabulary.fit(flat_ids(ids[name]), min_count=settings.min_count) for name in ids}
        nullable = [name for name in ids if partly_null(ids[name])]
        scaler = Scaler.fit(_with_null_flags(dataset.inputs, nullable), settings.scaling)
        return cls(vocabularies, list(dataset.numeric), scaler, nullable)

    def continuing(self, earlier: "InputEncoder") -> "InputEncoder":
        """This encoder in the layout of an earlier one: old IDs keep their codes, and the same columns are flagged."""
        grown = {name: old.extended(self.vocabularies[name].values) for name, old in earlier.vocabularies.items()}
        return replace(self, vocabularies=grown, scaler=replace(self.scaler, flagged=earlier.scaler.flagged))

    @cached_property
    def first_codes(self) -> Int64s:
        """Where each ID column's codes begin. That first code is the column's unknown ID."""
        return np.cumsum([0, *map(len, self.vocabularies.values())])[:-1]

    def encode(self, inputs: Inputs) -> Encoded:
        sizes = np.ones((len(inputs.numbers), len(self.vocabularies)), np.int64)
        columns = []
        for place, (name, vocabulary) in enumerate(self.vocabularies.items()):
            codes = vocabulary.encode(flat_ids(inputs.ids[name]))
            if is_id_list(inputs.ids[name].type):
                lengths = ids_per_row(inputs.ids[name])
                codes = np.insert(codes, np.cumsum(lengths)[lengths == 0], UNKNOWN)  # An empty list is one unknown ID.
                sizes[:, place] = np.maximum(lengths, 1)
            columns.append(codes + self.first_codes[place])
        bag_starts = (np.cumsum(sizes) - sizes.ravel()).reshape(sizes.shape)
        flat = np.empty(sizes.sum(), np.int64)
        for codes, starts, lengths in zip(columns, bag_starts.T, sizes.T, strict=True):
            flat[starts if len(codes) == len(starts) else _ranges(starts, lengths)] = codes
        return Encoded(flat, sizes, self.scaler.transform(_with_null_flags(inputs, self.nullable)))


def _with_null_flags(inputs: Inputs, nullable: list[str]) -> Array:
    flags = [is_missing(inputs.ids[name]) for name in nullable]
    return np.column_stack([inputs.numbers, *flags]) if flags else inputs.numbers


def _ranges(starts: Int64s, lengths: Int64s) -> Int64s:
    """The positions of several runs, one run after another.

    >>> _ranges(np.array([5, 0]), np.array([2, 3])).tolist()
    [5, 6, 0, 1, 2]
    """
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
