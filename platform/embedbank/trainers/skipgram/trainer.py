"""`skipgram`: word2vec's skip-gram with negative sampling, over event sequences, lists of IDs or words."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank import progress
from embedbank.aliases import Float32s, Int32s, Int64s
from embedbank.arguments import Between, as_tuple
from embedbank.embeddings.versions import Version
from embedbank.errors import InputError
from embedbank.learning.columns import decoded, is_id_list
from embedbank.learning.id_lists import flat_ids, row_of_each_id
from embedbank.learning.vocabulary import UNKNOWN, Vocabulary
from embedbank.tables.sorting import counting_sort
from embedbank.trainers.options import Dim, MinCount, Share, TrainerOptions, default_dimension
from embedbank.trainers.protocol import Learned, TooLittleData, TrainingData
from embedbank.trainers.skipgram.kernel import skipgram_epoch

NOISE_POWER = 0.75
"""As in word2vec."""
ENOUGH_TOKENS = 1_000_000
"""Without `epochs`, small data gets more than five, until about this many tokens have gone by."""
LATER_RATE = 0.25
"""A backfill's later cut-offs see mostly new tokens. At the full learning rate they would forget the old ones."""
NOT_A_WORD = r"[^\pL\pM\pN_]+"

Size = Annotated[int, Between(1, 10_000)]


@dataclass(frozen=True)
class _Sequences:
    """Tokens in reading order, each with the number of its sequence and of the row that it came from."""

    tokens: pa.Array
    sequences: Int64s
    rows: Int64s


@dataclass
class _State:
    """What a backfill keeps between cut-offs: both layers' weights, and how many of the first vectors are frozen."""

    weights: tuple[Float32s, Float32s] | None = None
    frozen: int = 0


