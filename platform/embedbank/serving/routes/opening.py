"""How every route opens an embedding for a team, and names it in the reply."""

from functools import partial
from typing import Annotated

from fastapi import Path

from embedbank.aliases import Json
from embedbank.analysis.embedding import Embedding
from embedbank.analysis.features import EntityFeatures
from embedbank.catalog.records import split_ref
from embedbank.embeddings.pins import open_release_by_number, split_release
from embedbank.errors import InputError
from embedbank.joins.training_sets.snapshot import resolve_release
from embedbank.serving.call import TeamCall
from embedbank.serving.schemas.common import VersionId
from embedbank.tables.times import instant_or_now

_REF = (
    "`user`: the team's pinned release, or else the current one. `user@r12`: release 12. `user@3`: version 3 alone. "
    "`table:column`: a table's vectors."
)
Ref = Annotated[str, Path(max_length=512, description=_REF, examples=["user"])]


async def open_for_team(call: TeamCall, ref: str, at: str | None, keys: int = 0) -> Embedding:
    """Open an embedding that the team may read, and load it in a thread, so that a lookup on the loop is quick."""
    store = call.live.store
    source, _, column = ref.partition(":")
    stem, number = split_release(source)
    name = split_ref(stem)[0]
    if column == name and call.team.may_read("embedding", name):  # Feast's name for an embedding's vector.
        return await open_for_team(call, source, at, keys)
    call.authorize("table" if ":" in ref else "embedding", name, keys)
    time = _instant(at)
    if number is not None and ":" in ref:
        raise InputError(f"A table has no releases. Ask for a column as in '{name}:text'.")
    if ref == name:
        number = call.team.pins.get(name)
    if number is not None:
        release = await call.open(
            name, partial(open_release_by_number, store, name, number), variant=("release", number)
        )
    else:
        is_column = call.kind == "table"
        column_time = time if is_column else None  # A release serves every time; a column's vectors are of one time.
        make = partial(resolve_release, store, ref, column_time)
        release = await call.open(ref, make, variant=column_time, brief=is_column)
    embedding = Embedding(store, release, time)
    if embedding.version is not None:
        await call.live.open(("loaded", embedding.name, embedding.version), lambda: embedding.lookup([0]))
    return embedding


def version_id(embedding: Embedding) -> VersionId:
    """The fields with which every reply about an embedding begins."""
    return VersionId(name=embedding.name, version=embedding.version, space=embedding.space, release=embedding.release)


def snapshot_id(embedding: Embedding) -> Json:
    """`version_id`, and for an encoder the time of the vectors that a search compares with and an export holds."""
    indexed_at = embedding.indexed_at
    return {**version_id(embedding)} | ({} if indexed_at is None else {"indexed_at": indexed_at.isoformat()})


def features_of(call: TeamCall, embedding: Embedding, at: str | None) -> EntityFeatures:
    """The features of the embedding's entities, from the tables that the team may read."""
    return EntityFeatures(call.live.store, embedding.key, _instant(at), partial(call.team.may_read, "table"))


def _instant(at: str | None) -> int | None:
    return None if at is None else instant_or_now(at)
