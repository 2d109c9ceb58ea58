"""Running a pipeline's steps in order, and skipping those whose options and inputs have not changed."""

import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
import sqlalchemy as sa

from embedbank import progress
from embedbank.catalog import schema
from embedbank.catalog.records import log_event
from embedbank.embeddings.publishing import current_release
from embedbank.errors import InputError
from embedbank.models import Model
from embedbank.pipeline import telecom
from embedbank.pipeline.loading import Document
from embedbank.pipeline.sources import Sources, fingerprint
from embedbank.store import Store
from embedbank.tables.adding import names
from embedbank.tables.revisions import find_table

Kind = Literal["table", "embedding", "model", "training_set"]
_HOLDERS = {
    "table": [schema.tables],
    "embedding": [schema.embeddings, schema.tables],  # Text vectors are a table.
    "model": [schema.models],
    "training_set": [schema.training_sets],
}


@dataclass(frozen=True)
class Step:
    kind: Kind
    ref: str
    outcome: str
    skipped: bool
    seconds: float


@dataclass
class Run:
    """What a run did: its steps, its models by name, and the files that it wrote."""

    store: Store
    simulated: bool
    steps: list[Step] = field(default_factory=list)
    models: dict[str, Model] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)


def run(
    path: str | os.PathLike[str],
    store: Store | str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Run:
    """Run a pipeline file: its tables, then its embeddings, models and training sets.

    Files are read from `data`, by default the pipeline's own folder, and written under the store's. `overrides`
    replaces values by their dotted path, as in `{"models.churn.preset": "fast"}`.
    """
    document = Document(path, overrides or {})
    return _Runner(document, store if isinstance(store, Store) else Store(store), data).run()


class _Runner:
    def __init__(self, document: Document, store: Store, data: str | os.PathLike[str] | None) -> None:
        self._document, self._pipeline, self._store = document, document.pipeline, store
        simulate = self._pipeline.simulate if data is None else None
        folder = document.path.parent if data is None else Path(data).expanduser()
        if simulate is not None:
            with progress.task("Simulating a telecom"):
                write = partial(telecom.write, size=simulate.size, seed=simulate.seed)
                folder = store.files.cached("simulated", repr(simulate), write)
        self._sources = Sources(document, folder)
        self._result = Run(store, simulated=simulate is not None)
        self._label_rows = cache(self._read_labels)

    def run(self) -> Run:
        spec: Any
        for name, spec in self._pipeline.tables.items():
            self._step("table", name, spec, self._table)
        for name, spec in self._pipeline.embeddings.items():
            self._step("embedding", name, spec, self._embedding)
        for name, spec in self._pipeline.models.items():
            step = self._step("model", name, spec, self._model)
            self._result.models[name] = model = self._store.model(step.ref)
            self._write(step, spec.report, lambda path, model=model: model.report.save(path))
        for name, spec in self._pipeline.training_sets.items():
            step = self._step("training_set", name, spec, self._training_set)
            self._write(step, spec.out, lambda path, ref=step.ref: self._store.saved_training_set(ref).to_file(path))
        return self._result

    def _step(self, kind: Kind, name: str, spec: Any, make: Callable[[str, Any, bool], tuple[str, str]]) -> Step:
        """Make one thing, unless the log shows it made from the same options and inputs."""
        start, title = time.perf_counter(), f"{kind.replace('_', ' ')} {name}"
        with self._document.at(f"{kind}s", name), progress.task(title.capitalize()):
            state = {"options": fingerprint(spec.given("report", "out")), "inputs": self._inputs(kind, name, spec)}
            last = self._last(kind, name)
            skipped = last is not None and all(last[part] == state[part] for part in state)
            if last is None or not skipped:
                ref, outcome = make(name, spec, last is not None and last["options"] != state["options"])
                last = state | {"ref": ref, "outcome": outcome}
                with self._store.writing(), self._store.catalog.write() as db:
                    log_event(db, f"pipeline {kind}", name, **last)
        self._result.steps.append(Step(kind, last["ref"], last["outcome"], skipped, time.perf_counter() - start))
        return self._result.steps[-1]

    def _last(self, kind: Kind, name: str) -> dict[str, Any] | None:
        """What the last run noted about something that is still there."""
        log = schema.log.c
        noted = sa.select(log.detail).where(log.action == f"pipeline {kind}", log.subject == name)
        with self._store.catalog.read() as db:
            exists = any(db.scalar(sa.select(sa.exists().where(table.c.name == name))) for table in _HOLDERS[kind])
            return db.scalar(noted.order_by(log.id.desc()).limit(1)) if exists else None

    def _inputs(self, kind: Kind, name: str, spec: Any) -> str:
        """A fingerprint of a step's rows, and of each table and embedding that its options name."""
        if kind == "table":
            return self._sources.fingerprint(spec)
        read: dict[str, Any] = {}
        if spec.labels:
            with self._document.at("labels", spec.labels):
                read[""] = self._sources.fingerprint(self._pipeline.labels[spec.labels])
        for word in set(_words(spec.given("labels"))) - ({name} if kind == "embedding" else set()):
            if release := current_release(self._store, word):
                read[word] = [version.file for version in release.versions]
            elif table := find_table(self._store, word):
                read[word] = table.digest
        return fingerprint(read)

    def _write(self, step: Step, target: str | None, write: Callable[..., object]) -> None:
        if target is not None:
            path = self._store.root / Path(target).expanduser()
            if not (step.skipped and path.exists()):
                with progress.task(f"Writing {path.name}"):
                    write(path)
            self._result.files.append(path)

    def _table(self, name: str, spec: Any, _: bool) -> tuple[str, str]:
        data, reading = self._sources.data(spec)
        shared = {option: getattr(spec, option) for option in ("time", "known_at", "delay", "timezone", "owner")}
        shared |= {"description": spec.description, "mode": "replace", **reading}
        if spec.ids is None:
            table = self._store.add_features(name, data, key=spec.key, ttl=spec.ttl, **shared)
        else:
            table = self._store.add_events(name, data, ids=spec.ids, **shared)
        return table.ref, f"{table.rows:,} rows"

    def _read_labels(self, name: str) -> pa.Table:
        labels = self._pipeline.labels[name]
        with self._document.at("labels", name):
            times = dict.fromkeys(column for column in (labels.time, labels.known_at) if column)
            return self._sources.rows(labels, ids=labels.ids, times=list(times))

    def _roles(self, spec: Any) -> dict[str, Any]:
        """A step's options on top of what its label set says of its columns."""
        labels = self._pipeline.labels[spec.labels].given()
        roles = {
            name: labels[name]
            for name in ("target", "time", "known_at", "horizon", "ids", "timezone")
            if name in labels
        }
        if "target" not in (options := roles | spec.given("report")):
            raise InputError(f"target is required, here or in the label set {spec.labels!r}.")
        return options | {"labels": self._label_rows(spec.labels)}

    def _embedding(self, name: str, spec: Any, options_changed: bool) -> tuple[str, str]:
        options = self._roles(spec) if spec.labels else spec.given()
        if "ids" in options:
            options["ids"] = [column for column in names(options["ids"]) if column != spec.key]
        if options_changed:  # New data continues a space; a new recipe starts one.
            options.setdefault("space", "new")
        version = self._store.train(name, **options)
        release = current_release(self._store, name)
        count = len(release.versions) if release else 1
        chain = f", {count} versions" if count > 1 else ""
        refused = f"; not promoted: {version.refusal}" if version.refusal else ""
        return version.ref, f"{version.rows:,} keys, {version.dim} dimensions{chain}{refused}"

    def _model(self, name: str, spec: Any, _: bool) -> tuple[str, str]:
        model = self._store.fit(name, **self._roles(spec))
        report = model.report
        return model.ref, f"{report.scored_on} {report.name_of(report.metric)} {report.score:.4f} ({report.chosen})"

    def _training_set(self, name: str, spec: Any, _: bool) -> tuple[str, str]:
        time_column = None if spec.at else self._pipeline.labels[spec.labels].time
        options = spec.given("labels", "out")
        table = self._store.training_set(self._label_rows(spec.labels), time=time_column, save=name, **options)
        return table.manifest["ref"], f"{len(table):,} rows, {len(table.coverage)} features"


def _words(value: Any) -> Iterator[str]:
    """Whatever in a step's options could name a table or an embedding."""
    if isinstance(value, str):
        yield from re.findall(r"^[\w-]+(?=$|[:@])", value)
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _words(item)
