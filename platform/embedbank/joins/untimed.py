"""Keeping rows that have no time away from data that has a history."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from embedbank.catalog.records import split_ref
from embedbank.embeddings.versions import STATIC, Version
from embedbank.errors import InputError, LeakageError, NotFoundError
from embedbank.joins.features import Columns
from embedbank.joins.plan import Plan
from embedbank.joins.resolve import Resolver
from embedbank.joins.resolved import CalendarJoin
from embedbank.storage.repository import Repository
from embedbank.tables.arrays import is_text, plain
from embedbank.tables.keys import contiguous
from embedbank.tables.revisions import Table
from embedbank.tables.time_units import SECOND

SAMPLE_ROWS = 100
"""A column is read whole only if this many of its first values are dates."""
EARLIEST_COUNTED_YEAR = 1990
"""With a unit as time_format any number is a time, so small numbers are taken for quantities."""


class MissingTime(LeakageError, InputError):
    """Rows without a time would see their future. The call lacks `time` or `at`."""


def check_untimed(store: Repository, plan: Plan, dates: Collection[str]) -> None:
    """Refuse to join `plan` to rows for which the caller gave neither `time` nor `at`.

    `dates` names the rows' date columns. Vectors that have an `as_of` but no known history, such as published ones,
    are refused only if there is such a column, which may be a forgotten `time`.
    """
    cause = history_of(store, plan)
    if cause:
        raise missing_time(cause, dates)
    for release in plan.releases if dates else ():
        if release.newest.as_of_ns != STATIC:
            raise missing_time(f"Embedding {release.name!r} is as of {release.newest.as_of:%Y-%m-%d}", dates)


def missing_time(cause: str, dates: Collection[str]) -> MissingTime:
    """Return the error for rows without a time, with the remedy."""
    column = f"time={next(iter(dates))!r} if that column" if dates else "time=, the column that"
    return MissingTime(
        f"{cause}, and the rows have no time, so they could see their future. Give {column} says when each row is "
        "asked, or at= (a time, or 'now') to ask all rows at one time."
    )


def table_history(table: Table) -> str | None:
    """Return a clause for `missing_time` if the table has a history."""
    return f"Table {table.name!r} changes with time" if table.definition.time else None


def history_of(store: Repository, plan: Plan) -> str | None:
    """Return a clause for `missing_time` about the first of a plan's sources that has a history, if any."""
    for table in plan.tables:
        if table.definition.time:
            return table_history(table)
    for release in plan.releases:
        if has_history(store, release.newest):
            return f"Embedding {release.name!r} learned from timed rows"
    if any(isinstance(join, CalendarJoin) for join in plan.features):
        return "Calendar features change with time"
    return None


def has_history(store: Repository, version: Version) -> bool:
    """Return whether a version learned from timed rows, itself or through what it read or started from.

    Trained versions say so in `info["timed"]`. Those of a format 1 store are judged by the rest of their `info`.
    """
    info = version.info
    if "timed" in info:
        return bool(info["timed"])
    if version.as_of_ns == STATIC or info.get("method") == "published":
        return False
    if "sources" not in info:  # Trained by fit, which gave an as_of only to what it learned from timed rows.
        return True
    static_labels = [entry["fingerprint"] for entry in info.get("label_set", ())]
    if "labels" in info and info["labels"]["fingerprint"] not in static_labels:
        return True
    parents = [info[role] for role in ("init", "aligned_onto") if role in info]
    return any(_source_has_history(store, ref, version) for ref in [*info["sources"], *parents])


def _source_has_history(store: Repository, ref: str, reader: Version) -> bool:
    """A source that is gone, or whose name now stands for something later, is taken to have had a history."""
    resolver = Resolver(store)
    try:
        source = resolver.source(ref)
    except NotFoundError:
        return True
    if isinstance(source, Columns):
        return bool(resolver.table(source.table).definition.time)
    later = source.newest.as_of_ns > reader.as_of_ns or split_ref(ref) == (reader.name, reader.number)
    return later or has_history(store, source.newest)


def date_columns(rows: pa.Table, *, skip: Collection[str] = (), time_format: str | None = None) -> dict[str, int]:
    """Find the columns, other than `skip`, that `time=` could read, and return the latest time of each."""
    found = {}
    for name in rows.column_names:
        if name in skip:
            continue
        values = rows[name].drop_null()
        latest = _latest(values[:SAMPLE_ROWS], time_format)
        if latest is not None:
            found[name] = _latest(values, time_format) or latest
    return found


def _latest(column: pa.ChunkedArray, time_format: str | None) -> int | None:
    """Return the latest time under any format that fits all the values, or None if no format does."""
    from embedbank.tables.time_parsing import UNITS, time_parsers

    values = contiguous(plain(column))
    typed = pa.types.is_timestamp(values.type) or pa.types.is_date(values.type)
    if typed and len(values):
        seconds = pc.max(values).cast(pa.timestamp("s"), safe=False).value
        return int(seconds) * SECOND
    if not (is_text(values.type) or pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
        return None
    text = pc.unique(values).cast(pa.string())
    text = text.filter(pc.not_equal(pc.utf8_trim_whitespace(text), ""))
    found = []
    for reading in time_parsers(None, time_format) if len(text) else ():
        try:
            times = reading(text)
        except ValueError:
            continue
        if time_format not in UNITS or pc.year(pc.min(times)).as_py() >= EARLIEST_COUNTED_YEAR:
            found.append(pc.max(times).value)
    return max(found, default=None)
