"""Holding batches back until the entire source has been checked and its types are final."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from embedbank.errors import InputError
from embedbank.storage.disk import TemporaryFolder
from embedbank.tables.reading.typed import BATCH_ROWS, common_schema

BYTES_IN_MEMORY = 256 << 20


class Spool:
    """A queue of batches. Unless all are wanted `in_memory`, those beyond `BYTES_IN_MEMORY` go to temporary files."""

    def __init__(self, *, in_memory: bool) -> None:
        self.schemas: list[pa.Schema] = []
        self._room = float("inf") if in_memory else BYTES_IN_MEMORY
        self._batches: list[pa.Table | Path] = []
        self._folder = TemporaryFolder()

    def close(self) -> None:
        self._folder.cleanup()

    def add(self, table: pa.Table) -> None:
        self.schemas.append(table.schema)
        self._room -= table.nbytes
        if self._room >= 0:
            self._batches.append(table)
            return
        path = Path(self._folder.name) / f"{len(self._batches)}.arrow"
        try:
            with pa.ipc.new_file(str(path), table.schema) as writer:
                writer.write_table(table)
        except OSError as error:
            raise InputError(f"The temporary folder cannot hold the data ({error}). Set TMPDIR to another.") from error
        self._batches.append(path)

    def drain(self) -> Iterator[pa.Table]:
        """The batches in order, merged into larger ones under one schema."""
        try:
            yield from self._merged(common_schema(self.schemas))
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise InputError(
                f"A column's values do not all fit one type: {error}. Give it one of the types."
            ) from error

    def _merged(self, schema: pa.Schema) -> Iterator[pa.Table]:
        waiting: list[pa.Table] = []
        while self._batches:
            batch = self._batches.pop(0)
            if isinstance(batch, Path):
                with pa.OSFile(str(batch)) as file:
                    batch = pa.ipc.open_file(file).read_all()
            waiting.append(batch if batch.schema == schema else batch.cast(schema))
            if not self._batches or sum(map(len, waiting)) >= BATCH_ROWS:
                yield pa.concat_tables(waiting)
                waiting = []
