"""Clusters of an embedding's entities, and what sets each apart from the other entities."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from textwrap import indent
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from embedbank.aliases import Bools, Float64s, Int64s, Json
from embedbank.analysis.caching import cached_for
from embedbank.analysis.clustering import k_means
from embedbank.analysis.describing.traits import Traits, amount_text, sample_traits
from embedbank.analysis.features import EntityFeatures
from embedbank.analysis.neighbours.exact import unit
from embedbank.arguments import checked_methods
from embedbank.embeddings.versions import Version
from embedbank.errors import ConflictError, InputError
from embedbank.notebook import html_table
from embedbank.tables.buffers import frozen
from embedbank.tables.revisions import Table, find_table
from embedbank.tables.time_units import TIMESTAMP
from embedbank.tables.writing.adding import add_features

if TYPE_CHECKING:
    import pandas as pd

MAX_SEGMENTS = 100
_RESTARTS = 3
_TRAITS = 6
_VALUES_PER_COLUMN = 3
_NAMED_TRAITS = 3
_LEAST_STRENGTH = 0.1
_LEAST_Z = 4.5
"""Thousands of values are tried, so a difference must be this many standard errors before it is reported."""


@dataclass(frozen=True)
class Difference:
    """One way in which a segment differs from the other entities.

    Attributes:
        feature: A trait's name, such as "orders:mean price" or "orders:product".
        value: The value that the segment has more often, or None if the trait is an amount.
        inside: The segment's median amount, or the share of it that has the value.
        outside: The same for the other entities.
        strength: From 0 to 1: how much more often a member is above an outsider than below, or the reverse.
        text: The difference in a few words.
    """

    feature: str
    value: object
    inside: float
    outside: float
    strength: float
    text: str

    def __str__(self) -> str:
        if self.value is None:
            return f"{self.text} (median {amount_text(self.inside)}, others {amount_text(self.outside)})"
        return f"{self.text} ({self.inside:.0%}, others {self.outside:.0%})"


@dataclass(frozen=True)
class Segment:
    """A cluster: its `number`, its `size`, and its `differences` from the other entities, strongest first."""

    number: int
    size: int
    differences: list[Difference]

    @property
    def name(self) -> str:
        """The strongest differences, each of another trait."""
        texts = {one.feature: one.text for one in reversed(self.differences)}
        features = list(dict.fromkeys(one.feature for one in self.differences))[:_NAMED_TRAITS]
        return ", ".join(texts[feature] for feature in features) or "nothing in the tables sets it apart"

    def to_json(self) -> Json:
        return {"segment": self.number, "size": self.size, "name": self.name} | {
            "differences": [asdict(one) for one in self.differences]
        }


@checked_methods
class Segmentation:
    """An embedding's entities in segments. It prints as a table of the segments.

    Attributes:
        keys: The entities, as an Arrow array.
        numbers: Each entity's segment, from 0 for the largest.
        segments: Each segment's `number`, `size`, `name` and `differences`.
    """

    def __init__(self, ref: str, key: str, keys: pa.Array, numbers: Int64s, segments: list[Segment]) -> None:
        self.keys = keys
        self.numbers = numbers
        self.segments = segments
        self._ref = ref
        self._key = key

    def __repr__(self) -> str:
        lines = [f"<Segments of {self._ref}: {len(self.keys):,} entities>"]
        for number, size, differences in map(dict.values, self.describe()):
            lines += [f"{number}: {size:,} entities", indent(differences, "    ")]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return html_table(self.describe())

    def describe(self) -> list[Json]:
        """Describe the segments for people.

        Returns:
            A dict for each: its number, its size, and its differences as lines of text.
        """
        return [
            {"segment": one.number, "size": one.size, "set apart by": "\n".join(map(str, one.differences)) or one.name}
            for one in self.segments
        ]

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def to_arrow(self) -> pa.Table:
        """List each entity's segment.

        Returns:
            The embedding's key column, `segment` and `segment_name`.
        """
        names = pa.array([segment.name for segment in self.segments], pa.large_string()).take(self.numbers)
        return pa.table([self.keys, self.numbers, names], [self._key, "segment", "segment_name"])

    def to_pandas(self) -> "pd.DataFrame":
        """List each entity's segment.

        Returns:
            The columns of `to_arrow`, as a DataFrame.
        """
        return self.to_arrow().to_pandas()

    def summary(self) -> "pd.DataFrame":
        """List what sets each segment apart.

        Returns:
            A row for each difference: `segment`, `size`, `feature`, `value`, `inside`, `outside`, `strength`, `text`.
        """
        import pandas as pd

        columns = ["segment", "size", *Difference.__annotations__]
        rows = [(one.number, one.size, *vars(found).values()) for one in self.segments for found in one.differences]
        return pd.DataFrame(rows, columns=columns, dtype=object).astype(
            {"segment": int, "size": int, "inside": float, "outside": float, "strength": float}
        )


@checked_methods
class Segments(Segmentation):
    """The result of `Embedding.segments`: a `Segmentation` that can be saved in its store."""

    def __init__(self, version: Version, features: EntityFeatures, numbers: Int64s, segments: list[Segment]) -> None:
        super().__init__(version.ref, features.key, version.keys, numbers, segments)
        self._store = features.store
        self._time = features.time

    def save(self, name: str, *, owner: str | None = None) -> Table:
        """Store each entity's segment as a table of features, in place of any earlier segments of that name.

        The rows have the `time` for which the segments were found, so earlier rows of a training set never see them.

        Args:
            name: The table's name.
            owner: The team that owns it.

        Returns:
            The new revision.

        Raises:
            ConflictError: The name belongs to a table that does not hold segments.
        """
        rows = self.to_arrow().append_column("time", pa.array(np.full(len(self.keys), self._time), TIMESTAMP))
        existing = find_table(self._store, name)
        if existing is not None and existing.schema.names != rows.column_names:
            raise ConflictError(f"The table {name!r} holds something other than segments. Use another name.")
        options: Json = {"time": "time", "mode": "replace", "owner": owner, "description": f"Segments of {self._ref}"}
        return add_features(self._store, name, rows, key=self._key, **options)


def find_segments(version: Version, features: EntityFeatures, count: int) -> Segments:
    """Cluster the entities by the directions of their vectors, and describe each cluster from the tables."""
    if count > version.rows:
        raise InputError(f"{version.ref} has {version.rows:,} entities, which is too few for {count} segments.")

    def cluster() -> Int64s:
        return frozen(k_means(unit(version.vectors), count, restarts=_RESTARTS))

    numbers = cached_for(features.store, version, (Segments, count), cluster, 8 * version.rows)
    positions, traits = sample_traits(features, version)
    ranks = {name: _ranks(amounts) for name, amounts in traits.amounts.items()}
    segments = [
        Segment(number, int(size), _differences(traits, ranks, numbers[positions] == number))
        for number, size in enumerate(np.bincount(numbers))
    ]
    return Segments(version, features, numbers, segments)


def _differences(traits: Traits, ranks: dict[str, Float64s], inside: Bools) -> list[Difference]:
    if inside.all() or not inside.any():
        return []
    found = [one for name in traits.values for one in _commoner_values(name, traits, inside)]
    found += [one for name in ranks for one in _shifted_amount(name, traits.amounts[name], ranks[name], inside)]
    return sorted(found, key=lambda one: -one.strength)[:_TRAITS]


def _ranks(amounts: Float64s) -> Float64s:
    """Ranks from 1, with the mean rank for ties and NaN for NaN. Importing SciPy's `rankdata` would take 0.6 s.

    >>> _ranks(np.array([5, np.nan, 2, 5])).tolist()
    [2.5, nan, 1.0, 2.5]
    """
    _, places, counts = np.unique(amounts, return_inverse=True, return_counts=True)
    return np.where(np.isnan(amounts), np.nan, (counts.cumsum() - (counts - 1) / 2)[places])


def _shifted_amount(name: str, amounts: Float64s, ranks: Float64s, inside: Bools) -> Iterator[Difference]:
    """Yield the amount if a Mann-Whitney test finds it higher or lower inside the segment."""
    known = ~np.isnan(amounts)
    ours = known & inside
    theirs = known & ~inside
    if not ours.any() or not theirs.any():
        return
    gap = ranks[ours].mean() - ranks[theirs].mean()
    error = ranks[known].std() * np.sqrt(1 / ours.sum() + 1 / theirs.sum())
    strength = float(2 * abs(gap) / known.sum())
    if abs(gap) > _LEAST_Z * error and strength >= _LEAST_STRENGTH:
        medians = float(np.median(amounts[ours])), float(np.median(amounts[theirs]))
        yield Difference(name, None, *medians, strength, f"{'high' if gap > 0 else 'low'} {name}")


def _commoner_values(name: str, traits: Traits, inside: Bools) -> Iterator[Difference]:
    """Yield the values that most clearly a larger share of the segment has than of the other entities."""
    values = traits.values[name]
    holders = values.holders()
    members = np.bincount(values.codes, inside[values.entities], len(holders))
    ours = members / inside.sum()
    theirs = (holders - members) / (~inside).sum()
    # On the arcsine scale a share's error does not depend on its size, so rare values are not overrated.
    z = 2 * (np.arcsin(np.sqrt(ours)) - np.arcsin(np.sqrt(theirs))) / np.sqrt(1 / inside.sum() + 1 / (~inside).sum())
    strengths = np.where(z > _LEAST_Z, ours - theirs, 0)
    for code in np.argsort(-strengths, kind="stable")[:_VALUES_PER_COLUMN]:
        if strengths[code] >= _LEAST_STRENGTH:
            value = values.distinct[code].as_py()
            shares = float(ours[code]), float(theirs[code])
            text = f"{name} has {value!r}" if traits.free_text[name] else f"{name} = {value}"
            yield Difference(name, value, *shares, float(strengths[code]), text)
