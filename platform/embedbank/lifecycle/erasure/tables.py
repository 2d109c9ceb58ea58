"""Erasing from tables. Each segment that holds a key is written again once, for all the revisions that share it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
import orjson

from embedbank.aliases import Bools, Int64s
from embedbank.catalog import schema
from embedbank.lifecycle.erasure.linked import DroppedRows
from embedbank.lifecycle.erasure.rewrite import Rewrite
from embedbank.storage.files import Files
from embedbank.tables.buffers import flags, nullable, to_numbers
from embedbank.tables.corrections import with_earlier_versions
from embedbank.tables.definition import ROW
from embedbank.tables.erased import ErasedKeys
from embedbank.tables.keys import contiguous
from embedbank.tables.parquet import read_parquet
from embedbank.tables.revisions import Table, table_from_row
from embedbank.tables.segments import Segment


class TableEraser:
    """Erases keys from some revisions of one table. `dropped` has the rows that go."""

    def __init__(self, files: Files, revisions: Sequence[Table], erased: ErasedKeys) -> None:
        self._dropped: dict[str, Bools] = {}  # By the segment's file, as the next two are.
        self.dropped = DroppedRows(files, revisions, self._dropped)
        self._files = files
        self._erased = erased
        self._holding: dict[str, Bools] = {}  # The rows that have a key anywhere, if only in a list.
        self._written: dict[str, Segment] = {}
        for table in revisions:
            for segment in table.segments:
                if segment.file not in self._dropped:
                    self._search(segment, erased.columns_in(table.schema))
        for table in revisions:
            masks = [self._dropped[segment.file] for segment in table.segments]
            if any(mask.any() for mask in masks):
                files_in_order = [segment.file for segment in table.segments]
                self._dropped.update(zip(files_in_order, with_earlier_versions(table, masks), strict=True))

    def _search(self, segment: Segment, columns: list[str]) -> None:
        holding = np.zeros(segment.rows, bool)
        dropped = np.zeros(segment.rows, bool)
        if columns:
            rows = read_parquet(self._files.checked(segment.file), columns)
            holding = self._erased.holding(rows)
            if holding.any():
                dropped[holding] = self._erased.screen(rows.filter(flags(holding)))[1]
        self._holding[segment.file] = holding
        self._dropped[segment.file] = dropped

    def count(self, segments: Sequence[Segment]) -> int:
        """The number of rows in these segments that go or change."""
        return sum(int((self._holding[one.file] | self._dropped[one.file]).sum()) for one in segments)

    def erased(self, table: Table) -> Table:
        """Store a revision's segments without the keys, and return the revision that has those."""
        segments = tuple(self._segment(one, table) if self.count([one]) else one for one in table.segments)
        unlisted = table.unlisted - int(self.row_numbers(table).searchsorted(table.unlisted))
        return replace(table, segments=segments, unlisted=unlisted)

    def _segment(self, segment: Segment, table: Table) -> Segment:
        if segment.file not in self._written:
            kept = ~self._dropped[segment.file]
            order = segment.added_order()
            pieces = [segment.columns.drop_columns(ROW).take(nullable(order[kept[order]]))]
            if self._holding[segment.file][kept].any():  # A row that stays has a key in a list.
                pieces = [self._erased.without(pieces[0])]
            self._written[segment.file] = Segment.write(self._files, pieces, table.definition)
        return self._written[segment.file]

    def row_numbers(self, table: Table) -> Int64s:
        """The dropped rows' numbers in a revision, in the order in which its rows were added."""
        numbers = [np.zeros(0, np.int64)]
        offset = 0
        for segment in table.segments:
            dropped = self._dropped[segment.file]
            if dropped.any():
                added = to_numbers(contiguous(segment.columns[ROW]), np.int32)
                numbers.append(np.sort(added[dropped]).astype(np.int64) + offset)
            offset += segment.rows
        return np.concatenate(numbers)


def erase_from_tables(rewrite: Rewrite) -> None:
    """Erase from every revision. The tables that embedbank derived come last, and lose the linked IDs too."""
    by_name = {name: list(rows) for name, rows in groupby(rewrite.rows("table"), lambda row: row.name)}
    sources = {name: source for name, rows in by_name.items() if (source := _source(rows[-1]))}
    recorded = [name for name in by_name if name in rewrite.recorded_by and name not in sources]
    for name in (name for name in by_name if name not in sources and name not in recorded):
        _erase_from_table(rewrite, by_name[name], rewrite.erased)
    for name, source in sources.items():
        _erase_from_table(rewrite, by_name[name], rewrite.keys_for([source]))
    for name in recorded:
        plans = rewrite.model_plans[rewrite.recorded_by[name]]
        _erase_from_table(rewrite, by_name[name], rewrite.keys_for_plans(plans))


def _source(row: schema.Row) -> str | None:
    """The table whose texts a table of an earlier format holds the vectors of."""
    origin = row.content and row.content["definition"].get("origin")
    return origin["source"] if origin else None


def _erase_from_table(rewrite: Rewrite, rows: list[schema.Row], erased: ErasedKeys) -> None:
    files = rewrite.store.files
    held = [row for row in rows if row.content is not None]
    revisions = [table_from_row(rewrite.store, row) for row in held]
    eraser = TableEraser(files, revisions, erased)
    for row, table in zip(held, revisions, strict=True):
        count = eraser.count(table.segments)
        if not count:
            continue
        rewrite.found("table", row, count)
        if rewrite.dry_run:
            continue
        # The digest stays, so that no pipeline or backfill takes the erasure for new data.
        rewrite.change("table", row, content=eraser.erased(table).to_json())
        if row is rows[-1]:
            dropped = eraser.row_numbers(table)
            for load in (load for load in rows if load.number >= row.base):
                rewrite.change("table", load, batch=_renumbered(load.batch, dropped))
    rewrite.dropped[rows[0].name] = eraser.dropped
    rewrite.linked[rows[0].name] = eraser.dropped.linked(erased, rewrite.embedding_keys.values())


def _renumbered(batch: str, dropped: Int64s) -> str:
    """A revision's log of loads (see tables/writing/loads.py), with the row numbers that hold once rows are dropped."""

    def lowered(number: int) -> int:
        return number - int(dropped.searchsorted(number))

    digest, *lines = batch.split("\n")
    entries = [
        lowered(entry) if isinstance(entry, int) else [*entry[:3], lowered(entry[3]), lowered(entry[4]), *entry[5:]]
        for entry in map(orjson.loads, lines)
    ]
    return "\n".join([digest, *(orjson.dumps(entry).decode() for entry in entries)])
