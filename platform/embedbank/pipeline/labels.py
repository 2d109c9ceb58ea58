"""A pipeline's label sets, which are read from an origin or made from a table by `make_labels`."""

from dataclasses import dataclass

import pyarrow as pa

from embedbank.aliases import Json
from embedbank.joins.training_sets.make_labels import KNOWN_AT, TIME
from embedbank.pipeline.loading import Document
from embedbank.pipeline.schema import MAKING_LABELS
from embedbank.pipeline.sources import SourceReader, fingerprint
from embedbank.store import Store
from embedbank.tables.writing.digest import Digest

_ROLES = ("target", "time", "known_at", "horizon", "ids", "timezone")


@dataclass(frozen=True)
class LabelSet:
    """Rows with outcomes, and the `roles` of their columns as options of `fit`."""

    rows: pa.Table
    roles: Json


class LabelSets:
    """Reads or makes each label set at most once a run."""

    def __init__(self, document: Document, store: Store, sources: SourceReader) -> None:
        self._document = document
        self._store = store
        self._sources = sources
        self._sets: dict[str, LabelSet] = {}

    def __getitem__(self, name: str) -> LabelSet:
        if name not in self._sets:
            with self._document.at("labels", name):
                self._sets[name] = self._load(name)
        return self._sets[name]

    def fingerprint(self, name: str) -> str:
        """A hash of a label set's options and rows."""
        spec = self._document.pipeline.labels[name]
        if spec.outcome is None:
            with self._document.at("labels", name):
                return self._sources.fingerprint(spec)
        digest = Digest()
        digest.update(self[name].rows)
        return fingerprint(self[name].roles, digest.hex())

    def _load(self, name: str) -> LabelSet:
        spec = self._document.pipeline.labels[name]
        given = spec.given()
        roles = {role: given[role] for role in _ROLES if role in given}
        if spec.outcome is None:
            times = dict.fromkeys(column for column in (spec.time, spec.known_at) if column)
            return LabelSet(self._sources.rows(spec, ids=spec.ids, times=list(times)), roles)
        made = self._store.make_labels(spec.outcome, **{name: given[name] for name in MAKING_LABELS if name in given})
        keys = [column for column in made.rows.column_names if column not in (TIME, KNOWN_AT)]
        target = {"target": next(iter(made.features))} if len(made.features) == 1 else {}
        return LabelSet(made.to_arrow(), {"time": TIME, "known_at": KNOWN_AT, "ids": keys, **target, **roles})
