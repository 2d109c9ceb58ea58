"""JSON Lines as batches of text cells, read by DuckDB."""

import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from itertools import compress, count
from pathlib import Path

import duckdb
import pyarrow as pa

from embedbank.errors import InputError
from embedbank.kernels import ahead
from embedbank.tables import time_parsing
from embedbank.tables.duck import connect
from embedbank.tables.exporting.marks import JSON_SIGNATURE
from embedbank.tables.reading import values
from embedbank.tables.reading.text.candidates import Candidate
from embedbank.tables.reading.text.source import TextSource
from embedbank.tables.reading.text.text_file import TextFile

_BATCH_ROWS = 1 << 17
_SAMPLE_ROWS = 2048
_COMPACT = re.compile(rb'\{"(?:[^"\\]|\\.)*":[^ ]')
_QUOTED = ("VARCHAR", "UUID", "DATE", "TIME", "TIMESTAMP")  # what DuckDB guesses for strings
# In an object, DuckDB would take "01-02-03" for a day of the year 1, drop a time's offset, and round a long integer.
_GUESSED_FIELD = re.compile(r'(?P<name>"[^"]*")| (?:DATE|TIME[A-Z_ ]*|UUID|U?HUGEINT)(?=[,)[])')


class JsonLines(TextSource):
    """Scalars come as text, so that they follow the rules of CSV. Lists and objects keep DuckDB's types."""

    def __init__(self, file: TextFile) -> None:
        self.where = file.where
        self.path = Path(tempfile.mkdtemp(dir=file.scratch)) / "copy"
        with file.lines() as text, self.path.open("w", encoding="utf-8", newline="") as copy:
            shutil.copyfileobj(text, copy)
        with self.path.open("rb") as copied:
            first = copied.readline()
        if not first:
            raise InputError(f"{self.where} is empty.")
        self.exported = _COMPACT.match(first) is not None and first.endswith(JSON_SIGNATURE)
        self._timezone = file.request.timezone
        with self._errors(), connect() as db:
            keys = self._keys(db)
            guessed = self._guess(db, _SAMPLE_ROWS)
            # Guessing uses one core, so all rows are asked only if the first ones leave something open.
            if guessed.keys() != keys or any(re.search(r"JSON|STRUCT|\[", kind) for kind in guessed.values()):
                guessed = self._guess(db, -1)
        self.types = {name: _json_type(kind) for name, kind in guessed.items()}
        self.names = list(self.types)
        self._strings = [kind.split("_")[0].split()[0] in _QUOTED for kind in guessed.values()]

    def text_columns(self) -> dict[str, list[Candidate]]:
        """In an export a string is text, or else a time or an infinity, for which JSON has no type."""
        iso = time_parsing.time_parsers(self._timezone, None)[0]
        others = [Candidate(iso, "time"), Candidate(values.infinities, "other")]
        return dict.fromkeys(compress(self.names, self._strings), others) if self.exported else {}

    def batches(self) -> Generator[list[pa.Array], None, None]:
        with self._errors(), connect() as db:
            db.execute("SET streaming_buffer_size = '64MB'")
            query = "FROM read_json(?, records = true, format = 'auto', columns = ?)"
            reader = db.execute(query, [str(self.path), self.types]).to_arrow_reader(_BATCH_ROWS)
            # Another thread fetches the next batch while the caller converts this one.
            with closing(ahead(lambda _: next(reader, None), count(), threads=1)) as fetched:
                while (batch := next(fetched)) is not None:
                    yield batch.columns

    def _guess(self, db: duckdb.DuckDBPyConnection, rows: int) -> dict[str, str]:
        query = "DESCRIBE FROM read_json(?, records = true, sample_size = ?, map_inference_threshold = -1)"
        return {name: kind for name, kind, *_ in db.execute(query, [str(self.path), rows]).fetchall()}

    def _keys(self, db: duckdb.DuckDBPyConnection) -> set[str]:
        """The keys of all objects. Of two that differ only in letter case, DuckDB would read just one."""
        query = """SELECT DISTINCT unnest(keys)
            FROM (SELECT DISTINCT json_keys(json) AS keys FROM read_json_objects(?, format = 'auto'))"""
        keys = {key for (key,) in db.execute(query, [str(self.path)]).fetchall()}
        if twice := [key for key, spellings in Counter(map(str.lower, keys)).items() if spellings > 1]:
            raise InputError(f"{self.where} spells the key {min(twice)!r} in more than one letter case. Use just one.")
        return keys

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, OSError) as error:
            cause = str(error).splitlines()[0].replace(str(self.path), self.where)
            raise InputError(f"{self.where} must hold one JSON object a line. {cause}") from error


def _json_type(guessed: str) -> str:
    """The type to read. DuckDB's guess is kept only for objects, and lists of numbers or booleans; the rest is text."""
    item, bracket, depth = guessed.partition("[")
    if guessed.startswith("STRUCT"):
        return _GUESSED_FIELD.sub(lambda found: found["name"] or " VARCHAR", guessed)
    if bracket and item in ("BIGINT", "DOUBLE", "BOOLEAN"):
        return guessed
    return f"VARCHAR{bracket}{depth}"
