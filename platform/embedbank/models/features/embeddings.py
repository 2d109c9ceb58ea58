"""The embeddings that a fit trains: supervised ones of the labels' IDs, and unsupervised ones to pool over history."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from embedbank.embeddings.releases import Release
from embedbank.embeddings.versions import STATIC, to_vector_column
from embedbank.joins.features import History, Pool, Vectors
from embedbank.joins.resolve import Resolver
from embedbank.learning.columns import is_id_list
from embedbank.learning.labels import Labels
from embedbank.models.features.formulas import Formula
from embedbank.models.features.history import TableHistory
from embedbank.models.features.matrix import EMBEDDINGS, LEARNED, Design
from embedbank.models.features.pipeline import Feature, vector_features
from embedbank.models.learners.neural import OFFSET, VALUES
from embedbank.models.margins import answers, to_margins
from embedbank.models.options import Options
from embedbank.models.validation.drift import trailing_means
from embedbank.tables.times import now
from embedbank.trainers.supervised.settings import Settings
from embedbank.trainers.supervised.trainer import supervised_chain
from embedbank.trainers.svd import svd_chain

LINKS = 6
FIRST_LINK_SHARE = 0.03
"""The first version waits for this share of the labels."""
POOLED_DIM = 8
POOLED_LINKS = 3
MOST_POOLED = 2


@dataclass
class Trained:
    """Releases in memory, the features that read them, and how the last network trained."""

    releases: list[Release] = field(default_factory=list)
    features: list[Feature] = field(default_factory=list)
    curves: dict[str, list[float]] = field(default_factory=dict)


def embedding_name(model: str, *parts: str) -> str:
    """
    >>> embedding_name("churn", "user id")
    'churn_user_id'
    """
    return "_".join([model, *(re.sub(r"[\W_]+", "_", part).strip("_") or "id" for part in parts)])


def _features(resolver: Resolver, join: Vectors | Pool | History, label: str, group: str) -> list[Feature]:
    name = f"_eb_{label}"
    source = Formula(name, {name: resolver.resolve(replace(join, name=name))})
    return vector_features(label, group, source, join.embedding.dim)


def cutoffs(labels: Labels, chosen_on: Labels, starts: Sequence[int], options: Options) -> list[int]:
    """When a chain takes a version: at each fold's start, and in between as labels arrive, but never needlessly.

    When an outcome became known says something about it, so that is read only from the labels `chosen_on`.
    """
    assert labels.times is not None and chosen_on.known is not None
    links = LINKS // 2 if options.fast else LINKS
    share = min(1.0, FIRST_LINK_SHARE * len(labels) / len(chosen_on))
    times = labels.times[labels.times > np.quantile(chosen_on.known, share, method="lower")]
    between = np.quantile(times, np.arange(links) / links, method="lower").tolist() if len(times) else []
    near = np.ptp(labels.times) / (4 * links)
    return sorted({*starts, *(cut for cut in between if all(abs(cut - start) > near for start in starts))})


def learn_vectors(
    resolver: Resolver,
    labels: Labels,
    context: Design,
    ids: Sequence[str],
    cuts: Sequence[int] | None,
    options: Options,
) -> Trained:
    """A version of each ID's vectors at each cut, or one static version. The network sees `context` beside the IDs."""
    trained = Trained()
    if not ids or options.embedding_mode == "off":
        return trained
    columns, offset = {VALUES: to_vector_column(np.ascontiguousarray(context.values))} if context.columns else {}, None
    inputs = list(columns)
    if labels.known is not None:
        levels = to_margins(labels.target.task, _softened(labels, trailing_means(answers(labels.target), labels.known)))
        columns[offset := OFFSET] = to_vector_column(levels.astype(np.float32))
    settings = Settings(dim=options.dim, offset=offset)
    settings = replace(settings, epochs=12, patience=2) if options.fast else settings
    chain = supervised_chain(
        labels.with_columns(columns), cuts or [STATIC], ids=ids, features=inputs, settings=settings, seed=options.seed
    )
    for column, versions in chain.versions.items():
        if versions:
            release = Release(embedding_name(options.name, column), column, tuple(versions))
            join = Pool(column, embedding=release) if is_id_list(labels.rows[column].type) else Vectors(release)
            trained.releases.append(release)
            trained.features += _features(resolver, join, release.name, LEARNED)
    trained.curves = chain.networks[0].curves if chain.networks else {}
    return trained


def for_publishing(release: Release, labels: Labels) -> Release:
    """Trained vectors with their origin noted. Those of labels that have dates but no time are as of now."""
    versions = [replace(one, info=one.info | {"timed": not labels.static}) for one in release.versions]
    if labels.static and labels.dated:
        versions = [replace(one, as_of_ns=now()) for one in versions]
    return replace(release, versions=tuple(versions))


def _softened(labels: Labels, means: np.ndarray) -> np.ndarray:
    """A class that has not come up lately is still possible."""
    return means if labels.target.task == "regression" else 0.998 * means + 0.002 / len(labels.target.classes)


def poolable(histories: Sequence[TableHistory]) -> Iterator[tuple[TableHistory, str, str]]:
    """Event tables with an entity, and another ID column that says what each of its events was about."""
    for history in histories:
        singles = [key[0] for key in history.keys if len(key) == 1]
        for column in [*history.lasting_ids, *(singles[1:] if len(singles) == 2 else ())][:MOST_POOLED]:
            yield history, singles[0], column


def pool_histories(resolver: Resolver, labels: Labels, histories: Sequence[TableHistory], options: Options) -> Trained:
    """SVD vectors of what the events were about, averaged over each entity's earlier events. No label is involved."""
    trained = Trained()
    if labels.times is None or options.embedding_mode == "off":
        return trained
    cuts = sorted(set(np.quantile(labels.times, np.linspace(0, 1, POOLED_LINKS), method="lower").tolist()))
    for history, entity, column in poolable(histories):
        table = history.table
        versions = svd_chain(table, cuts, key=column, context=entity, dim=POOLED_DIM, seed=options.seed)
        if versions:
            release = Release(embedding_name(options.name, table.name, column), column, tuple(versions))
            trained.releases.append(release)
            trained.features += _features(
                resolver, History(table, by=entity, embedding=release), release.name, EMBEDDINGS
            )
    return trained
