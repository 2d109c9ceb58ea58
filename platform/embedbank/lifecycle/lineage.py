"""Where an embedding's versions came from, and who depends on them."""

from collections.abc import Mapping

import sqlalchemy as sa

from embedbank.aliases import Json
from embedbank.catalog import schema
from embedbank.catalog.identity import endings
from embedbank.catalog.records import split_ref
from embedbank.embeddings.pins import open_release_by_number
from embedbank.embeddings.releases import as_of_text, head, list_embeddings, list_versions, open_release
from embedbank.embeddings.versions import Version
from embedbank.lifecycle.access import Shared
from embedbank.lifecycle.readers import reading_teams, stored_readers
from embedbank.lifecycle.usage import read_usage
from embedbank.notebook import Sections
from embedbank.storage.repository import Repository
from embedbank.tables.times import format_instant

LABELS = "labels of "
"""The prefix of a source that is neither a table nor an embedding."""
_EVENTS = 50
_ACTIONS = ("publish", "promote", "rollback", "grant", "revoke", "set owner", "pin", "unpin")


def lineage(store: Repository, ref: str) -> Json:
    """Show where an embedding's versions came from, and what depends on them.

    Args:
        ref: An embedding, or one version such as "user@3" for only that version and what reads it.

    Returns:
        A dict of `name`, `key`, `owner`, `description` and the current `release`; lists of `versions` with their
        sources, of the `models`, `training_sets` and `teams` that use them; and the latest lines of the `log`.

    Raises:
        NotFoundError: There is no such embedding or version.
    """
    name, number = split_ref(ref)
    shared = Shared("embedding", name)
    usage = read_usage(store)
    with store.catalog.read() as db:
        row = head(db, name)
        users = stored_readers(db, shared)
        teams = reading_teams(store, db, shared, usage)
        events = _events(db, name)
    versions = [version for version in list_versions(store, name) if number in (None, version.number)]
    if not versions:
        open_release(store, ref)  # Raises the error for an unknown or collected number.

    def consumers(kind: str) -> list[Json]:
        reads = [(use, row.versions if use.follows else use.numbers) for use in users if use.user_kind == kind]
        return [
            {kind: f"{use.user_name}@{use.user_number}", "versions": numbers, "follows": use.follows}
            for use, numbers in reads
            if number is None or number in numbers
        ]

    history = {
        "name": name,
        "key": row.key,
        "owner": row.owner,
        "description": row.description,
        "release": row.release,
        "versions": [_describe(version, row.versions[-1]) for version in versions],
        "models": consumers("model"),
        "training_sets": consumers("training_set"),
        "teams": teams,
        "log": [
            {"at": format_instant(event.at), "action": event.action, "subject": event.subject, "detail": event.detail}
            for event in reversed(events)
        ],
    }
    return Sections(history)


def _events(db: sa.Connection, name: str) -> list[schema.Row]:
    """Return the latest log lines about an embedding, without those about former holders of its or a team's name."""
    log = schema.log.c
    ended = {named: ids[-1] for named, ids in endings(db).items()}
    about_name = (log.subject == name) | log.subject.startswith(f"{name}@", autoescape=True)
    query = schema.log.select().where(about_name, log.action.in_(_ACTIONS), log.id > ended.get(("embedding", name), 0))
    return [
        event
        for event in db.execute(query.order_by(log.id.desc()).limit(_EVENTS))
        if event.detail.get("kind", "embedding") == "embedding"
        and event.id > ended.get(("team", event.detail.get("team")), 0)
    ]


def summaries(store: Repository, pins: Mapping[str, int] | None = None) -> list[Json]:
    """Describe each embedding: its newest released version, owner and description. `pins` are a team's."""
    pinned = {name: open_release_by_number(store, name, number) for name, number in (pins or {}).items()}
    releases = [pinned.get(current.name, current) for current in list_embeddings(store)]
    with store.catalog.read() as db:
        rows = {row.name: row for row in db.execute(schema.embeddings.select())}
    return [
        {"name": one.name, "version": one.newest.number, "key": one.key, "dim": one.dim, "count": one.newest.rows}
        | {"space": one.space, "release": one.id}
        | {"as_of": as_of_text(one.newest), "owner": rows[one.name].owner, "description": rows[one.name].description}
        for one in releases
    ]


def _describe(version: Version, current: int) -> Json:
    return {
        "version": version.number,
        "state": "current" if version.number == current else "released" if version.promoted else "unpromoted",
        "as_of": as_of_text(version),
        "count": version.rows,
        "dim": version.dim,
        "space": version.space,
        "method": version.info.get("method"),
        "sources": _sources(version.info),
        "residual": version.info.get("residual"),
    }


def _sources(info: Json) -> list[str]:
    """List what a version came from: table revisions, versions it started from or was rotated onto, and labels."""
    targets = [f"{LABELS}{target}" for target in info.get("labels", {}).get("target", ())]
    parents = [info[role] for role in ("init", "aligned_onto") if info.get(role, "draft") != "draft"]
    model = [f"{LABELS}model {info['model']}"] if "model" in info else []
    return list(dict.fromkeys([*info.get("sources", ()), *parents, *targets, *model]))
