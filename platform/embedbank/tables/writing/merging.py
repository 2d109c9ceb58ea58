"""The segments of a table after an append: its own, merged where that pays, and then the new ones."""

from collections.abc import Sequence
from dataclasses import replace

from embedbank.storage.repository import Repository
from embedbank.tables.revisions import Table
from embedbank.tables.segments import Segment
from embedbank.tables.writing.casting import in_schema
from embedbank.tables.writing.digest import chain
from embedbank.tables.writing.incoming import SEGMENT_BYTES

MERGE_AT = 4
"""The fewest segments that an append merges into one."""
QUICK_BYTES = 16 << 20
"""Segments of this size in all are merged in about a tenth of a second."""
MERGE_LARGE_AT = 16
"""Larger ones are merged only when there are this many, so a year of monthly appends rewrites nothing."""


def appended(store: Repository, table: Table, added: Table) -> Table:
    """The table with the segments, columns and definition of `added`, which holds the new rows alone.

    The newest segments are merged once they outweigh the one before, so n appends leave about log n segments. If a
    column is new or gets another type, every segment is written again, since Feast reads a table's files as one.
    """

    def rewrite(parts: Sequence[Segment]) -> Segment:
        return Segment.write(
            store.files, [in_schema(part.as_added(), added.schema) for part in parts], table.definition
        )

    segments = [segment for segment in table.segments if segment.rows]
    if added.schema != table.schema:
        segments = [rewrite([segment]) for segment in segments]
    for first in range(len(segments) - MERGE_AT + 1):
        tail = segments[first:]
        limit = SEGMENT_BYTES if len(tail) >= MERGE_LARGE_AT else min(QUICK_BYTES, SEGMENT_BYTES)
        if 2 * tail[0].rows <= sum(part.rows for part in tail) and sum(part.size for part in tail) <= limit:
            segments[first:] = [rewrite(tail)]
            break
    segments += added.segments
    digest = chain(table.digest, added.digest)
    return replace(table, definition=added.definition, schema=added.schema, segments=tuple(segments), digest=digest)
