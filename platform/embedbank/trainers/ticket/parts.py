"""Choosing how each column of a ticket is read, and fitting the parts of its vector without labels."""

from dataclasses import dataclass
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.embeddings.versions import Version, to_matrix
from embedbank.joins.encoders.columns import CategoryColumn
from embedbank.joins.encoders.reading import snapshot
from embedbank.joins.encoders.ticket_parts import (
    Category,
    IdVectors,
    Meaning,
    Number,
    Part,
    Vector,
    Words,
    bucket_of,
    hashed_values,
    joined_text,
)
from embedbank.joins.resolved import VectorsJoin
from embedbank.joins.windows.aggregates import as_floats
from embedbank.learning.columns import decoded, is_numeric
from embedbank.tables.arrays import is_text
from embedbank.tables.definition import is_vector
from embedbank.tables.revisions import Table
from embedbank.text.detection import FEWEST_TEXTS, is_free_text
from embedbank.text.hashing import TermWeights, term_counts
from embedbank.text.pretrained import TextModel, unit_length

CODE_WIDTH = 512
"""The values that categories share. Unrelated codes then have a cosine of about 1 / sqrt(512), which is 0.04."""
WORDS_WIDTH = 1024
WORDS_WIDTH_BESIDE_A_MODEL = 640
"""Words need more room than categories, since their overlaps are smaller. With the default model this makes 1,024."""
TEXT_SHARE = 0.75
"""Without labels, text makes up this much of a similarity, and the other columns share the rest equally."""
WORDS_SHARE = 0.3
"""The words' share of the text, beside a model. They catch names and codes that it blurs. On banking77's training
queries this share cost the model nothing in finding the same intent, and a half cost four points."""
_RECURRING = 5
"""A value seen this many times has half the weight that its rarity alone would give it, since it may be noise.
Chosen on the incident log's tickets before May, where plain inverse frequency did worse than none."""
_QUANTILES = 65


@dataclass(frozen=True)
class Inputs:
    """What a ticket's vector may be made of.

    Attributes:
        columns: All the table's columns that may be read.
        text: Those that the caller called text.
        embeddings: The embeddings of its IDs.
        ignored: The columns that serve only to look those up.
        is_whole_row: False for the method `text`, which learns nothing from the rows. It reads words only if it has no
            model, and then weighs them all alike.
    """

    table: Table
    key: str
    columns: list[str]
    text: list[str]
    model: TextModel | None
    embeddings: list[VectorsJoin]
    ignored: set[str]
    is_whole_row: bool


class Roles(TypedDict):
    """How the columns are read. It decides the axes, so a retrain keeps it."""

    text: list[str]
    categories: list[str]
    numbers: list[str]
    vectors: list[str]


def choose_roles(inputs: Inputs, rows: pa.Table) -> Roles:
    """Leave out a column that is empty, and an ID that never recurs."""
    roles = Roles(text=list(inputs.text), categories=[], numbers=[], vectors=[])
    for name in inputs.columns:
        values = decoded(rows[name]).drop_null()
        is_id = name in inputs.table.definition.keys
        if name in inputs.text or name in inputs.ignored or not len(values):
            continue
        if is_vector(values.type):
            roles["vectors"].append(name)
        elif is_numeric(values.type) and not is_id:
            roles["numbers"].append(name)
        elif not is_id and looks_like_text(values):
            roles["text"].append(name)
        elif len(values.unique()) < len(values):
            roles["categories"].append(name)
    return roles


def looks_like_text(values: pa.Array) -> bool:
    """Whether a column is free text. In a table too small to judge, phrases that seldom recur are."""
    if not is_text(values.type):
        return False
    distinct = values.unique()
    if len(distinct) >= FEWEST_TEXTS:
        return is_free_text(values)
    return bool(2 * len(distinct) > len(values) and np.mean(pc.count_substring(distinct, " ").to_numpy()) >= 2)


