"""Running a pipeline's steps in order, and skipping those whose options and inputs have not changed."""

import os
import re
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from embedbank import progress
from embedbank.arguments import checked
from embedbank.catalog.authors import written_by
from embedbank.catalog.describing import describe
from embedbank.catalog.identity import created_at
from embedbank.catalog.ownership import OWNED, owners
from embedbank.catalog.records import split_ref
from embedbank.embeddings.publishing import current_release
from embedbank.embeddings.versions import NotPromotedWarning
from embedbank.errors import ConflictError, InputError, PromotionRefused
from embedbank.models import Model
from embedbank.pipeline import telecom
from embedbank.pipeline.loading import Document
from embedbank.pipeline.provenance import (
    Kind,
    Provenance,
    Record,
    authorship,
    find_holding,
    find_provenance,
    holding_of,
    log_step,
)
from embedbank.pipeline.sources import Sources, fingerprint
from embedbank.store import Store
from embedbank.tables.reading.conventions import MEANING
from embedbank.tables.revisions import find_table
from embedbank.tables.writing.adding import names
from embedbank.trainers.methods import default_method

KINDS: tuple[Kind, ...] = ("table", "embedding", "model", "training_set")
_NOTES = ("owner", "description")
_OUTPUTS = ("report", "out")
_NOT_OF_THE_SPACE = ("as_of", "at", "every", "start", "space", "device")
"""Options that say when or where an embedding is trained. Editing any other one starts a new space."""
_REFERENCES = ("events", "table", "init", "tables", "embeddings", "features")
"""Options that can name a table or an embedding."""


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


@checked
def run(
    path: str | os.PathLike[str],
    store: Store | str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    force: bool = False,
) -> Run:
    """Run a pipeline file: its tables, then its embeddings, models and training sets.

    Files are read from `data`, by default the pipeline's own folder, and written under the store's. `overrides`
    replaces values by their dotted path, as in `{"models.churn.preset": "fast"}`.

    Raises `ConflictError` rather than replace what the pipeline did not make, or what was changed since it did, and
    `PromotionRefused` if the gate refuses an embedding. `force` goes ahead in both cases.
    """
    document = Document(path, overrides or {})
    return _Runner(document, store if isinstance(store, Store) else Store(store), data, force).run()


@dataclass(frozen=True)
class _Task:
    """A step that has to run: the owner and description to write with it, and whether its options ask for a space."""

    name: str
    spec: Any
    notes: dict[str, str | None]
    new_space: bool


