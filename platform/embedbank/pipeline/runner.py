"""Running a pipeline's steps in order, and skipping those whose options and inputs have not changed."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

import sqlalchemy as sa

from embedbank import progress
from embedbank.aliases import PathLike
from embedbank.arguments import checked
from embedbank.catalog.ownership import OWNED, describe
from embedbank.catalog.records import split_ref, written_by
from embedbank.errors import ConflictError
from embedbank.joins.training_sets.result import TrainingSet
from embedbank.models import Model
from embedbank.models.recording import predictions_table
from embedbank.pipeline import provenance, telecom
from embedbank.pipeline.loading import Document
from embedbank.pipeline.provenance import Kind, Provenance, Record, log_step
from embedbank.pipeline.schema import NOTES, OUTPUTS, MonitorSpec, ScoresSpec, Spec, TableSpec
from embedbank.pipeline.sources import SourceReader, fingerprint
from embedbank.pipeline.steps import Notes, Steps
from embedbank.storage.disk import checksum
from embedbank.storage.objects import as_location
from embedbank.store import Store
from embedbank.tables.times import format_instant, instant_or_now

if TYPE_CHECKING:
    from embedbank.lifecycle.monitoring.result import Monitoring

_NOT_OF_THE_SPACE = ("as_of", "at", "every", "start", "space", "device")
"""Options that say when or where an embedding is trained. Editing any other option starts a new space."""


@dataclass(frozen=True)
class StepResult:
    """One step of a run.

    Attributes:
        kind: "table", "embedding", "model", "training_set", "scores" or "monitor".
        ref: The result's name and number, such as "orders@2".
        outcome: A few words on the result.
        skipped: Whether the store held the result already.
        seconds: How long the step took.
    """

    kind: Kind | Literal["scores", "monitor"]
    ref: str
    outcome: str
    skipped: bool
    seconds: float


@dataclass
class Run:
    """What a run did.

    Attributes:
        store: The store that it wrote to.
        simulated: Whether its data was the simulated telecom.
        steps: Its steps, in order.
        models: Its models, by name.
        monitors: What its monitors found, by model.
        files: The reports, training sets and scores that it keeps as files.
    """

    store: Store
    simulated: bool
    steps: list[StepResult] = field(default_factory=list)
    models: dict[str, Model] = field(default_factory=dict)
    monitors: dict[str, "Monitoring"] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)


@checked
def run(
    path: PathLike,
    store: Store | PathLike,
    *,
    data: PathLike | None = None,
    overrides: Mapping[str, object] | None = None,
    force: bool = False,
) -> Run:
    """Run a pipeline file: its tables, then its embeddings, models, training sets, scores and monitors.

    A step is skipped if the store holds what the same options and inputs made. A table reads only its new files.

    Args:
        path: The YAML file.
        store: The store, or its folder. The pipeline's output files are written under that folder.
        data: The folder to read files from, or its s3:// or gs:// URL. By default, the pipeline's own.
        overrides: Values to replace, by their dotted path, such as `{"models.churn.preset": "fast"}`.
        force: Replace what the pipeline did not make, and promote what the gate would refuse.

    Returns:
        The steps, the models by name, and the files written.

    Raises:
        InputError: The file or its data cannot be used. The message gives the line and column.
        ConflictError: A name holds something that this pipeline did not make, or someone else wrote to it since.
        PromotionRefused: The gate refuses an embedding.
    """
    document = Document(path, overrides or {})
    return _Runner(document, store if isinstance(store, Store) else Store(store), data, force).run()


class _Runner:
    def __init__(self, document: Document, store: Store, data: PathLike | None, force: bool) -> None:
        self._document = document
        self._store = store
        self._force = force
        simulate = document.pipeline.simulate if data is None else None
        folder = document.path.parent if data is None else as_location(data)
        if simulate is not None:
            with progress.task("Simulating a telecom"):
                write = partial(telecom.write, size=simulate.size, seed=simulate.seed)
                folder = store.files.cached("simulated", f"{simulate} {checksum(Path(telecom.__file__))}", write)
        self._steps = Steps(document, store, SourceReader(document, folder), force)
        self._result = Run(store, simulated=simulate is not None)
        path = document.path.resolve()  # A file inside the store stays the same pipeline when the store is copied.
        self._file = str(path.relative_to(store.root) if path.is_relative_to(store.root) else path)

    def run(self) -> Run:
        pipeline = self._document.pipeline
        entries = [(kind, *entry) for kind in get_args(Kind) for entry in getattr(pipeline, f"{kind}s").items()]
        for kind, name, spec in entries:
            with self._document.at(f"{kind}s", name):
                found = self._check_writable(kind, name, self._record(spec, inputs=""), before_inputs=True)
            if found and found.record and found.record.loaded and not self._force:
                self._steps.sources.contents.update(found.record.loaded["files"])
        for kind, name, spec in entries:
            with self._document.at(f"{kind}s", name), progress.task(f"{kind.replace('_', ' ')} {name}".capitalize()):
                step = self._step(kind, name, spec)
            self._result.steps.append(step)
            if kind == "model":
                self._result.models[name] = self._store.model(step.ref)
                self._write(step, spec.report, self._result.models[name].report.save)
            elif kind == "training_set":
                self._write(step, spec.out, partial(self._export, step.ref))
        at = format_instant(instant_or_now(pipeline.at))
        for name, scores in pipeline.scores.items():
            with self._document.at("scores", name), progress.task(f"Scores of {name}"):
                self._score(name, scores, at)
        for name, monitor in pipeline.monitors.items():
            with self._document.at("monitors", name), progress.task(f"Monitoring {name}"):
                self._monitor(name, monitor, at)
        return self._result

    def _score(self, name: str, spec: ScoresSpec, at: str) -> None:
        start = time.perf_counter()
        model = self._result.models.get(name) or self._store.model(name)
        rows = model.predict_all(at=at, record=True, **spec.given("out"))
        table = self._store.table(predictions_table(name))
        step = StepResult("scores", table.ref, f"{len(rows):,} entities at {at}", False, time.perf_counter() - start)
        self._result.steps.append(step)
        self._write(step, spec.out, TrainingSet(rows, {}, {}).to_file)

    def _monitor(self, name: str, spec: MonitorSpec, at: str) -> None:
        start = time.perf_counter()
        labels = self._steps.labels[spec.labels].rows if spec.labels else None
        found = self._store.monitor(name, labels, at=at, **spec.given("labels", "report"))
        outcome = f"{len(found.periods)} periods, {sum(alert.open for alert in found.alerts)} open alerts"
        step = StepResult("monitor", name, outcome, False, time.perf_counter() - start)
        self._result.steps.append(step)
        self._result.monitors[name] = found
        self._write(step, spec.report, found.save)

    def _step(self, kind: Kind, name: str, spec: Spec) -> StepResult:
        """Make one thing, unless the store holds what the same options and inputs made."""
        start = time.perf_counter()
        record = self._record(spec, inputs=self._steps.inputs(kind, name, spec))
        if isinstance(spec, TableSpec):
            record = replace(record, loaded=self._steps.table(name, spec).loaded())
        with self._store.catalog.read() as db:
            log_position = provenance.log_position(db)
        found = self._check_writable(kind, name, record)
        last = found.record if found else None
        if found and last and last.file is None:
            last = self._upgraded(kind, name, spec, found, record) or last
        before = last.notes if last else {}
        notes = {part: record.notes.get(part) for part in NOTES if record.notes.get(part) != before.get(part)}

        same_options = last if found and found.intact and last and last.options == record.options else None
        if same_options and not spec.given().get("refit_on_new_data", True):
            record = replace(record, inputs=same_options.inputs)

        if found and last and found.intact and last.same_work(record):
            ref = last.ref or found.holding.ref
            skipped = True
            ours = last.continued_by(record, self._store.root) or self._force
        else:
            new_space = found is not None and (last is None or last.space != record.space)
            author = provenance.authorship(kind, name, record)
            with written_by(author):
                loaded = same_options.loaded if same_options else None
                ref = self._steps.make(kind, name, spec, notes, new_space=new_space, loaded=loaded)
            with self._store.catalog.read() as db:
                provenance.check_only_writer(db, kind, ref, author, since=log_position)
            skipped = found is not None and ref == found.holding.ref  # The step ran, and found nothing to add.
            ours = True
        record = replace(record, ref=ref)
        if ours and not (found and found.logged and found.record == record):
            self._log(kind, name, record, notes, found)
        return StepResult(kind, ref, self._steps.outcome(kind, ref), skipped, time.perf_counter() - start)

    def _record(self, spec: Spec, *, inputs: str) -> Record:
        options = spec.options()
        space = {name: value for name, value in options.items() if name not in _NOT_OF_THE_SPACE}
        pipeline = self._document.pipeline.name
        return Record(fingerprint(options), inputs, fingerprint(space), spec.notes(), self._file, pipeline)

    def _check_writable(self, kind: Kind, name: str, ours: Record, *, before_inputs: bool = False) -> Provenance | None:
        """Refuse a name that holds someone else's work, unless that is just what this step would make."""
        with self._store.catalog.read() as db:
            found = provenance.find_provenance(db, kind, name)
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

    def _upgraded(self, kind: Kind, name: str, spec: Spec, found: Provenance, ours: Record) -> Record | None:
        """Translate a record that embedbank 0.1 logged, if its options are this step's.

        Its fingerprint of the options includes the owner and description, so each possible value of those is tried.
        """
        old = found.record
        assert old is not None
        stored = {}
        if found.holding.kind in OWNED:
            table = OWNED[found.holding.kind]
            with self._store.catalog.read() as db:
                rows = db.execute(sa.select(table).filter_by(name=name).order_by(*table.primary_key)).mappings()
                stored = dict(rows.all()[-1])
        for values in product(*((spec.notes().get(part), stored.get(part), None) for part in NOTES)):
            notes = {part: value for part, value in zip(NOTES, values, strict=True) if value is not None}
            options = spec.given(*OUTPUTS, *NOTES) | notes
            if fingerprint(options) == old.options:
                same = old.inputs == self._steps.inputs(kind, name, spec, every_word=True)
                return replace(ours, inputs=ours.inputs if same else "", notes=notes, ref=old.ref)
        return None

    def _log(self, kind: Kind, name: str, record: Record, notes: Notes, found: Provenance | None) -> None:
        """Log the step's own result, not whatever the name holds by now, and apply its owner and description."""
        number = split_ref(str(record.ref))[1]
        assert number is not None
        if found and found.holding.kind == "embedding":
            # A train that had nothing to add may have returned an earlier version of the release.
            number = max(number, split_ref(found.holding.ref)[1] or 0)
        with self._store.writing(), self._store.catalog.write() as db:
            holding = provenance.holding_of(db, kind, name, number)
            if kind in OWNED:
                describe(db, kind, name, notes)
            log_step(db, kind, name, record, holding)

    def _write(self, step: StepResult, target: str | None, write: Callable[[Path], object]) -> None:
        """Write a step's file, unless the step was skipped and the file is there."""
        if target is not None:
            path = self._store.root / Path(target).expanduser()
            if not (step.skipped and path.exists()):
                with progress.task(f"Writing {path.name}"):
                    write(path)
            self._result.files.append(path)

    def _export(self, ref: str, path: Path) -> None:
        self._store.saved_training_set(ref).to_file(path)
