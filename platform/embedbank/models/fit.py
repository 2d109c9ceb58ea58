"""`fit`: from labels and names to a saved model with its report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Unpack

from embedbank import progress
from embedbank.catalog.records import check_name
from embedbank.joins.features import Feature
from embedbank.learning.labels import Labels, Task, read_labels
from embedbank.learning.metrics import HEADLINES
from embedbank.learning.splits import Split
from embedbank.models.ensemble.model_selection import Choice, Contest
from embedbank.models.features.embeddings import embedding_name, for_publishing, pool_histories
from embedbank.models.features.planning import Planner
from embedbank.models.features.selection import Selection, Selector
from embedbank.models.model import Model, open_model
from embedbank.models.options import Options
from embedbank.models.report.scoring import Assessor, giveaways
from embedbank.models.saving import Fitted, check_embedding_names, save_model
from embedbank.models.validation.drift import censored
from embedbank.models.validation.preparation import Stage, Stager
from embedbank.models.validation.splits import Layout, lay_out
from embedbank.storage.repository import Repository
from embedbank.tables.reading import ReadOptions
from embedbank.tables.times import format_instant
from embedbank.tables.writing.adding import names


def fit(
    store: Repository,
    name: str,
    labels: Any,
    *,
    target: str,
    time: str | None = None,
    known_at: str | None = None,
    horizon: Any = None,
    at: Any = None,
    ids: str | Sequence[str] = (),
    tables: str | Sequence[str] = (),
    embeddings: str | Sequence[Any] = (),
    features: Sequence[Any] | None = None,
    task: Task | None = None,
    ignore: str | Sequence[str] = (),
    holdout: Any = None,
    split: Split | None = None,
    folds: int = 5,
    models: str | Sequence[str] | None = None,
    booster: Literal["xgboost", "lightgbm"] = "xgboost",
    params: Mapping[str, Any] | None = None,
    search: int | str | Mapping[str, Sequence[Any]] | None = None,
    preset: Literal["default", "fast"] = "default",
    embedding_mode: Literal["chain", "frozen", "off"] = "chain",
    dim: int | Literal["search"] | None = None,
    top: float = 0.1,
    follow: bool = False,
    owner: str | None = None,
    description: str | None = None,
    seed: int = 0,
    engine: Literal["local", "ray"] = "local",
    timezone: str | None = None,
    **reading: Unpack[ReadOptions],
) -> Model:
    """Fit and compare models, refit the best on all labels, and save it as the next version of `name`.

    Timed labels need `known_at` or `horizon`. Labels without `time` can use data that has a history only if `at` (a
    time, or "now") says when they all read it.

    Features are planned from `ids`, `tables` and the labels' other columns
    (less those in `ignore`), unless `features` lists them. Vectors trained for `ids` are published as
    `<name>_<column>`. `embeddings` are shared ones, whose versions the model keeps unless it is to `follow` them.

    `holdout` is a start time, a share, or False; timed labels hold out their last fifth. `models` picks from baseline,
    target_encoding, xgboost, id_trees, network, linear, gbdt_lr and stack. `params` fixes options of the trees, and
    `search` tunes them: give a number of trials, a time such as "60s", or a grid. docs/models.md has the rest.
    """
    options = Options(
        name=check_name(name, "model"),
        tables=names(tables),
        embeddings=_listed(embeddings),
        features=None if features is None else _listed(features),
        ignore=names(ignore),
        holdout=holdout,
        models=names(models),
        booster=booster,
        params=params or {},
        split=split,
        folds=folds,
        preset=preset,
        embedding_mode=embedding_mode,
        dim=dim,
        search=search,
        top=top,
        seed=seed,
        engine=engine,
        timezone=timezone,
    )
    roles: dict[str, Any] = {"time": time, "known_at": known_at, "horizon": horizon, "ids": names(ids), "task": task}
    read = read_labels(labels, target=target, at=at, ignore=options.ignore, timezone=timezone, **roles, **reading)
    with _one_blas_thread():
        fitted = _fit(store, read, options)
    return open_model(store, save_model(store, fitted, follow=follow, owner=owner, description=description))


def _one_blas_thread() -> Any:
    """The products here are thin, and BLAS threads that spin after each one take the cores from the trees."""
    import scipy.linalg  # noqa: F401  It has a BLAS of its own, which must be loaded to be limited.
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, "blas")


def _listed(features: Any) -> list[Any]:
    return [features] if isinstance(features, str | Mapping | Feature) else list(features)


@dataclass(frozen=True)
class _Study:
    """One layout worked through, up to but not including the refit."""

    layout: Layout
    selection: Selection
    stages: list[Stage]
    contest: Contest

    @classmethod
    def run(cls, planner: Planner, selector: Selector, layout: Layout) -> "_Study":
        with progress.task("Choosing features"):
            selection = selector.select(layout)
        with progress.task("Preparing folds"):
            stages = list(Stager(planner, layout, selection))
        exercises = [stage.exercise for stage in stages]
        contest = Contest(exercises[: len(layout.validation)], exercises[-1], planner.options)
        if layout.holdout:
            contest.play_holdout(exercises[len(layout.validation)])
        return cls(layout, selection, stages, contest)


def _fit(store: Repository, labels: Labels, options: Options) -> Fitted:
    layouts, planner = lay_out(labels, options), Planner(store, labels, options)
    with progress.task("Planning features"):
        proposal = planner.propose()
        pooled = pool_histories(planner.resolver, labels, proposal.histories, options)
        proposal.features += pooled.features
        learned = [
            embedding_name(options.name, column) for column in proposal.embedded if options.embedding_mode != "off"
        ]
        check_embedding_names(store, options.name, [*learned, *(release.name for release in pooled.releases)])
        selector = Selector(labels, proposal.features, options.tuning)
    studies = [_Study.run(planner, selector, layout) for layout in layouts]
    final = studies[-1].stages[-1]
    # The headline is this model's hold-out score, so only the validation before the hold-out may choose it.
    choice, ensemble = studies[-1].contest.refit(final.exercise, studies[0].contest.choice.chosen)
    with progress.task("Scoring"):
        report = _report(labels, options, studies[0], studies[-1], choice)
    report["notes"] = [*report["notes"], *proposal.notes]
    releases = [for_publishing(release, labels) for release in [*final.learned.releases, *pooled.releases]]
    return Fitted(labels, options, final, ensemble, releases, report)


def _report(labels: Labels, options: Options, scored: _Study, last: _Study, choice: Choice) -> dict[str, Any]:
    assessor, layout, final = Assessor(labels, scored.stages, scored.contest, options), scored.layout, last.stages[-1]
    notes = [
        f"Column {name!r} predicts the target almost perfectly by itself. If it is not known when a prediction is "
        "made, it is a leak: leave it out."
        for name in giveaways(final.exercise.problem)
    ]
    if censored(labels):
        notes.append(
            "Outcomes take a varying time to arrive. If the labels stop at the present, the latest rows hold only the "
            "quick ones, so scores on them, above all calibration, differ from what new rows will show."
        )
    if (tried := len((stage := assessor.judged[0]).exercise.problem)) < len(stage.fold.train):
        notes.append(
            f"To save time, the scored models trained on {tried:,} of the {len(stage.fold.train):,} rows open to them."
        )
    start = layout.holdout.start if layout.holdout else None
    twins = {twin: name for name, twin in last.contest.lineup.twins.items() if twin not in options.models}
    searched = last.contest.searched
    return {
        "target": labels.target.name,
        "kind": labels.target.task,
        "metric": HEADLINES[labels.target.task],
        "chosen": twins.get(choice.chosen, choice.chosen),
        "weights": choice.weights,
        "booster": options.booster,
        "scored_on": "hold-out" if layout.holdout else "validation",
        "split": layout.split,
        "holdout_start": None if start is None else format_instant(start),
        "labels": len(labels),
        "scored": len(assessor.y),
        "top": options.top,
        "rows": assessor.models(),
        "folds": assessor.folds(),
        "entities": assessor.by_entity(),
        "embeddings": assessor.embeddings(),
        "dropped_groups": last.selection.dropped_groups,
        "levelled": last.selection.levelled,
        "seasonal": final.exercise.seasons.names if final.exercise.seasons else [],
        "params": searched.params if searched else dict(options.params),
        "trials": searched.trials if searched else [],
        "curves": assessor.curves() | {"embedding": final.learned.curves},
        "notes": [*notes, *layout.notes, *last.selection.notes],
    }
