"""The analyst's methods of `Embedding`. Each is a function whose first parameter is the embedding."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import pyarrow as pa

from embedbank.aliases import Keys
from embedbank.analysis.describing.segments import MAX_SEGMENTS, Segments, find_segments
from embedbank.analysis.describing.why import Shared, shared_traits
from embedbank.analysis.features import EntityFeatures, Show, Where
from embedbank.analysis.lookalikes import fit_directions, search
from embedbank.arguments import Between, Count
from embedbank.embeddings.lookup import FOUND
from embedbank.embeddings.versions import to_vector_column
from embedbank.errors import InputError, NotFoundError, warn
from embedbank.joins.training_sets.result import TrainingSet
from embedbank.tables.buffers import nullable
from embedbank.tables.frames import to_frame
from embedbank.tables.keys import as_keys

if TYPE_CHECKING:
    import pandas as pd

    from embedbank.analysis.embedding import Embedding


def lookalikes(
    embedding: "Embedding",
    seeds: Keys,
    k: Count = 100,
    *,
    where: Where | None = None,
    show: Show = (),
) -> "pd.DataFrame":
    """Find the entities that are most like a set of seeds, such as your best customers.

    If the seeds fall into several groups, each group gets a share of the result in proportion to its size.

    Args:
        seeds: A list, array or column of keys. Those that the version lacks are left out, with a warning.
        k: How many entities to find.
        where: Conditions on their features, as for `neighbours`.
        show: Features to add as columns, as for `neighbours`.

    Returns:
        A DataFrame of `rank` (from 1), `key`, `score` and the shown features. It never holds a seed. The score is the
        cosine between the entity and the direction that marks its group of seeds.

    Raises:
        NotFoundError: The version has none of the seeds.
        InputError: There are no seeds, or a feature is unknown.
    """
    rows, unknown = lookalike_rows(embedding, embedding.features, seeds, k, where, show)
    if unknown:
        warn(f"{unknown:,} of the seeds are unknown to {embedding.ref}, and were left out.")
    return to_frame(rows)


def lookalike_rows(
    embedding: "Embedding",
    features: EntityFeatures,
    seeds: Keys,
    k: int,
    where: Mapping[Any, object] | None,
    show: Show,
) -> tuple[pa.Table, int]:
    """Return the rows of `lookalikes` from the tables that `features` may see, and the number of unknown seeds."""
    version = embedding.require_version()
    asked = as_keys(seeds, embedding.key).drop_null().unique().sort()
    if not len(asked):
        raise InputError("Look-alikes need at least one seed.")
    looked_up = embedding.lookup(asked)
    known = looked_up.codes == FOUND
    if not known.any():
        raise NotFoundError(f"{embedding.ref} knows none of the seeds, such as {asked[0].as_py()!r:.200}.")
    directions = fit_directions(looked_up.vectors[known], version.vectors)
    allowed = features.allowed(where, version) if where else None
    found = search(embedding.index(), directions, k, version.positions(asked).astype(np.int64), allowed)
    keys = version.keys.take(nullable(found.positions))
    columns = {"rank": nullable(np.arange(1, len(keys) + 1)), "key": keys, "score": nullable(found.scores)}
    return pa.table(columns | (features.values(show, keys) if show else {})), int(np.count_nonzero(~known))


def segments(embedding: "Embedding", count: Annotated[int, Between(2, MAX_SEGMENTS)] = 8) -> Segments:
    """Cluster the entities, and say from the store's features and events what sets each cluster apart.

    Args:
        count: The number of segments.

    Returns:
        `Segments`, with `to_pandas()` for each entity's segment, `summary()` and `save(name)`.

    Raises:
        InputError: There are fewer entities than segments.
    """
    return find_segments(embedding.require_version(), embedding.features, count)


def why(embedding: "Embedding", first: Keys, second: Keys, k: Count = 10) -> "pd.DataFrame":
    """Say what two entities have in common, from the store's features and events.

    Args:
        first: One key.
        second: Another key.
        k: The most things to list.

    Returns:
        A DataFrame of `feature`, what both have `in_common`, and the `share` of all entities that have that value or
        an amount between theirs. The rarest comes first.

    Raises:
        NotFoundError: The version lacks a key.
    """
    import pandas as pd

    return pd.DataFrame(why_rows(embedding, embedding.features, first, second, k), columns=list(Shared.__annotations__))


def why_rows(embedding: "Embedding", features: EntityFeatures, first: Keys, second: Keys, k: int) -> list[Shared]:
    """Return the rows of `why` from the tables that `features` may see."""
    version = embedding.require_version()
    positions = np.concatenate([embedding.positions(first), embedding.positions(second)])
    if len(positions) != 2 or positions[0] == positions[1]:
        raise InputError("why compares two different entities, so give one key for each.")
    return shared_traits(version, features, version.keys.take(nullable(positions)), k)


def head(embedding: "Embedding", n: Annotated[int, Between(0)] = 5) -> "pd.DataFrame":
    """Show the first entities.

    Args:
        n: How many.

    Returns:
        The first rows of `to_pandas`.
    """
    version = embedding.require_version()
    vectors = {embedding.name: to_vector_column(version.vectors[:n])}
    return TrainingSet(pa.table({embedding.key: version.keys[:n]}), vectors, {}).to_pandas()


def to_pandas(embedding: "Embedding") -> "pd.DataFrame":
    """Convert to pandas.

    Returns:
        A row for each entity: its key, then the vector of "user" as the columns "user_0", "user_1" and so on.
    """
    return head(embedding, len(embedding))
