"""`supervised`: the ID embeddings of a network that is trained to predict labels.

`Supervised` is the trainer of `store.train`. `train_network` fits one network.
`supervised_chain` backfills the embeddings of several ID columns at once, for `store.fit`.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from embedbank.aliases import Array
from embedbank.embeddings.versions import Version
from embedbank.errors import InputError
from embedbank.learning.id_lists import flat_ids
from embedbank.learning.labels import Labels
from embedbank.learning.leakage.label_sets import fingerprint
from embedbank.learning.vocabulary import UNKNOWN, Vocabulary
from embedbank.trainers.advice import check_embeddable
from embedbank.trainers.backfill.chain import VersionChain, backfill
from embedbank.trainers.protocol import Learned, TooLittleData, TrainingData
from embedbank.trainers.sources import known_labels, label_data
from embedbank.trainers.supervised.examples import Examples
from embedbank.trainers.supervised.initialisation import can_continue, continued_network, new_network
from embedbank.trainers.supervised.inputs import Dataset, InputEncoder, Inputs
from embedbank.trainers.supervised.network import Network
from embedbank.trainers.supervised.settings import Settings

SEARCHED_DIMS = (8, 16, 32, 64)
SEARCH_GAIN = 2e-3
"""The share by which validation loss must fall for a doubled dimension to be worth it."""
NO_GAIN = 0.005
"""A network whose `gain` is under this has found next to nothing."""
MIN_GROWTH = 0.1
MIN_NEW_LABELS = 1000
"""The layers are retrained once the new labels are `MIN_GROWTH` of all, and either this many or half of all."""


def train_network(
    dataset: Dataset, settings: Settings, *, seed: int = 0, starts: Mapping[str, Version] | None = None
) -> Network:
    """Train a new network. An ID column in `starts` begins with that version's vectors."""
    from embedbank.trainers.supervised.epochs import TrainingRun, fit_epochs

    if not dataset.inputs.ids:
        raise InputError("The embedding network needs at least one ID or category column. Name one in ids.")
    encoder = InputEncoder.fit(dataset, settings)

    def train(settings: Settings) -> Network:
        random = np.random.default_rng(seed)
        network = new_network(dataset, encoder, settings, random, starts or {})
        examples = Examples.from_dataset(dataset, network, settings).take(dataset.oldest_first())
        return fit_epochs(network, TrainingRun(examples, len(dataset), np.ones(len(dataset), bool)), settings, random)

    if settings.dim != "search" or starts:
        return train(settings)
    losses: list[float] = []
    for dim in SEARCHED_DIMS:
        network = train(replace(settings, dim=dim))
        losses.append(min(network.curves["validation"]))
        if len(losses) > 1 and losses[-1] > losses[-2] * (1 - SEARCH_GAIN):
            break
        best = network
    dims: list[float] = list(SEARCHED_DIMS[: len(losses)])
    return replace(best, curves=best.curves | {"searched_dim": dims, "searched_validation": losses})


@dataclass
class _Checkpoint:
    """A backfill's last network whose layers were trained, and how many labels, from the first, it has learned from."""

    network: Network | None = None
    rows: int = 0


def _next_network(data: TrainingData, dataset: Dataset, settings: Settings, starts: Mapping[str, Version]) -> Network:
    """Train for one cut-off: on from the backfill's checkpoint if that fits, else anew from the vectors in `starts`.

    A continued network learns from the labels since the checkpoint, and from the old labels of IDs that have just got
    a vector. Layers trained on a few labels at a time drift, so until there are enough only the vectors learn. All
    labels are gone over again if none is new, and each time their number doubles while the network has found nothing.
    """
    from embedbank.trainers.supervised.epochs import TrainingRun, fit_epochs, fit_vectors

    checkpoint = data.state(_Checkpoint)
    earlier = checkpoint.network
    count = len(dataset)
    encoder = earlier and InputEncoder.fit(dataset, settings)
    if not (earlier and encoder and can_continue(earlier, dataset, encoder, settings)):
        network = train_network(dataset, settings, seed=data.seed, starts=starts)
    else:
        random = data.random()
        network = continued_network(earlier, dataset, encoder, settings, random)
        examples = Examples.from_dataset(dataset, network, settings)
        is_new = (np.arange(count) >= checkpoint.rows) | _has_untrained_id(examples, network)
        start_over = earlier.gain < NO_GAIN and checkpoint.rows.bit_length() < count.bit_length()
        order = dataset.oldest_first()
        if not start_over and checkpoint.rows < count:
            order = order[is_new[order]]
        run = TrainingRun(examples.take(order), count, is_new[order], warm=not start_over)
        few_are_new = 0 < count - checkpoint.rows < max(MIN_GROWTH * count, min(MIN_NEW_LABELS, count / 2))
        if few_are_new and not start_over and network.heads == earlier.heads:
            return replace(fit_vectors(network, run, settings, random), curves=earlier.curves)
        network = fit_epochs(network, run, settings, random)
    checkpoint.network = network
    checkpoint.rows = count
    return network