class _Runner:
    def __init__(self, document: Document, store: Store, data: str | os.PathLike[str] | None, force: bool) -> None:
        self._document = document
        self._pipeline = document.pipeline
        self._store = store
        self._force = force
        simulate = self._pipeline.simulate if data is None else None
        folder = document.path.parent if data is None else Path(data).expanduser()
        if simulate is not None:
            with progress.task("Simulating a telecom"):
                write = partial(telecom.write, size=simulate.size, seed=simulate.seed)
                folder = store.files.cached("simulated", repr(simulate), write)
        self._sources = Sources(document, folder)
        self._result = Run(store, simulated=simulate is not None)
        self._label_rows = cache(self._read_labels)
        path = document.path.resolve()  # A file inside the store stays the same pipeline when the store is copied.
        self._file = str(path.relative_to(store.root) if path.is_relative_to(store.root) else path)

    def run(self) -> Run:
        spec: Any
        for kind in KINDS:
            for name, spec in getattr(self._pipeline, f"{kind}s").items():
                with self._document.at(f"{kind}s", name):
                    self._check_writable(kind, name, self._record(spec, inputs=""), before_inputs=True)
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

    def _step(self, kind: Kind, name: str, spec: Any, make: Callable[[_Task], str]) -> Step:
        """Make one thing, unless the store holds what the same options and inputs made."""
        start = time.perf_counter()
        with self._document.at(f"{kind}s", name), progress.task(f"{kind.replace('_', ' ')} {name}".capitalize()):
            options = _options(spec)
            record = self._record(spec, inputs=self._inputs(kind, name, spec, options))
            found = self._check_writable(kind, name, record)
            last = found.record if found else None
            if found and last and last.file is None:
                last = self._upgraded(kind, name, spec, found, record)
            before = last.notes if last else {}
            notes = {part: record.notes.get(part) for part in _NOTES if record.notes.get(part) != before.get(part)}

            skipped = bool(found and found.intact and last and last.same_work(record))
            if found and last and skipped:
                ref = last.ref or (found.holding.ref if found.holding.kind == kind else name)
            else:
                new_space = found is not None and (last is None or last.space != record.space)
                with written_by(authorship(kind, name, record)):
                    ref = make(_Task(name, spec, notes, new_space))
            record = replace(record, ref=ref)
            shared = skipped and last and not last.continued_by(record, self._store.root) and not self._force
            if not shared and not (found and found.logged and found.record == record):
                self._log(kind, name, record, notes, found)
            outcome = self._outcome(kind, ref)
        unchanged = found is not None and ref == found.holding.ref  # It ran, and found nothing to add.
        self._result.steps.append(Step(kind, ref, outcome, skipped or unchanged, time.perf_counter() - start))
        return self._result.steps[-1]

    def _record(self, spec: Any, *, inputs: str) -> Record:
        options = _options(spec)
        space = {name: value for name, value in options.items() if name not in _NOT_OF_THE_SPACE}
        notes = {part: value for part in _NOTES if (value := getattr(spec, part, None)) is not None}
        return Record(fingerprint(options), inputs, fingerprint(space), notes, self._file, self._pipeline.name)

    def _check_writable(self, kind: Kind, name: str, ours: Record, *, before_inputs: bool = False) -> Provenance | None:
        """Refuse a name that holds someone else's work, unless that is just what this step would make."""
        with self._store.catalog.read() as db:
            found = find_provenance(db, kind, name)
        if found is None or self._force:
            return found
        last = found.record
        if last is None:
            problem = "was not made by this pipeline"
        elif not last.continued_by(ours, self._store.root):
            if found.intact and last.options == ours.options and (before_inputs or last.inputs == ours.inputs):
                return found
            problem = f"belongs to the pipeline {last.pipeline or last.file}"
        elif not found.intact:
            problem = f"was changed outside this pipeline, which last made {last.ref}"
        else:
            return found
        raise ConflictError(
            f"The {found.holding.kind.replace('_', ' ')} {found.holding.ref} {problem}, and the run would replace it. "
            "Use another name, or take the step out to keep what is there. To go ahead, run with force (--force)."
        )

    def _upgraded(self, kind: Kind, name: str, spec: Any, found: Provenance, ours: Record) -> Record | None:
        """A record of the first release in today's terms. Its fingerprints include the owner and description."""
        assert found.record is not None
        given = spec.given(*_OUTPUTS)
        stored: Mapping[Any, Any] = {}
        if (table := OWNED.get(found.holding.kind)) is not None:
            with self._store.catalog.read() as db:
                stored = (
                    db.execute(sa.select(table).filter_by(name=name).order_by(*table.primary_key)).mappings().all()[-1]
                )
        for values in product(*((given.get(part), stored.get(part), None) for part in _NOTES)):
            notes = {part: value for part, value in zip(_NOTES, values, strict=True) if value is not None}
            options = spec.given(*_OUTPUTS, *_NOTES) | notes
            if fingerprint(options) == found.record.options:
                inputs = self._inputs(kind, name, spec, options, every_word=True)
                same = inputs == found.record.inputs or _is_text(kind, options)
                return replace(ours, inputs=ours.inputs if same else "", notes=notes, ref=found.record.ref)
        return found.record

    def _inputs(self, kind: Kind, name: str, spec: Any, options: dict[str, Any], *, every_word: bool = False) -> str:
        """A fingerprint of a step's rows, and of each table and embedding that its options name."""
        if kind == "table":
            return self._sources.fingerprint(spec, options)
        if _is_text(kind, options):  # Text vectors follow their table by themselves, for as long as it is that table.
            with self._store.catalog.read() as db:
                return fingerprint(created_at(db, "table", options.get("events") or options.get("table") or ""))
        read: dict[str, Any] = {}
        if spec.labels:
            with self._document.at("labels", spec.labels):
                read[""] = self._sources.fingerprint(self._pipeline.labels[spec.labels])
        scanned = options.keys() - {"labels"} if every_word else options.keys() & _REFERENCES
        for word in set(_words([options[option] for option in scanned])) - ({name} if kind == "embedding" else set()):
            if release := current_release(self._store, word):
                read[word] = [version.file for version in release.versions]
            elif table := find_table(self._store, word):
                read[word] = table.digest
        return fingerprint(read)

    def _log(
        self, kind: Kind, name: str, record: Record, notes: Mapping[str, str | None], found: Provenance | None
    ) -> None:
        """Note the step's own result, not whatever the name holds by now, and apply its owner and description."""
        number = split_ref(str(record.ref))[1]
        with self._store.writing(), self._store.catalog.write() as db:
            holding = find_holding(db, kind, name) if number is None else holding_of(db, kind, name, number)
            if found and found.holding.kind == "embedding" and number is not None:
                # A train that had nothing to add may have returned an earlier version of the release.
                holding = found.holding if number < int(split_ref(found.holding.ref)[1] or 0) else holding
            if holding is not None:
                if holding.kind in OWNED:
                    describe(db, holding.kind, name, notes)
                log_step(db, kind, name, record, holding)

    def _outcome(self, kind: Kind, ref: str) -> str:
        if kind == "table":
            return f"{self._store.table(ref).rows:,} rows"
        if kind == "model":
            report = self._store.model(ref).report
            return f"{report.scored_on} {report.name_of(report.metric)} {report.score:.4f} ({report.chosen})"
        if kind == "training_set":
            manifest = next(one for one in self._store.saved_training_sets() if one["ref"] == ref)
            return f"{manifest['rows']:,} rows, {len(manifest['coverage'])} features"
        if (release := current_release(self._store, split_ref(ref)[0])) is None:
            table = self._store.table(ref)
            return f"{table.rows:,} texts, {table.schema.field(ref).type.list_size} dimensions"
        chain = f", {len(release.versions)} versions" if release.versions[1:] else ""
        return f"{release.newest.rows:,} keys, {release.dim} dimensions{chain}"

    def _write(self, step: Step, target: str | None, write: Callable[..., object]) -> None:
        if target is not None:
            path = self._store.root / Path(target).expanduser()
            if not (step.skipped and path.exists()):
                with progress.task(f"Writing {path.name}"):
                    write(path)
            self._result.files.append(path)

    def _table(self, task: _Task) -> str:
        spec = task.spec
        before = find_table(self._store, task.name)
        data, reading = self._sources.data(spec)
        options = {option: getattr(spec, option) for option in ("time", "known_at", "delay", "timezone")}
        # The file says all there is to say about reading, so the table forgets the options that it no longer gives.
        options |= dict.fromkeys(MEANING) | reading | task.notes | {"mode": "replace"}
        if spec.ids is None:
            table = self._store.add_features(task.name, data, key=spec.key, ttl=spec.ttl, **options)
        else:
            table = self._store.add_events(task.name, data, ids=spec.ids, **options)
        if before is not None and table.revision > before.revision + 1:
            raise ConflictError(
                f"Someone wrote {task.name}@{table.revision - 1} while the pipeline was writing {table.ref}, which "
                "replaced it. That revision can still be read until gc runs. Add its rows to the source and run again."
            )
        return table.ref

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
        if "target" not in (options := roles | spec.given("report", *_NOTES)):
            raise InputError(f"target is required, here or in the label set {spec.labels!r}.")
        return options | {"labels": self._label_rows(spec.labels)}

    def _embedding(self, task: _Task) -> str:
        spec = task.spec
        options = self._roles(spec) if spec.labels else spec.given(*_NOTES)
        if "ids" in options:
            options["ids"] = [column for column in names(options["ids"]) if column != spec.key]
        renewed = task.new_space and not options.get("space")
        options |= task.notes | ({"space": "new"} if renewed else {}) | ({"force": True} if self._force else {})
        with warnings.catch_warnings(action="ignore", category=NotPromotedWarning):
            version = self._store.train(task.name, **options)
        if version.refusal:
            cause = "The edited options start a new space. " if renewed else ""
            remedy = "undo the edit, give `space: same` to stay in the current space, or " if renewed else ""
            raise PromotionRefused(
                f"{cause}{version.ref} is stored but not promoted, so the run stops here. {version.refusal} "
                f"To go on, {remedy}run the pipeline with force (--force)."
            )
        return version.ref

    def _model(self, task: _Task) -> str:
        with self._store.catalog.read() as db:
            owner = task.notes.get("owner") or owners(db).get(("model", task.name))
        return self._store.fit(task.name, **self._roles(task.spec), owner=owner, description=task.spec.description).ref

    def _training_set(self, task: _Task) -> str:
        spec = task.spec
        time_column = None if spec.at else self._pipeline.labels[spec.labels].time
        options = spec.given("labels", "out")
        table = self._store.training_set(self._label_rows(spec.labels), time=time_column, save=task.name, **options)
        return str(table.manifest["ref"])


def _options(spec: Any) -> dict[str, Any]:
    """The options that decide what a step makes."""
    options: dict[str, Any] = spec.given(*_OUTPUTS, *_NOTES, "force")
    if options.get("space") != "new":
        options.pop("space", None)
    return options


def _is_text(kind: Kind, options: Mapping[str, Any]) -> bool:
    return kind == "embedding" and (options.get("method") or default_method(options)) == "text"


def _words(value: Any) -> Iterator[str]:
    """Whatever in a step's options could name a table or an embedding."""
    if isinstance(value, str):
        yield from re.findall(r"^[\w-]+(?=$|[:@])", value)
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _words(item)
