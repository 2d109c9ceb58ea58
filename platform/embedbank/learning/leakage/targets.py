"""The guard against scoring vectors on labels that they learned, for models that are fitted outside the store."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Time
from embedbank.errors import InputError
from embedbank.joins.plan import Plan
from embedbank.learning.columns import is_missing
from embedbank.learning.labels import read_labels
from embedbank.learning.leakage.label_sets import check_unseen


def learned_labels(plan: Plan) -> bool:
    """Return whether any version that the plan reads learned from labels. If none did, no target can leak."""
    versions = (version for release in plan.releases for version in release.versions)
    return any(version.info.keys() & {"label_set", "labels"} for version in versions)


def check_targets(plan: Plan, rows: pa.Table, targets: Sequence[str], *, time: str | None, at: Time | None) -> None:
    """Refuse vectors that learned one of these columns of `rows`: every cross-validated score would be too good."""
    inputs = [name for name in rows.column_names if name not in targets]
    horizon = None if time is None else 0
    for target in targets:
        if target in (*plan.inputs, time) or pa.types.is_nested(rows[target].type):
            raise InputError(f"Column {target!r} cannot be a target: it holds lists, keys or the time.")
        labelled = rows.select([*inputs, target]).filter(~is_missing(rows[target]))
        if len(labelled) and pc.count_distinct(labelled[target]).as_py() > 1:
            check_unseen(plan, read_labels(labelled, target=target, time=time, horizon=horizon, at=at))
