"""Which pipeline made what a name holds now, and from which options and inputs.

A run logs each step with the identity of its result. The line counts only while the catalog still holds that result.
"""

from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal

import sqlalchemy as sa

from embedbank.catalog import schema
from embedbank.catalog.identity import NUMBERED, created_at
from embedbank.catalog.records import log_event, next_number
from embedbank.embeddings.releases import find_head
from embedbank.pipeline.sources import fingerprint
from embedbank.tables.revisions import revision_row

Kind = Literal["table", "embedding", "model", "training_set"]
_WRITES = {"table": ["create", "replace"], "embedding": ["publish"], "model": ["fit"], "training_set": ["save"]}


@dataclass(frozen=True)
class Record:
    """Fingerprints of a step's `options`, of those that define an embedding's space, and of its `inputs`.

    `notes` are the owner and description that the file gave. Records of the first release have no `file` or `space`.
    """

    options: str
    inputs: str
    space: str | None = None
    notes: dict[str, str] = field(default_factory=dict)
    file: str | None = None
    pipeline: str | None = None
    ref: str | None = None

    def same_work(self, other: "Record") -> bool:
        return (self.options, self.inputs) == (other.options, other.inputs)

    def continued_by(self, other: "Record", root: Path) -> bool:
        """Whether `other` is of the same pipeline: by name, by file, or as the same step of a file that has moved."""
        if self.pipeline and other.pipeline:
            return self.pipeline == other.pipeline
        if self.file in (None, other.file):
            return True
        return self.options == other.options and not (root / str(self.file)).exists()


@dataclass(frozen=True)
class Holding:
    """What a name holds: its kind in the catalog, its newest number, and a value that no other content shares."""

    kind: Kind
    ref: str
    identity: str
    created_at: int


@dataclass(frozen=True)
class Provenance:
    """What a name holds, and the last record of a pipeline for that name. It is `intact` if it is about that."""

    holding: Holding
    record: Record | None = None
    intact: bool = False
    logged: bool = False


def find_provenance(db: sa.Connection, kind: Kind, name: str) -> Provenance | None:
    """None if the name is free."""
    if (holding := find_holding(db, kind, name)) is None:
        return None
    log = schema.log.c
    newest_first = schema.log.select().order_by(log.id.desc())
    steps = db.execute(newest_first.where(log.action == f"pipeline {kind}", log.subject == name).limit(100)).all()
    for step in steps:
        if _is_about(step, holding):
            return Provenance(holding, _record(step.detail), intact=True, logged=True)
        if "not promoted" not in step.detail.get("outcome", ""):  # The first release also logged refused steps.
            break
    # The run was killed after the write, or its version was refused and has been promoted since.
    write = db.execute(newest_first.where(log.action.in_(_WRITES[holding.kind]), log.subject == holding.ref)).first()
    author = write.detail.get("author", {}) if write and (not steps or write.id > steps[0].id) else {}
    if author.get("step") == [kind, name]:
        return Provenance(holding, _record(author), intact=True)
    since = created_at(db, holding.kind, name) or 0
    return Provenance(holding, _record(steps[0].detail) if steps and steps[0].at >= since else None)


def find_holding(db: sa.Connection, kind: Kind, name: str) -> Holding | None:
    if kind == "embedding" and (head := find_head(db, name)) is not None:
        return holding_of(db, kind, name, max(head.versions))
    if kind in ("model", "training_set"):
        number = next_number(db, NUMBERED[kind], name) - 1
        return holding_of(db, kind, name, number) if number else None
    if (revision := revision_row(db, name)) is None:
        return None
    holding = holding_of(db, "table", name, revision.number)
    if kind == "embedding":  # Text vectors are a table, which gains a revision whenever its source does.
        origin = (revision.content["definition"].get("origin") or {}) | {"lineage": None}
        first = created_at(db, "table", name) or 0
        return replace(holding, identity=fingerprint(first, origin), created_at=first)
    return holding


def holding_of(db: sa.Connection, kind: Kind, name: str, number: int) -> Holding:
    written = db.scalar(sa.select(NUMBERED[kind].c.created_at).filter_by(name=name, number=number)) or 0
    return Holding(kind, f"{name}@{number}", fingerprint(number, written), written)


def authorship(kind: Kind, name: str, record: Record) -> dict[str, Any]:
    """What a step's own write adds to its line in the log."""
    return asdict(record) | {"step": [kind, name]}


def log_step(db: sa.Connection, kind: Kind, name: str, record: Record, holding: Holding) -> None:
    log_event(db, f"pipeline {kind}", name, **asdict(record), identity=holding.identity)


def _is_about(step: sa.Row[Any], holding: Holding) -> bool:
    if "identity" in step.detail:
        return bool(step.detail["identity"] == holding.identity)
    return step.detail["ref"] in (holding.ref, step.subject) and holding.created_at <= step.at


def _record(detail: dict[str, Any]) -> Record:
    return Record(**{one.name: detail[one.name] for one in fields(Record) if one.name in detail})