@dataclass(frozen=True, kw_only=True)
class Skipgram(TrainerOptions):
    """Keys are near if they occur near the same keys.

    The sequences are the events of each `context` value in time order, or the words of each `text`, or the lists that
    the key column holds. docs/embeddings.md explains each option.
    """

    dim: Dim | None = None
    context: str | None = None
    text: str | None = None
    window: Size = 5
    negatives: Size = 5
    epochs: Size | None = None
    min_count: MinCount = 1
    sample: Share = 1e-3
    learning_rate: Share = 0.1
    """Four times word2vec's, which gave worse neighbours on all the event logs of docs/defaults.md."""
    freeze: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.context and self.text:
            raise InputError("skipgram takes context (whose events make a sequence) or text (words), not both.")

    @property
    def reads(self) -> tuple[str, ...]:
        return as_tuple(self.context or self.text)

    def fit(self, data: TrainingData, start: Version | None) -> Learned:
        read = self._sequences(data)
        vocabulary = self._vocabulary(read, start)
        codes = vocabulary.encode(read.tokens)
        kept = (codes != UNKNOWN) & (read.sequences >= 0)
        tokens = (codes[kept] - 1).astype(np.int32)
        sequences = read.sequences[kept]
        counts = np.bincount(tokens, minlength=len(vocabulary.values))
        if len(counts) < 2 or counts.max() < 2 or not np.any(sequences[1:] == sequences[:-1]):
            raise TooLittleData(
                f"skipgram found no two values of {data.key!r} in one sequence, or none that occurs "
                f"{max(2, self.min_count)} times or more. Check key, and context or text, or lower min_count."
            )

        random = data.random()
        state = data.state(_State)
        if state.weights is None and start and self.freeze:
            state.frozen = len(start.keys)
        vectors, outputs = self._starting_weights(state, start, len(vocabulary.values), random)
        # A backfill trains on each new token, and on as many old ones so that old keys move along with the rest.
        new = read.rows[kept] >= data.seen
        chances = np.where(new, 1, min(1, new.sum() / max(1, len(new) - new.sum()))).astype(np.float32)
        epochs = self.epochs or int(np.clip(ENOUGH_TOKENS // len(tokens), 5, 50))
        rate = self.learning_rate * (LATER_RATE if data.seen else 1)
        rates = np.linspace(rate, rate / 250, epochs + 1)
        inputs = (tokens, sequences, chances, self._keep_chances(counts), _noise_table(counts), vectors, outputs)
        losses = []
        with progress.task("Training", total=epochs) as advance:
            for first, last in pairwise(rates):
                seed = int(random.integers(1, 2**62))
                losses.append(skipgram_epoch(*inputs, self.window, self.negatives, state.frozen, first, last, seed))
                advance()
        if not np.isfinite(vectors).all():
            raise InputError("Training diverged: the vectors are not finite. Lower learning_rate.")
        state.weights = (vectors, outputs)
        curves = {"epoch": list(range(1, epochs + 1)), "train": losses}
        return Learned(vocabulary.values, vectors, info={"curves": curves})

    def _vocabulary(self, read: _Sequences, start: Version | None) -> Vocabulary:
        """The keys of `start`, then the frequent keys that stand next to another. A lone key would learn nothing."""
        frequent, codes = Vocabulary.coding(read.tokens, min_count=self.min_count)
        kept = (codes != UNKNOWN) & (read.sequences >= 0)
        codes = codes[kept]
        adjacent = (np.diff(read.sequences[kept]) == 0) & (np.diff(codes) != 0)
        paired = np.zeros(len(frequent), bool)
        paired[codes[1:][adjacent]] = True
        paired[codes[:-1][adjacent]] = True
        learnable = frequent.values.filter(paired[1:])
        return Vocabulary(learnable) if start is None else Vocabulary(start.keys).extended(learnable)

    def _sequences(self, data: TrainingData) -> _Sequences:
        if self.text:
            text = pc.utf8_lower(decoded(data.rows[self.text]).cast(pa.large_string()))
            words = pc.split_pattern_regex(text, NOT_A_WORD)
            tokens = flat_ids(words)
            rows = row_of_each_id(words)
            return _Sequences(pc.if_else(pc.equal(tokens, ""), None, tokens), rows, rows)
        column = data.rows[data.key]
        tokens = flat_ids(column)
        rows = row_of_each_id(column)
        if self.context is None:
            if not is_id_list(column.type):
                raise InputError("skipgram needs context (the column whose events make a sequence) or text (words).")
            return _Sequences(tokens, rows, rows)
        groups = decoded(data.rows[self.context]).dictionary_encode().indices.fill_null(-1).to_numpy()[rows]
        order = np.arange(len(rows))
        if data.times is not None and np.any(data.times[1:] < data.times[:-1]):
            order = np.argsort(data.times[rows], kind="stable")
        order = order[counting_sort(groups[order] + 1, int(groups.max(initial=0)) + 2)[0]]
        return _Sequences(tokens.take(order), groups[order].astype(np.int64), rows[order])

    def _starting_weights(
        self, state: _State, start: Version | None, size: int, random: np.random.Generator
    ) -> tuple[Float32s, Float32s]:
        dim = start.dim if start else self.dim or max(16, default_dimension(size))
        vectors = (random.random((size, dim), np.float32) - np.float32(0.5)) / np.float32(dim)
        outputs = np.zeros_like(vectors)
        if state.weights is not None:
            for new, old in zip((vectors, outputs), state.weights, strict=True):
                new[: len(old)] = old
        elif start is not None:
            vectors[: len(start.keys)] = start.vectors
        return vectors, outputs

    def _keep_chances(self, counts: Int64s) -> Float32s:
        """word2vec's thinning of frequent tokens. With few keys all are frequent, so it starts above the mean count."""
        if not self.sample:
            return np.ones(len(counts), np.float32)
        excess = counts.clip(1) / max(self.sample * counts.sum(), counts.sum() / np.count_nonzero(counts))
        return ((np.sqrt(excess) + 1) / excess).astype(np.float32)


def _noise_table(counts: Int64s) -> Int32s:
    """Tokens repeated in proportion to a power of their counts, so that a uniform draw gives a negative sample."""
    shares = np.cumsum(counts**NOISE_POWER)
    ends = np.round(shares / shares[-1] * max(2**16, 8 * len(counts))).astype(np.int64)
    return np.repeat(np.arange(len(counts), dtype=np.int32), np.diff(ends, prepend=0))