def _has_untrained_id(examples: Examples, network: Network) -> Array:
    untrained = np.concatenate([table.evidence == 0 for table in network.tables.values()])
    row_of_code = np.repeat(np.arange(len(examples)), examples.encoded.sizes.sum(axis=1))
    return np.bincount(row_of_code[untrained[examples.encoded.codes]], minlength=len(examples)) > 0


@dataclass(frozen=True, kw_only=True)
class Supervised(Settings):
    """Learn vectors that help a network to predict the labels' targets. `Settings` lists the options."""

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(name for name in (self.weight, self.offset) if name is not None)

    def fit(self, data: TrainingData, start: Version | None) -> Learned:
        """Learn one cut-off's vectors. A backfill's last version carries the network, for the next to go on from."""
        labels = known_labels(data, "supervised")
        checkpoint = data.state(_Checkpoint)
        saved = start.info.get("network") if start else None
        if start is None:
            check_embeddable(labels.rows[data.key], data.key, self.min_count)
        elif checkpoint.network is None and saved and saved["key"] == data.key and not self.freeze:
            checkpoint.network = Network.from_bytes(start.attachment("network"))
            unchanged = fingerprint(labels.take(slice(0, saved["rows"]))) == saved["labels"]
            checkpoint.rows = saved["rows"] if unchanged else 0

        dataset = Dataset.from_labels(labels, data.ids, data.features, self)
        network = _next_network(data, dataset, self, {data.key: start} if start else {})
        learned = _learned(network, data.key)
        if dataset.weights is not None:  # Nothing was learned about a new key whose labels all weigh 0.
            counted = Vocabulary.fit(flat_ids(labels.rows[data.key].filter(dataset.weights > 0)))
            keys = network.encoder.vocabularies[data.key].values
            kept = counted.encode(keys) != UNKNOWN
            if start is not None:
                kept |= start.positions(keys) >= 0
            learned = replace(learned, keys=keys.filter(kept), vectors=np.asarray(learned.vectors)[kept])
        if self.freeze or not data.final or checkpoint.network is None:
            return learned
        digest = fingerprint(labels.take(slice(0, checkpoint.rows)))
        info = {**learned.info, "network": {"key": data.key, "rows": checkpoint.rows, "labels": digest}}
        return replace(learned, info=info, attachments={"network": checkpoint.network.to_bytes()})


def _learned(network: Network, column: str) -> Learned:
    vectors = network.vectors(column)
    return Learned(network.encoder.vocabularies[column].values, vectors[1:], vectors[0], {"curves": network.curves})


@dataclass(frozen=True)
class Chain:
    """The network of each cut-off that had enough labels, and the versions of each ID column."""

    networks: list[Network]
    versions: dict[str, list[Version]]


def supervised_chain(labels: Labels, inputs: Inputs, cutoffs: Sequence[int], settings: Settings, seed: int) -> Chain:
    """Backfill warm-started networks and the embeddings of all `inputs.ids`, in memory.

    `inputs` has a row for each label. Every network has the tasks and classes of the labels as a whole.
    """
    order = np.arange(len(labels)) if labels.known is None else np.argsort(labels.known, kind="stable")
    ids = list(inputs.ids)
    chains = {column: VersionChain({"method": "supervised"}) for column in ids}
    networks = []

    def fit(data: TrainingData) -> None:
        known = known_labels(data, "supervised", narrow=False)
        rows = order[: len(known)]  # A backfill hands over the labels in the order in which they became known.
        starts = {column: chain.last for column, chain in chains.items() if chain.last}
        network = _next_network(data, Dataset(inputs.take(rows), known.targets, times=known.times), settings, starts)
        networks.append(network)
        for column, chain in chains.items():
            if len(network.encoder.vocabularies[column].values):
                chain.append(_learned(network, column), replace(data, key=column))

    with suppress(TooLittleData):
        backfill(fit, label_data(labels, ids[0], ids, (), seed), cutoffs)
    return Chain(networks, {column: chain.versions for column, chain in chains.items()})
