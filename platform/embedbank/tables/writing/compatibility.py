"""Whether a model that was fitted on one revision of a table can read another."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from embedbank.tables.revisions import Table


def breaking_change(old: Table, new: Table, columns: Collection[str]) -> str | None:
    """What going from `old` to `new` does that breaks a reader of `columns`, such as "drop column 'x'", or None."""
    before = old.definition
    after = new.definition
    if (before.kind, before.time is None) != (after.kind, after.time is None) or (
        before.kind == "features" and before.keys != after.keys
    ):
        return "change its keys or kind"
    if old.stored_rows and not new.stored_rows:
        return "remove all its rows"
    for column in dict.fromkeys([*columns, *before.sort_key]):
        if column not in new.schema.names:
            if column in columns:
                return f"drop column {column!r}"
        elif not _has_values(new, column) and _has_values(old, column):
            return f"leave no value in column {column!r}"
        elif column in columns and (was := old.schema.field(column).type) != (kind := new.schema.field(column).type):
            widened = pa.types.is_integer(was) and kind in (pa.int64(), pa.float64())
            if not widened:
                return f"turn column {column!r} from {was} into {kind}"
    return None


def _has_values(table: Table, column: str) -> bool:
    missing = (pc.is_null(segment.columns[column], nan_is_null=True) for segment in table.segments if segment.rows)
    return not all(pc.all(flags).as_py() for flags in missing)
