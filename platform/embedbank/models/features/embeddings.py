"""The embeddings that a fit trains: supervised ones of the labels' IDs, and unsupervised ones to pool over history."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from embedbank.aliases import Array
from embedbank.embeddings.releases import Release
from embedbank.embeddings.versions import STATIC
from embedbank.joins.features import History, Pool, Vectors
from embedbank.joins.resolve import Resolver
from embedbank.learning.columns import is_id_list
from embedbank.learning.labels import Labels
from embedbank.models.features.formulas import Formula
from embedbank.models.features.groups import EMBEDDINGS, LEARNED
from embedbank.models.features.matrix import DesignMatrix
from embedbank.models.features.pipeline import ModelFeature, vector_features
from embedbank.models.features.planning import FeaturePlanner
from embedbank.models.features.table_history import TableHistory
from embedbank.models.margins import target_matrix, to_margins
from embedbank.models.options import Options
from embedbank.models.validation.drift import trailing_means
from embedbank.tables.times import now
from embedbank.trainers.supervised.inputs import Inputs
from embedbank.trainers.supervised.settings import Settings
from embedbank.trainers.supervised.trainer import supervised_chain
from embedbank.trainers.svd import svd_chain

VERSIONS = 6
"""Besides those at the folds' starts. More versions give rows fresher vectors, and each trains a network."""
FIRST_VERSION_SHARE = 0.03
"""The first version waits for this share of the labels."""
POOLED_DIM = 8
POOLED_VERSIONS = 3
MOST_POOLED = 2
"""At most this many ID columns of one event table are pooled."""


@dataclass
class TrainedEmbeddings:
    """Unpublished embeddings, the features that read them, and the first network's loss curves."""

    releases: list[Release] = field(default_factory=list)
    features: list[ModelFeature] = field(default_factory=list)
    curves: dict[str, list[float]] = field(default_factory=dict)

    def add(self, release: Release, resolver: Resolver, join: Vectors | Pool | History, group: str) -> None:
        """Add a release, and a feature for each dimension that `join` reads from it."""
        name = f"_eb_{release.name}"
        source = Formula(name, {name: resolver.resolve(replace(join, name=name))})
        self.releases.append(release)
        self.features += vector_features(release.name, group, source, release.dim)


def embedding_name(model: str, *parts: str) -> str:
    """The name under which a fit publishes vectors.

    >>> embedding_name("churn", "user id")
    'churn_user_id'
    """
    return "_".join([model, *(re.sub(r"[\W_]+", "_", part).strip("_") or "id" for part in parts)])


def cutoffs(labels: Labels, chosen_on: Labels, starts: Sequence[int], options: Options) -> list[int]:
    """The times at which to train a version: each fold's start, and evenly through the labels in between.

    The time at which an outcome became known says something about the outcome, so only `chosen_on` is read for that.
    """
    assert labels.times is not None and chosen_on.known is not None
    count = VERSIONS // 2 if options.fast else VERSIONS
    share = min(1.0, FIRST_VERSION_SHARE * len(labels) / len(chosen_on))
    times = labels.times[labels.times > np.quantile(chosen_on.known, share, method="lower")]
    between = np.quantile(times, np.arange(count) / count, method="lower").tolist() if len(times) else []
    near = np.ptp(labels.times) / (4 * count)
    return sorted({*starts, *(cut for cut in between if all(abs(cut - start) > near for start in starts))})


def learn_vectors(
    planner: FeaturePlanner, labels: Labels, context: DesignMatrix, cuts: Sequence[int] | None
) -> TrainedEmbeddings:
    """Train each ID's vectors on the labels: a version at each cut-off, or a static one. `context` is an input too."""
    options = planner.options
    trained = TrainedEmbeddings()
    if not planner.proposal.embedded or options.embedding_mode == "off":
        return trained
    settings = Settings(dim=options.dim, epochs=12, patience=2) if options.fast else Settings(dim=options.dim)
    inputs = Inputs({name: labels.rows[name] for name in planner.proposal.embedded}, context.values, _levels(labels))
    chain = supervised_chain(labels, inputs, cuts or [STATIC], settings, options.seed)
    for column, versions in chain.versions.items():
        if versions:
            release = Release(embedding_name(options.name, column), column, tuple(versions))
            join = Pool(column, embedding=release) if is_id_list(labels.rows[column].type) else Vectors(release)
            trained.add(release, planner.resolver, join, LEARNED)
    trained.curves = chain.networks[0].curves if chain.networks else {}
    return trained


def for_publishing(release: Release, labels: Labels) -> Release:
    """Record whether the labels were timed. Vectors from labels that have dates but no time are as of now."""
    versions = [replace(one, info=one.info | {"timed": not labels.static}) for one in release.versions]
    if labels.static and labels.dated:
        versions = [replace(one, as_of_ns=now()) for one in versions]
    return replace(release, versions=tuple(versions))


def _levels(labels: Labels) -> Array | None:
    """For timed labels, the margin of the recent mean target. The network starts from it, so no vector learns drift."""
    if labels.known is None:
        return None
    means = trailing_means(target_matrix(labels.target), labels.known)
    if labels.target.task != "regression":  # A class that has not come up lately is still possible.
        means = 0.998 * means + 0.002 / len(labels.target.classes)
    return to_margins(labels.target.task, means).astype(np.float32)


def _poolable(histories: Sequence[TableHistory]) -> Iterator[tuple[TableHistory, str, str]]:
    """Triples of an event table, its entity column, and an ID column that says what each event was about."""
    for history in histories:
        singles = [key[0] for key in history.keys if len(key) == 1]
        for column in [*history.lasting_ids, *(singles[1:] if len(singles) == 2 else ())][:MOST_POOLED]:
            yield history, singles[0], column


def pool_histories(planner: FeaturePlanner) -> TrainedEmbeddings:
    """SVD vectors of what the events were about, averaged over each entity's earlier events. No label is involved."""
    options = planner.options
    times = planner.labels.times
    trained = TrainedEmbeddings()
    if times is None or options.embedding_mode == "off":
        return trained
    cuts = sorted(set(np.quantile(times, np.linspace(0, 1, POOLED_VERSIONS), method="lower").tolist()))
    for history, entity, column in _poolable(planner.proposal.histories):
        table = history.table
        versions = svd_chain(table, cuts, key=column, context=entity, dim=POOLED_DIM, seed=options.seed)
        if versions:
            release = Release(embedding_name(options.name, table.name, column), column, tuple(versions))
            trained.add(release, planner.resolver, History(table, by=entity, embedding=release), EMBEDDINGS)
    return trained
