"""`supervised`: the ID embeddings of a network that is trained to predict labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedbank.embeddings.versions import Version
from embedbank.errors import InputError
from embedbank.learning.labels import Labels
from embedbank.learning.leakage.label_sets import fingerprint
from embedbank.learning.preprocessing import UNKNOWN, Vocabulary, numbers
from embedbank.tables.writing.adding import names
from embedbank.trainers.advice import check_embeddable
from embedbank.trainers.backfill.chain import linked, links
from embedbank.trainers.protocol import Learned, TooLittleData, TrainingData
from embedbank.trainers.sources import known_labels, label_data
from embedbank.trainers.supervised.examples import Examples
from embedbank.trainers.supervised.initialisation import can_continue, continued_network, new_network
from embedbank.trainers.supervised.inputs import Inputs, members
from embedbank.trainers.supervised.network import Network
from embedbank.trainers.supervised.settings import LARGEST_UNASKED_DIM, Settings

FIRST_SEARCHED_DIM = 8
SEARCH_GAIN = 2e-3
"""The share by which validation loss must fall for a doubled dimension to be worth it."""
NO_GAIN = 0.005
LEAST_GROWTH = 0.1
FEWEST_NEW_LABELS = 1000


def fit_network(
    labels: Labels,
    *,
    ids: Sequence[str],
    features: Sequence[str] = (),
    settings: Settings | None = None,
    seed: int = 0,
    starts: dict[str, Version] | None = None,
) -> Network:
    """Train one network on all of these labels. A column in `starts` begins with that version's vectors."""
    from embedbank.trainers.supervised.epochs import Lesson, fit_epochs

    settings = settings or Settings()
    inputs = Inputs.fit(labels.rows, ids, features, settings)
    if not inputs.vocabularies:
        raise InputError("The embedding network needs at least one ID or category column. Name one in ids.")

    def fit(shaped: Settings) -> Network:
        random = np.random.default_rng(seed)
        network = new_network(labels, inputs, ids, shaped, random, starts or {})
        examples = Examples.of(labels, network, shaped).take(_newest_last(labels))
        return fit_epochs(network, Lesson(examples, len(labels), np.ones(len(labels), bool)), shaped, random)

    if settings.dim != "search" or starts:
        return fit(settings)
    dim, best = FIRST_SEARCHED_DIM, fit(replace(settings, dim=FIRST_SEARCHED_DIM))
    tried: dict[str, list[float]] = {"searched_dim": [dim], "searched_validation": [min(best.curves["validation"])]}
    while (dim := 2 * dim) <= LARGEST_UNASKED_DIM:
        network = fit(replace(settings, dim=dim))
        tried["searched_dim"].append(dim)
        tried["searched_validation"].append(min(network.curves["validation"]))
        if tried["searched_validation"][-1] > tried["searched_validation"][-2] * (1 - SEARCH_GAIN):
            break
        best = network
    return replace(best, curves=best.curves | tried)


def _newest_last(labels: Labels) -> NDArray[np.int64]:
    """The labels in order of time. Static ones are shuffled, the same way whatever the seed."""
    if labels.times is None:
        return np.random.default_rng(0).permutation(len(labels))
    return np.argsort(labels.times, kind="stable")


@dataclass(frozen=True)
class _Checkpoint:
    """The last network whose layers were trained, and how many of the labels, from the first, it has learned from."""

    network: Network
    rows: int


def _continue(base: _Checkpoint, data: TrainingData, labels: Labels, inputs: Inputs, settings: Settings) -> Network:
    """Learn from the labels since the checkpoint, and from the old labels of IDs that have just earned a row.

    Layers trained on a few labels at a time drift, so until there are enough only the vectors learn. All labels are
    gone over again if none is new, and each time their number doubles while the network has found next to nothing.
    """
    from embedbank.trainers.supervised.epochs import Lesson, fit_epochs, fit_vectors

    random, count = data.random(), len(labels)
    network = continued_network(base.network, labels, inputs, settings, random)
    examples = Examples.of(labels, network, settings)
    untrained = np.concatenate([table.evidence == 0 for table in network.tables.values()])
    new = np.arange(count) >= base.rows
    new[np.repeat(np.arange(count), examples.encoded.sizes.sum(axis=1))[untrained[examples.encoded.codes]]] = True
    lost = base.network.gain < NO_GAIN and base.rows.bit_length() < count.bit_length()
    order = _newest_last(labels)
    if not lost and base.rows < count:
        order = order[new[order]]
    lesson = Lesson(examples.take(order), count, new[order], warm=not lost)

    few = 0 < count - base.rows < max(LEAST_GROWTH * count, min(FEWEST_NEW_LABELS, count / 2))
    if few and not lost and network.heads == base.network.heads:
        return replace(fit_vectors(network, lesson, settings, random), curves=base.network.curves)
    network = fit_epochs(network, lesson, settings, random)
    data.memory["checkpoint"] = _Checkpoint(network, count)
    return network


