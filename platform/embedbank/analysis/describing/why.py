"""What two entities have in common, with the rarest things first."""

from collections.abc import Iterator
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.analysis.describing.traits import Traits, amount_text, read_traits, sample_traits
from embedbank.analysis.features import EntityFeatures
from embedbank.embeddings.versions import Version

_COMMONEST_VALUE = 0.5
_WIDEST_RANGE = 0.1
"""A value that over half of all entities have says nothing, nor do amounts with over a tenth of them in between."""


class Shared(TypedDict):
    """A trait, what both entities have `in_common`, and the `share` of all entities of which that is true."""

    feature: str
    in_common: str
    share: float


def shared_traits(version: Version, features: EntityFeatures, pair: pa.Array, k: int) -> list[Shared]:
    """List up to `k` things that the two entities of `pair` share. The traits take turns, so none fills the list."""
    _, everyone = sample_traits(features, version)
    both = read_traits(features, pair, like=everyone)
    lists = [*_close_amounts(both, everyone), *_same_values(both, everyone, k)]
    in_turn = sorted((turn, one["share"], at) for at, some in enumerate(lists) for turn, one in enumerate(some))
    return sorted((lists[at][turn] for turn, _, at in in_turn[:k]), key=lambda one: one["share"])


def _close_amounts(both: Traits, everyone: Traits) -> Iterator[list[Shared]]:
    for name, (first, second) in both.amounts.items():
        if np.isnan(first + second):
            continue
        amounts = everyone.amounts[name]
        between = np.count_nonzero((amounts >= min(first, second)) & (amounts <= max(first, second)))
        share = _share(int(between), everyone)
        if share <= (_COMMONEST_VALUE if first == second else _WIDEST_RANGE):
            text = " and ".join(dict.fromkeys(map(amount_text, (first, second))))
            yield [Shared(feature=name, in_common=text, share=share)]


def _same_values(both: Traits, everyone: Traits, k: int) -> Iterator[list[Shared]]:
    for name, values in both.values.items():
        common = values.distinct.filter(values.holders() == 2)
        usual = everyone.values[name]
        codes = pc.index_in(common, usual.distinct).fill_null(-1).to_numpy()
        holders = np.append(usual.holders(), 0)[codes]
        rarest = np.argsort(holders, kind="stable")[:k]
        found = [
            Shared(feature=name, in_common=str(common[at].as_py()), share=_share(holders[at], everyone))
            for at in rarest
        ]
        yield [one for one in found if one["share"] <= _COMMONEST_VALUE]


def _share(holders: int, everyone: Traits) -> float:
    """A sample may lack the pair itself, so at least those two are counted."""
    return max(int(holders), 2) / max(everyone.count, 2)
