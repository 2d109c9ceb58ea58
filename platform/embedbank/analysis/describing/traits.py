"""What the tables say about some entities at one time: amounts to compare, and values that each has or lacks."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Float64s, Int64s
from embedbank.analysis.caching import cached_for
from embedbank.analysis.clustering import sample_rows
from embedbank.analysis.features import EntityFeatures
from embedbank.embeddings.versions import Version
from embedbank.joins.windows.aggregates import as_floats
from embedbank.joins.windows.timeline import Timeline
from embedbank.tables.keys import contiguous
from embedbank.tables.matching import match
from embedbank.tables.revisions import STATIC, Table
from embedbank.tables.time_units import DAY, SECOND
from embedbank.tables.times import now
from embedbank.text.detection import is_free_text

_MOST_ENTITIES = 20_000
_MOST_EVENTS = 3_000_000
"""All entities are described by a sample of at most this many, with about this many events among them."""
_FEWEST_ENTITIES = 1_000
_CACHED_FOR = 600 * SECOND


@dataclass(frozen=True)
class Values:
    """Which entity has which of a column's `distinct` values, as pairs of positions. No pair comes twice."""

    distinct: pa.Array
    entities: Int64s
    codes: Int64s

    def holders(self) -> Int64s:
        """Count the entities that have each value."""
        return np.bincount(self.codes, minlength=len(self.distinct))


@dataclass
class Traits:
    """Traits of `count` entities at `time`, by names such as "orders:mean price".

    An amount is NaN where it is unknown. The values of the columns in `free_text` are their words.
    """

    count: int
    time: int
    free_text: dict[str, bool] = field(default_factory=dict)
    amounts: dict[str, Float64s] = field(default_factory=dict)
    values: dict[str, Values] = field(default_factory=dict)


def read_traits(features: EntityFeatures, keys: pa.Array, like: Traits | None = None) -> Traits:
    """Read these entities' traits from every table that has their key and may be seen, comparably with `like`."""
    traits = Traits(len(keys), features.time) if like is None else Traits(len(keys), like.time, dict(like.free_text))
    for table in features.tables():
        add = _add_events if table.definition.kind == "events" and table.definition.time else _add_row
        add(traits, table, features.key, keys, traits.time)
    return traits


def sample_traits(features: EntityFeatures, version: Version) -> tuple[Int64s, Traits]:
    """Return the positions of a sample of the version's entities, and their traits. These are cached."""
    tables = features.tables()
    rows_each = max(1, sum(table.rows for table in tables)) / max(1, version.rows)
    positions = sample_rows(version.rows, int(np.clip(_MOST_EVENTS / rows_each, _FEWEST_ENTITIES, _MOST_ENTITIES)))
    moment = ("now", now() // _CACHED_FOR) if features.at is None else features.at
    key = (Traits, moment, *((table.ref, table.digest) for table in tables))
    size = 16 * int(len(positions) * rows_each) * sum(len(table.schema) for table in tables)
    return positions, cached_for(
        features.store, version, key, lambda: read_traits(features, version.keys.take(positions)), size
    )


def _add_row(traits: Traits, table: Table, key: str, keys: pa.Array, time: int) -> None:
    """Add the columns of each entity's current row."""
    picked = match(table, (key,), [keys], np.full(len(keys), time)).picked
    for name in table.feature_columns:
        column = picked.column(name)
        if _is_amount(column.type):
            traits.amounts[f"{table.name}:{name}"] = _finite(column)
        elif pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            seconds = _finite(column.cast(pa.timestamp("s"), safe=False).cast(pa.int64()))
            traits.amounts[f"{table.name}:days since {name}"] = (time // SECOND - seconds) / (DAY // SECOND)
        else:
            _add_values(traits, f"{table.name}:{name}", column, np.arange(len(keys)))


def _add_events(traits: Traits, table: Table, key: str, keys: pa.Array, time: int) -> None:
    """Add each entity's number of events, their recency, their means, and the values that occur in them."""
    timeline = Timeline(table, (key,), [keys], np.full(len(keys), STATIC), np.full(len(keys), time))
    events = timeline.events.known_by(time)
    counts = np.diff(events.starts)
    owners = np.arange(len(keys)).repeat(counts)
    idle = np.full(len(keys), np.nan)
    idle[counts > 0] = (time - events.times[events.starts[1:][counts > 0] - 1]) / DAY
    traits.amounts[f"{table.name}:rows"] = counts.astype(np.float64)
    traits.amounts[f"{table.name}:days since the last"] = idle
    other_ids = [name for name in table.definition.keys if name != key]
    for name in [*other_ids, *table.feature_columns]:
        column = timeline.column(name, events)
        if name in other_ids or not _is_amount(column.type):
            _add_values(traits, f"{table.name}:{name}", column, owners)
            continue
        numbers = _finite(column)
        given = ~np.isnan(numbers)
        with np.errstate(invalid="ignore"):
            means = np.bincount(owners[given], numbers[given], len(keys)) / np.bincount(owners, given, len(keys))
        traits.amounts[f"{table.name}:mean {name}" if counts.max(initial=0) > 1 else f"{table.name}:{name}"] = means


def _add_values(traits: Traits, name: str, column: pa.Array, owners: Int64s) -> None:
    """Add a column of IDs, text or booleans, or of lists of those. Other types say nothing that entities share."""
    if name not in traits.free_text:
        traits.free_text[name] = is_free_text(column)
    if traits.free_text[name]:
        column = _words(column)
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        owners = owners[pc.list_parent_indices(column).to_numpy()]
        column = pc.list_flatten(column)
    if not (pa.types.is_integer(column.type) or column.type in (pa.string(), pa.large_string(), pa.bool_())):
        return
    encoded = contiguous(column).dictionary_encode()
    codes = encoded.indices.fill_null(-1).to_numpy()
    width = max(1, len(encoded.dictionary))
    pairs = np.unique(owners[codes >= 0] * width + codes[codes >= 0])
    traits.values[name] = Values(encoded.dictionary, *np.divmod(pairs, width))


def _words(texts: pa.Array) -> pa.Array:
    """Split texts into lists of lower-case words. Chinese has no spaces, so each of its characters is a word."""
    spaced = pc.replace_substring_regex(pc.utf8_lower(texts), r"(\p{Han})", r" \1 ")
    return pc.utf8_split_whitespace(pc.utf8_trim_whitespace(pc.replace_substring_regex(spaced, r"[^\pL\pM\pN']+", " ")))


def _is_amount(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def _finite(column: pa.Array) -> Float64s:
    numbers = as_floats(column)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def amount_text(amount: float) -> str:
    """Spell an amount with three digits or more, and without an exponent unless it is tiny.

    >>> amount_text(12345.6), amount_text(0.12345)
    ('12,346', '0.123')
    """
    return f"{amount:,.0f}" if abs(amount) >= 100 else f"{amount:.3g}"