@dataclass(frozen=True, kw_only=True)
class Supervised(Settings):
    """Vectors that help a network to predict the labels' targets."""

    @property
    def reads(self) -> tuple[str, ...]:
        return (*names(self.weight), *names(self.offset))

    def fit(self, data: TrainingData, start: Version | None) -> Learned:
        labels = known_labels(data, "supervised")
        if start is None:
            check_embeddable(labels.rows[data.key], data.key, self.min_count)
        learned = _learned(self.next_network(data, labels, start), data.key)
        if self.weight:
            learned = _with_weight(learned, labels, data.key, self.weight, start)
        if self.freeze or not data.final:
            return learned
        base = data.memory["checkpoint"]
        saved = {"key": data.key, "rows": base.rows, "labels": fingerprint(labels.take(slice(0, base.rows)))}
        return replace(
            learned, info={**learned.info, "network": saved}, attachments={"network": base.network.to_bytes()}
        )

    def next_network(self, data: TrainingData, labels: Labels, start: Version | None) -> Network:
        """Go on from the backfill's checkpoint, else from the one saved with `start`, else from its vectors."""
        saved = start.info.get("network") if start else None
        if "checkpoint" not in data.memory and start and saved and saved["key"] == data.key and not self.freeze:
            same = fingerprint(labels.take(slice(0, saved["rows"]))) == saved["labels"]
            data.memory["checkpoint"] = _Checkpoint(
                Network.from_bytes(start.attachment("network")), saved["rows"] * same
            )

        if base := data.memory.get("checkpoint"):
            inputs = Inputs.fit(labels.rows, data.ids, data.features, self)
            if can_continue(base.network, labels, inputs, self):
                return _continue(base, data, labels, inputs, self)
        starts = {data.key: start} if start else None
        network = fit_network(
            labels, ids=data.ids, features=data.features, settings=self, seed=data.seed, starts=starts
        )
        data.memory["checkpoint"] = _Checkpoint(network, len(labels))
        return network


def _learned(network: Network, column: str) -> Learned:
    vectors = network.vectors(column)
    info: dict[str, Any] = {"curves": network.curves}
    return Learned(network.inputs.vocabularies[column].values, vectors[1:], vectors[0], info)


def _with_weight(learned: Learned, labels: Labels, key: str, weight: str, start: Version | None) -> Learned:
    """Without the new keys whose labels all weigh 0. Nothing was learned about them."""
    counted = labels.rows[key].filter(numbers(labels.rows[weight], weight) > 0)
    kept = Vocabulary.fit(members(counted)).encode(learned.keys) != UNKNOWN
    if start is not None:
        kept |= start.positions(learned.keys) >= 0
    return replace(learned, keys=learned.keys.filter(kept), vectors=np.asarray(learned.vectors)[kept])


@dataclass(frozen=True)
class Chain:
    """A network for each cut-off in `as_of`, and its vectors for each ID column that had any."""

    as_of: list[int]
    networks: list[Network]
    versions: dict[str, list[Version]]

    @property
    def network(self) -> Network | None:
        return self.networks[-1] if self.networks else None


def supervised_chain(
    labels: Labels,
    cutoffs: Sequence[int],
    *,
    ids: Sequence[str],
    features: Sequence[str] = (),
    settings: Settings | None = None,
    seed: int = 0,
) -> Chain:
    """Warm-started networks, each from the labels known before its cut-off, and all their ID embeddings, in memory.

    Every network has the tasks and classes of `labels` as a whole, so that their predictions can be put together.
    """
    trainer, chain = Supervised(**vars(settings or Settings())), Chain([], [], {column: [] for column in ids})
    for link in links(label_data(labels, ids[0], ids, features, seed), cutoffs):
        try:
            network = trainer.next_network(link, known_labels(link, "supervised", narrow=False), None)
        except TooLittleData:
            continue
        chain.as_of.append(link.as_of)
        chain.networks.append(network)
        for column, versions in chain.versions.items():
            if len(network.inputs.vocabularies[column].values):
                previous = versions[-1] if versions else None
                info = {"method": "supervised"}
                versions.append(linked(_learned(network, column), replace(link, key=column), previous, previous, info))
    return chain
