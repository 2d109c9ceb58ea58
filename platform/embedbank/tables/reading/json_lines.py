"""JSON Lines as batches of text cells, read by DuckDB."""

import shutil
import tempfile
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa

from embedbank.errors import InputError
from embedbank.kernels import prefetched
from embedbank.tables.duck import connect
from embedbank.tables.reading.text_file import TextFile

_BATCH_ROWS = 1 << 17


class JsonLines:
    """Scalars come as text, so that they follow the rules of CSV. Lists and objects keep DuckDB's types."""

    decimal_comma = False

    def __init__(self, file: TextFile) -> None:
        self.holder, self.path = file.holder, Path(tempfile.mkdtemp(dir=file.scratch)) / "copy"
        with file.lines() as text, self.path.open("w", encoding="utf-8", newline="") as copy:
            shutil.copyfileobj(text, copy)
        if self.path.stat().st_size == 0:
            raise InputError(f"{self.holder} is empty.")
        with self._errors(), connect() as db:
            query = "DESCRIBE FROM read_json(?, records = true, sample_size = -1, map_inference_threshold = -1)"
            described = db.execute(query, [str(self.path)]).fetchall()
            self._check_case(db, [name for name, *_ in described])
        self.types = {name: _json_type(kind) for name, kind, *_ in described}
        self.names = list(self.types)

    def batches(self) -> Generator[list[pa.Array], None, None]:
        with self._errors(), connect() as db:
            db.execute("SET streaming_buffer_size = '64MB'")
            query = "FROM read_json(?, records = true, format = 'auto', columns = ?)"
            reader = db.execute(query, [str(self.path), self.types]).to_arrow_reader(_BATCH_ROWS)
            with closing(prefetched(reader)) as batches:
                yield from (batch.columns for batch in batches)

    def _check_case(self, db: duckdb.DuckDBPyConnection, names: list[str]) -> None:
        """DuckDB renames the second of two keys that differ in letter case to `name_1`, and then finds no values."""
        folded = {name.lower() for name in names}
        if suspects := {name for name in names if name.endswith("_1") and name[:-2].lower() in folded}:
            query = "SELECT DISTINCT unnest(json_keys(json)) FROM read_json_objects(?, format = 'auto')"
            if renamed := suspects - {key for (key,) in db.execute(query, [str(self.path)]).fetchall()}:
                raise InputError(
                    f"{self.holder} spells the key {min(renamed)[:-2]!r} in more than one letter case. Use just one."
                )

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, OSError) as error:
            cause = str(error).splitlines()[0].replace(str(self.path), self.holder)
            raise InputError(f"{self.holder} must hold one JSON object a line. {cause}") from error


def _json_type(guessed: str) -> str:
    """Of DuckDB's guesses only objects and lists of numbers or booleans stand: a list of IDs is not one of dates."""
    item, bracket, depth = guessed.partition("[")
    if guessed.startswith("STRUCT") or (bracket and item in ("BIGINT", "DOUBLE", "BOOLEAN")):
        return guessed
    return f"VARCHAR{bracket}{depth}"
