"""For each kind of step: what it reads, the call of the store that makes it, and how its result is summed up."""

import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from embedbank.aliases import Json
from embedbank.arguments import as_tuple
from embedbank.catalog.ownership import owners
from embedbank.catalog.records import split_ref
from embedbank.embeddings.publishing import current_release
from embedbank.embeddings.releases import open_release
from embedbank.embeddings.versions import NotPromotedWarning
from embedbank.errors import InputError, PromotionRefused
from embedbank.models.report.numbers import format_score
from embedbank.pipeline.labels import LabelSets
from embedbank.pipeline.loading import Document
from embedbank.pipeline.provenance import Kind, Loaded
from embedbank.pipeline.schema import NOTES, Spec, TableSpec, TrainingSetSpec
from embedbank.pipeline.sources import SourceReader, fingerprint
from embedbank.pipeline.tables import TableStep
from embedbank.store import Store
from embedbank.tables.revisions import find_table

Notes = Mapping[str, str | None]
"""The owner and description to write, where they differ from the last run's."""

_REFERENCES = ("events", "table", "init", "tables", "embeddings", "features")
"""Options that can name a table or an embedding."""


@dataclass
class Steps:
    """Makes the things that a pipeline names."""

    document: Document
    store: Store
    sources: SourceReader
    force: bool

    def __post_init__(self) -> None:
        self.labels = LabelSets(self.document, self.store, self.sources)

    def table(self, name: str, spec: TableSpec) -> TableStep:
        return TableStep(self.store, self.sources, name, spec)

    def inputs(self, kind: Kind, name: str, spec: Spec, *, every_word: bool = False) -> str:
        """A fingerprint of a step's rows, and of each table and embedding that its options name.

        embedbank 0.1 looked for such names in all options, which `every_word` repeats.
        """
        options = spec.options()
        if isinstance(spec, TableSpec):
            return self.table(name, spec).inputs()
        read: dict[str, object] = {}
        if labels := options.get("labels"):
            read[""] = self.labels.fingerprint(labels)
        scanned = options.keys() - {"labels"} if every_word else options.keys() & _REFERENCES
        for word in set(_words([options[option] for option in scanned])) - ({name} if kind == "embedding" else set()):
            if release := current_release(self.store, word):
                # An encoder computes its vectors from its tables, so it changes with them even without a new version.
                digests = {table.digest for version in release.versions for table in version.tables.values()}
                read[word] = [*(version.file for version in release.versions), *sorted(digests)]
            elif table := find_table(self.store, word):
                read[word] = table.digest
        return fingerprint(read)

    def make(self, kind: Kind, name: str, spec: Spec, notes: Notes, *, new_space: bool, loaded: Loaded | None) -> str:
        """Run a step, and return the ref of its result.

        `new_space` says that an embedding's options were edited, and `loaded` what the same options made a table of.
        """
        if isinstance(spec, TableSpec):
            return self.table(name, spec).make(notes, loaded)
        if isinstance(spec, TrainingSetSpec):
            return self._training_set(name, spec)
        return self._model(name, spec, notes) if kind == "model" else self._embedding(name, spec, notes, new_space)

    def outcome(self, kind: Kind, ref: str) -> str:
        """A few words on a step's result."""
        if kind == "table":
            return f"{self.store.table(ref).rows:,} rows"
        if kind == "model":
            report = self.store.model(ref).report
            score = f"{report.scored_on} {report.name_of(report.metric)} {format_score(report.metric, report.score)}"
            return f"{score} ({report.chosen}), {report.labels:,} labels"
        if kind == "training_set":
            manifest = next(saved for saved in self.store.saved_training_sets() if saved["ref"] == ref)
            return f"{manifest['rows']:,} rows, {len(manifest['coverage'])} features"
        release = open_release(self.store, split_ref(ref)[0])
        chain = f", {len(release.versions)} versions" if release.versions[1:] else ""
        return f"{release.newest.rows:,} keys, {release.dim} dimensions{chain}"

    def _embedding(self, name: str, spec: Spec, notes: Notes, new_space: bool) -> str:
        options = self._with_labels(spec) if spec.given().get("labels") else spec.given(*NOTES)
        if "ids" in options:
            options["ids"] = [column for column in as_tuple(options["ids"]) if column != options.get("key")]
        renewed = new_space and not options.get("space")
        options |= {**notes, **({"space": "new"} if renewed else {}), **({"force": True} if self.force else {})}
        with warnings.catch_warnings(action="ignore", category=NotPromotedWarning):
            version = self.store.train(name, **options)
        if version.refusal:
            cause = "The edited options start a new space. " if renewed else ""
            remedy = "undo the edit, give `space: same` to stay in the current space, or " if renewed else ""
            raise PromotionRefused(
                f"{cause}{version.ref} is stored but not promoted, so the run stops here. {version.refusal} "
                f"To go on, {remedy}run the pipeline with force (--force)."
            )
        return version.ref

    def _model(self, name: str, spec: Spec, notes: Notes) -> str:
        with self.store.catalog.read() as db:
            owner = notes.get("owner") or owners(db).get(("model", name))
        return self.store.fit(
            name, **self._with_labels(spec), owner=owner, description=spec.notes().get("description")
        ).ref

    def _training_set(self, name: str, spec: TrainingSetSpec) -> str:
        labels = self.labels[spec.labels]
        time = None if spec.at else labels.roles.get("time")
        made = self.store.training_set(labels.rows, time=time, save=name, **spec.given("labels", "out"))
        return str(made.manifest["ref"])

    def _with_labels(self, spec: Spec) -> Json:
        """A step's options, with its label set's rows and the roles of their columns."""
        options = spec.given("report", "refit_on_new_data", *NOTES)
        name = options["labels"]
        labels = self.labels[name]
        roles = labels.roles
        if options.get("method") == "ticket":  # Its table has the IDs, and pairs of duplicates have no outcome.
            roles = {role: value for role, value in roles.items() if role != "ids"}
        if not {"target", "duplicates"} & (roles | options).keys():
            raise InputError(f"target is required, here or in the label set {name!r}.")
        return roles | options | {"labels": labels.rows}


def _words(value: object) -> Iterator[str]:
    """Whatever in a step's options could name a table or an embedding."""
    if isinstance(value, str):
        yield from re.findall(r"^[\w-]+(?=$|[:@])", value)
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _words(item)
