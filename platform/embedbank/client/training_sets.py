"""Joining labels on a server. Only the columns that the features read are sent, and only the features come back."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Json
from embedbank.arguments import as_tuple
from embedbank.client.connection import Connection, fields_of
from embedbank.client.features import features_json, spell
from embedbank.client.pieces import post_in_pieces
from embedbank.joins.features import FeatureLike
from embedbank.joins.plan import check_label_columns
from embedbank.joins.saved_plans import SavedPlan
from embedbank.joins.training_sets.result import ChunkedTrainingSet, TrainingSet
from embedbank.tables.arrays import is_list
from embedbank.tables.keys import INTEGER, as_keys
from embedbank.tables.times import format_instant, nanoseconds

if TYPE_CHECKING:
    from embedbank.serving.schemas.training_sets import PlanReply

_PATH = "/v1/training-set"


class RemotePlan:
    """Features that a server has resolved. Like a `Plan`, it keeps its releases and revisions through later writes.

    Attributes:
        inputs, keys, outputs, timed: As for a `Plan`.
        releases: The release that each embedding's name stood for, to make the plan again on later rows of the tables.
        learned_labels: Whether some of the vectors learned from labels.
    """

    def __init__(
        self,
        connection: Connection,
        features: Iterable[FeatureLike],
        keys: Mapping[str, str] | None = None,
        *,
        full_names: bool = False,
        allow_leakage: bool = False,
        releases: Mapping[str, int] | None = None,
    ) -> None:
        self._connection = connection
        self._request: Json = {
            "features": [spell(feature) for feature in as_tuple(features)],
            "keys": dict(keys or {}),
            "full_names": full_names,
            "allow_leakage": allow_leakage,
            "releases": dict(releases or {}),
        }
        self._about: PlanReply = orjson.loads(connection.send(f"{_PATH}/plan", features_json(self._request).encode()))
        self.inputs = self._about["inputs"]
        self.keys = self._about["keys"]
        self.outputs = self._about["outputs"]
        self.timed = self._about["timed"]
        self.releases = self._about["releases"]
        self.learned_labels = self._about["learned_labels"]

    def to_json(self) -> SavedPlan:
        """Return the features as they were sent, with the releases and the granted tables that they read."""
        return {
            "tables": [dict(table) for table in self._about["tables"]],
            "embeddings": [dict(release) for release in self._about["embeddings"]],
            "features": json.loads(features_json(self._request))["features"],
        }

    def run_at(
        self,
        rows: pa.Table,
        *,
        time: str | None = None,
        at: int | None = None,
        date_columns: Iterable[str] = (),
        targets: Sequence[str] = (),
    ) -> TrainingSet:
        """Join as `Plan.run_at` does.

        With neither `time` nor `at`, the server refuses features that have a history, minding the rows' `date_columns`.
        It also refuses vectors that learned one of the columns `targets`.
        """
        check_label_columns(rows.column_names, self.inputs, self.outputs)
        if time is not None:
            nanoseconds(rows[time], column=time)  # Refuses a missing time, by its number among all the rows.
        request = self._request | {
            "releases": self.releases,
            "revisions": self._about["revisions"],
            "time": time,
            "at": None if at is None else format_instant(at),
            "date_columns": list(date_columns),
            "targets": targets,
        }
        replies = post_in_pieces(
            self._connection,
            _PATH,
            self._needed(rows, [*as_tuple(time), *targets]),
            features_json(request),
            max_rows=self._about["max_rows"],
            max_bytes=self._about["max_bytes"],
        )
        joined = pa.concat_tables(reply.replace_schema_metadata() for reply in replies)
        return ChunkedTrainingSet(rows, joined, [fields_of(reply)["coverage"] for reply in replies])

    def _needed(self, rows: pa.Table, others: Sequence[str]) -> pa.Table:
        """Take the columns to send, in the few types that the server reads."""
        needed = rows.select(list(dict.fromkeys([*self.inputs, *others])))
        if not needed.num_columns:  # The features depend on `at` alone, and a table needs a column to keep its length.
            return pa.table({"_eb_row": pa.repeat(True, len(rows))})
        for position, name in enumerate(needed.column_names):
            kind = needed[name].type
            if name in self.keys:
                needed = needed.set_column(position, name, as_keys(needed[name], name))
            elif pa.types.is_null(kind) or is_list(kind):
                ids = as_keys(pc.list_flatten(needed[name]), name).type if is_list(kind) else INTEGER
                needed = needed.set_column(position, name, needed[name].cast(pa.large_list(ids)))
        return needed