def fit_parts(inputs: Inputs, roles: Roles, rows: pa.Table, copied: list[Version], as_of: int) -> list[Part]:
    """Fit the parts on `rows`. `copied` has the version of each of `inputs.embeddings` that `as_of` may see."""
    text = roles["text"]
    model = inputs.model
    width = CODE_WIDTH if not text else WORDS_WIDTH if model is None else WORDS_WIDTH_BESIDE_A_MODEL
    parts: list[Part] = []
    if text and model is not None:
        parts.append(Meaning(text, model.dim, model.name, model.digest))
    if text and (model is None or inputs.is_whole_row):
        counted = rows if inputs.is_whole_row else rows[:0]
        parts.append(Words(text, width, TermWeights.fit(term_counts(joined_text(counted, text)))))
    parts += [_fit_category(name, rows[name], width) for name in roles["categories"]]
    parts += [_fit_number(name, decoded(rows[name])) for name in roles["numbers"]]
    parts += [_fit_vector(name, decoded(rows[name])) for name in roles["vectors"]]
    return parts + [
        _copy_vectors(join, version, as_of) for join, version in zip(inputs.embeddings, copied, strict=True)
    ]


def default_weights(parts: list[Part]) -> list[float]:
    """Each part's share of a similarity, where no labels say otherwise."""
    kinds = [type(part) for part in parts]
    others = len(parts) - kinds.count(Meaning) - kinds.count(Words)
    of_text: dict[type, float] = {Meaning: TEXT_SHARE, Words: TEXT_SHARE}
    if Meaning in kinds and Words in kinds:
        of_text = {Meaning: TEXT_SHARE * (1 - WORDS_SHARE), Words: TEXT_SHARE * WORDS_SHARE}
    weights = [of_text[kind] if kind in of_text else (1 - TEXT_SHARE) / others for kind in kinds]
    return [weight / sum(weights) for weight in weights]


def part_name(part: Part) -> str:
    if isinstance(part, IdVectors):
        return f"{part.columns[0]} in {part.embedding}"
    kind = " (meaning)" if isinstance(part, Meaning) else " (words)" if isinstance(part, Words) else ""
    return ", ".join(part.columns) + kind


def _fit_category(name: str, column: pa.ChunkedArray, width: int) -> Category:
    hashes, numbers = hashed_values(column, name, width)
    buckets, counts = np.unique(bucket_of(hashes)[numbers[numbers >= 0]], return_counts=True)
    seen = np.append(counts, 0) + 1
    squares = np.log((len(column) + 2) / seen) * seen / (seen + _RECURRING)
    typical = np.log(2 + len(column)) / 3
    return Category([name], width, buckets.astype(np.int32), np.sqrt(squares / typical).astype(np.float32))


def _fit_number(name: str, column: pa.Array) -> Number:
    values = as_floats(column)
    values = values[np.isfinite(values)]
    shares = np.linspace(0, 1, _QUANTILES)
    quantiles, ties = np.unique(np.quantile(values if len(values) else [0.0], shares), return_inverse=True)
    return Number([name], quantiles, np.bincount(ties, shares) / np.bincount(ties))


def _fit_vector(name: str, column: pa.Array) -> Vector:
    matrix = to_matrix(column)
    matrix = matrix[np.isfinite(matrix).all(axis=1)]
    return Vector([name], (matrix.sum(axis=0, dtype=np.float64) / max(1, len(matrix))).astype(np.float32))


def _copy_vectors(join: VectorsJoin, version: Version, as_of: int) -> IdVectors:
    key = join.embedding.key
    stored = snapshot(version, key, as_of - 1) if version.is_encoder else version
    vectors = unit_length(stored.vectors - stored.vectors.mean(axis=0)).astype(np.float16)
    return IdVectors([join.key], join.embedding.name, CategoryColumn(key, stored.keys.to_pylist()), vectors)
