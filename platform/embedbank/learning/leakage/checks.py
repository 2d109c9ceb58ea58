"""The checks that fit, train, compare and the transformer make before they join features to labels."""

from embedbank.errors import InputError, check_columns
from embedbank.joins.plan import Plan
from embedbank.joins.untimed import check_untimed, missing_time, table_history
from embedbank.learning.labels import Labels
from embedbank.learning.leakage.label_sets import check_unseen
from embedbank.storage.repository import Repository
from embedbank.tables.revisions import Table


def check_join(store: Repository, plan: Plan, labels: Labels) -> None:
    """Refuse features that could show a label its own outcome: through a key, from the future, or in a vector."""
    outcomes = {labels.known_at, *(target.name for target in labels.targets)} - {labels.time}
    for name in plan.inputs:
        if name in outcomes:
            raise InputError(f"Column {name!r} gives the outcome away, so no feature can be looked up by it.")
        if name in labels.ignored:
            raise InputError(f"Column {name!r} is in ignore, but a feature is looked up by it. Drop one of the two.")
    check_columns(plan.inputs, labels.rows.column_names, "the rows")
    if labels.static and labels.at is None:
        check_untimed(store, plan, labels.used_dates)
    check_unseen(plan, labels)


def check_table(table: Table, labels: Labels) -> None:
    """Refuse to derive features for labels that have neither a time nor `at` from a table that has a history."""
    if labels.static and labels.at is None and (cause := table_history(table)):
        raise missing_time(cause, labels.used_dates)
