"""`Client`: what a team that has only an address and a key opens."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Unpack, cast
from urllib.parse import urlencode

from embedbank.aliases import Data, Json, Time
from embedbank.arguments import Between, checked, checked_methods
from embedbank.client.connection import Connection, at_field, path_of
from embedbank.client.embedding import RemoteEmbedding
from embedbank.client.model import RemoteModel
from embedbank.notebook import Listing
from embedbank.tables.reading.options import ReadOptions
from embedbank.tables.times import instant_or_now

if TYPE_CHECKING:
    from embedbank.joins.training_sets.result import TrainingSet
    from embedbank.serving.schemas.browsing import EmbeddingDescription
    from embedbank.serving.schemas.predictions import ModelDescription

_Seconds = Annotated[float, Between(0.001, 86_400)]
_Retries = Annotated[int, Between(0, 100)]


@checked
@checked_methods
class Client(AbstractContextManager["Client"]):
    """Reads from `embedbank serve` with a team's key. Threads may share a client, and `with` closes it.

    Large calls go in batches. Any call raises `ServerError` if the server does not answer, or refuses the key.
    A pickled client holds its key.

    Args:
        url: The server's address, such as "http://127.0.0.1:8000".
        key: The team's key, which `embedbank team add` printed.
        timeout: Seconds to wait for the server, or None to wait for ever.
        retries: How often to repeat a request that times out, loses its connection or finds the server busy.

    Raises:
        InputError: The URL or the key is malformed.
    """

    def __init__(self, url: str, key: str, *, timeout: _Seconds | None = 30.0, retries: _Retries = 3) -> None:
        self.connection = Connection(url, key, timeout, retries)
        self.url = self.connection.url

    def __repr__(self) -> str:
        return f"<Client of {self.url}>"

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections to the server."""
        self.connection.close()

    def embeddings(self) -> list[Json]:
        """List the embeddings, and the vector columns of tables, that this team may read.

        Returns:
            A dict for each, with `name`, `version`, `space`, `release`, `key`, `dim`, `count`, `as_of`, `owner` and
            `description`.
        """
        return Listing(self.connection.get("/v1/embeddings")["embeddings"])

    def tables(self) -> list[Json]:
        """List the tables that this team may read.

        Returns:
            A dict for each, with `name`, `keys`, `features`, `owner` and `description`.
        """
        return Listing(self.connection.get("/v1/tables")["tables"])

    def models(self) -> list[Json]:
        """List the models that this team may use.

        Returns:
            A dict for each, with `name`, `version`, `kind`, `classes` and `inputs`.
        """
        return Listing(self.connection.get("/v1/models")["models"])

    def readers(self) -> list[Json]:
        """List who reads what this team owns.

        Returns:
            A dict for each embedding, table and model: its `kind` and `name`, the `teams` that may read it with their
            pins and usage, and the numbers of `models`, `training_sets` and `encoders` that read it.
        """
        return Listing(self.connection.get("/v1/readers")["owned"])

    def embedding(self, ref: str, at: Time | None = None) -> "RemoteEmbedding":
        """Open an embedding, as `Store.embedding` does.

        Args:
            ref: The team's pinned release or else the current one ("user"), one release ("user@r12"), one version
                ("user@3"), or a table's vector column ("tickets:text").
            at: Use the version, and the features, that a row at this time may see. The default is now.

        Returns:
            A handle that keeps its version. Open it again to see a promotion.

        Raises:
            NotFoundError: The embedding does not exist, or this team may not read it.
            LeakageError: `ref` names a version from after `at`.
        """
        when = at_field(at)
        about = self.connection.get(f"{path_of('embeddings', ref)}?{urlencode(when)}")
        return RemoteEmbedding(self.connection, ref, cast("EmbeddingDescription", about), when)

    def model(self, ref: str) -> "RemoteModel":
        """Open a model, as `Store.model` does.

        Args:
            ref: The newest version ("churn"), or an earlier one ("churn@2").

        Returns:
            A handle that keeps its version.

        Raises:
            NotFoundError: The model does not exist, or this team may not use it.
        """
        return RemoteModel(self.connection, cast("ModelDescription", self.connection.get(path_of("models", ref))))

    def training_set(
        self,
        labels: Data,
        *,
        features: Iterable[Any],
        time: str | None = None,
        at: Time | None = None,
        keys: Mapping[str, str] | None = None,
        full_names: bool = False,
        allow_leakage: bool = False,
        timezone: str | None = None,
        **reading: Unpack[ReadOptions],
    ) -> "TrainingSet":
        """Join features to labels as `Store.training_set` does, from the tables and embeddings that this team may read.

        Only the key and time columns leave this machine. They go in pieces, all of which read the same releases and
        table revisions. Over 4 million labels are joined when the result is used, so that `to_parquet` streams them.

        Args:
            labels: The rows, with the key columns that the features need. Their other columns are kept.
            features: Text such as "table:column", "table:*", "embedding", "embedding@3" or "embedding@r12" (a release),
                and `Window`, `History`, `Pool`, `Calendar`, `Columns` and `Vectors` objects.
            time: The column that says when each row is asked.
            at: One time for all rows, or "now", in place of `time`. Features that have a history need one of the two.
            keys: Maps the store's key columns to those of the labels, as in `{"user_id": "buyer_id"}`.
            full_names: Put the table's name before each of its columns, as in "usage__minutes".
            allow_leakage: Join a pinned version even to rows from before its `as_of`.
            timezone: The zone of times that state none. By default, UTC.
            **reading: How to read a file or database, such as `time_format`. See docs/files.md.

        Returns:
            One row for each label, in the labels' order. `manifest["plan"]["embeddings"]` has the `space`, `release`
            and `versions` of each embedding.

        Raises:
            InputError: A feature, a column or an option cannot be used.
            NotFoundError: A table, embedding or version does not exist, or this team may not read it.
            LeakageError: A row could see its future.
            ConflictError: A table was replaced between two pieces.
        """
        from embedbank.client.training_sets import RemotePlan
        from embedbank.joins.training_sets.building import LabelSource, check_one_time

        check_one_time(time, at)
        plan = RemotePlan(self.connection, features, keys, full_names=full_names, allow_leakage=allow_leakage)
        instant = None if at is None else instant_or_now(at, timezone)
        source = LabelSource(labels, plan.keys, time, timezone, reading)
        dates = source.date_columns() if time is None and at is None and plan.timed else {}
        result = source.join(partial(plan.run_at, time=time, at=instant, date_columns=dates))
        result.manifest = {"time": time, "at": instant, "labels": source.columns, "plan": plan.to_json()}
        return result
