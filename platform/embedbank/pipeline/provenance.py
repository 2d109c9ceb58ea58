"""Which pipeline made what a name holds now, and from which options and inputs.

A run logs each step with the identity of its result. The line counts only while the catalog still holds that result.
"""

from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Literal, TypedDict

import sqlalchemy as sa

from embedbank.aliases import Json
from embedbank.catalog import schema
from embedbank.catalog.identity import NUMBERED, created_at
from embedbank.catalog.records import log_event, next_number, split_ref
from embedbank.embeddings.releases import find_head
from embedbank.errors import ConflictError
from embedbank.pipeline.sources import fingerprint
from embedbank.tables.revisions import revision_row

Kind = Literal["table", "embedding", "model", "training_set"]
_WRITES = {
    "table": ["create", "replace", "append", "sync"],
    "embedding": ["publish"],
    "model": ["fit"],
    "training_set": ["save"],
}
"""The actions with which a step's own write is logged."""
_CHANGES = {**_WRITES, "embedding": ["publish", "promote", "rollback"]}
"""All the actions that change what a name holds."""


class Loaded(TypedDict):
    """What a table was made of: the content of its `files` by their stamps, and a fingerprint of the `rest`."""

    files: dict[str, str]
    rest: str


@dataclass(frozen=True)
class Record:
    """Fingerprints of a step's `options`, of those that define an embedding's space, and of its `inputs`.

    `notes` are the owner and description that the file gave. Records of embedbank 0.1 have no `file` or `space`.
    """

    options: str
    inputs: str
    space: str | None = None
    notes: dict[str, str] = field(default_factory=dict)
    file: str | None = None
    pipeline: str | None = None
    ref: str | None = None
    loaded: Loaded | None = None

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
    """What a name holds, and the last record of a pipeline for that name.

    `intact` says that the name still holds the record's result, and `logged` that the run lived to log the step.
    """

    holding: Holding
    record: Record | None = None
    intact: bool = False
    logged: bool = False


def find_provenance(db: sa.Connection, kind: Kind, name: str) -> Provenance | None:
    """Find out who made what a name holds. None if the name is free."""
    holding = find_holding(db, kind, name)
    if holding is None:
        return None
    log = schema.log.c
    newest_first = schema.log.select().order_by(log.id.desc())
    steps = db.execute(newest_first.where(log.action == f"pipeline {kind}", log.subject == name).limit(100)).all()
    for step in steps:
        if _is_about(step.detail, step.at, name, holding):
            return Provenance(holding, _record(step.detail), intact=True, logged=True)
        if "not promoted" not in step.detail.get("outcome", ""):  # embedbank 0.1 also logged refused steps.
            break
    # The run was killed after the write, or its version was refused and has been promoted since.
    write = db.execute(newest_first.where(log.action.in_(_WRITES[holding.kind]), log.subject == holding.ref)).first()
    author = write.detail.get("author", {}) if write and (not steps or write.id > steps[0].id) else {}
    if author.get("step") == [kind, name]:
        return Provenance(holding, _record(author), intact=True)
    since = created_at(db, holding.kind, name) or 0
    return Provenance(holding, _record(steps[0].detail) if steps and steps[0].at >= since else None)


def find_holding(db: sa.Connection, kind: Kind, name: str) -> Holding | None:
    """What a name holds now, if anything."""
    head = find_head(db, name) if kind == "embedding" else None
    if head is not None:
        return holding_of(db, kind, name, max(head.versions))
    if kind in ("model", "training_set"):
        number = next_number(db, NUMBERED[kind], name) - 1
        return holding_of(db, kind, name, number) if number else None
    revision = revision_row(db, name)
    if revision is None:
        return None
    holding = holding_of(db, "table", name, revision.number)
    if kind == "embedding":  # Formats 1 and 2 keep text vectors as a table, which the step will replace.
        origin = (revision.content["definition"].get("origin") or {}) | {"lineage": None}
        first = created_at(db, "table", name) or 0
        return replace(holding, identity=fingerprint(first, origin), created_at=first)
    return holding


def holding_of(db: sa.Connection, kind: Kind, name: str, number: int) -> Holding:
    """The holding of one numbered revision or version."""
    written = db.scalar(sa.select(NUMBERED[kind].c.created_at).filter_by(name=name, number=number)) or 0
    return Holding(kind, f"{name}@{number}", fingerprint(number, written), written)


def authorship(kind: Kind, name: str, record: Record) -> Json:
    """What a step's own write adds to its line in the log."""
    return asdict(record) | {"step": [kind, name]}


def log_step(db: sa.Connection, kind: Kind, name: str, record: Record, holding: Holding) -> None:
    """Log a step as done."""
    log_event(db, f"pipeline {kind}", name, **asdict(record), identity=holding.identity)


def log_position(db: sa.Connection) -> int:
    """The ID of the log's last line."""
    return db.scalar(sa.select(sa.func.max(schema.log.c.id))) or 0


def check_only_writer(db: sa.Connection, kind: Kind, ref: str, author: Json, *, since: int) -> None:
    """Raise `ConflictError` if anyone but `author` changed a step's name after the log position `since`."""
    name = split_ref(ref)[0]
    actions = _CHANGES[kind]
    for line in db.execute(schema.log.select().where(schema.log.c.id > since, schema.log.c.action.in_(actions))):
        if (
            split_ref(line.subject)[0] == name
            and line.detail.get("author") != author
            and not line.detail.get("refusal")
        ):
            keep = "add its rows to the source" if kind == "table" else "give the step another name"
            raise ConflictError(
                f"Someone wrote {line.subject} while the pipeline was writing {ref}. Both can still be read by their "
                f"numbers, until gc runs. Check which of them the name should hold. To keep both, {keep} and run again."
            )


def _is_about(step: Json, logged_at: int, name: str, holding: Holding) -> bool:
    """Whether a logged step made what the name holds. embedbank 0.1 logged no identity."""
    if "identity" in step:
        return bool(step["identity"] == holding.identity)
    return step["ref"] in (holding.ref, name) and holding.created_at <= logged_at


def _record(detail: Json) -> Record:
    return Record(**{part.name: detail[part.name] for part in fields(Record) if part.name in detail})
