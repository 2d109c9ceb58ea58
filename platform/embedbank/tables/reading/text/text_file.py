"""A file of text, whatever its compression and encoding, as UTF-8."""

import bz2
import codecs
import gzip
import io
import lzma
import tempfile
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO

import pyarrow as pa

from embedbank.errors import InputError
from embedbank.tables.reading.files import LocalFile
from embedbank.tables.reading.options import ReadRequest

_OPENERS: dict[str, Callable[[Path], io.BufferedIOBase]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, compression="zstd"),
}


class TextFile:
    """`where` is the file's name in messages, and `scratch` a folder that lasts as long as the reading."""

    def __init__(self, file: LocalFile, request: ReadRequest, scratch: Path) -> None:
        self.path = file.path
        self.where = file.where
        self.request = request
        self.scratch = scratch

    def replaced(self, old: str, new: str) -> "TextFile":
        """A copy in the scratch folder, in which `new` stands for `old`."""
        copy = Path(tempfile.mkdtemp(dir=self.scratch)) / "copy"
        with self.lines() as text, copy.open("w", encoding="utf-8", newline="") as target:
            target.writelines(line.replace(old, new) for line in text)
        return TextFile(LocalFile(copy, self.where, {}), ReadRequest(), self.scratch)

    def _open(self) -> io.BufferedIOBase:
        return _OPENERS.get(self.path.suffix.lower(), lambda path: path.open("rb"))(self.path)

    @cached_property
    def _encoding(self) -> str | None:
        """The given encoding, or else that of earlier input if this file is not UTF-8, which it would garble."""
        given = self.request.options.get("encoding")
        earlier = self.request.conventions.options.get("encoding")
        if given or not earlier:
            return given
        with self._open() as raw:
            try:
                deque(codecs.iterdecode(iter(lambda: raw.read(1 << 20), b""), "utf-8"), maxlen=0)
            except UnicodeError:
                return earlier
        return None

    @contextmanager
    def utf8(self) -> Iterator[IO[bytes]]:
        """The text as bytes, without a byte order mark."""
        encoding = None
        try:
            encoding = self._encoding
            with self._open() as raw:
                recoded = pa.transcoding_input_stream(pa.input_stream(raw), encoding, "utf-8") if encoding else raw
                stream = io.BufferedReader(recoded)
                if stream.peek().startswith(codecs.BOM_UTF8):
                    stream.read(len(codecs.BOM_UTF8))
                yield stream
        except UnicodeError as error:
            raise InputError(
                f"{self.where} is not {encoding or 'utf-8'} text ({error}). "
                "Give its encoding, such as encoding='cp1252', 'gbk' or 'utf-16'."
            ) from error
        except (OSError, EOFError, LookupError, lzma.LZMAError, zlib.error) as error:
            raise InputError(f"{self.where} cannot be read: {error}.") from error

    @contextmanager
    def lines(self) -> Iterator[IO[str]]:
        """The text, with its line ends as they are."""
        with self.utf8() as stream, io.TextIOWrapper(stream, encoding="utf-8", newline="") as text:
            yield text
