"""What each text format provides to the reader."""

from abc import ABC, abstractmethod
from collections.abc import Generator

import pyarrow as pa

from embedbank.tables.reading.text.candidates import Candidate
from embedbank.tables.reading.text.header import Header


class TextSource(ABC):
    """A table of text cells."""

    where: str  # its name in messages
    names: list[str]
    partitions: list[str | None]  # the values of the last columns, which come from the file's folders
    header: Header | None = None  # of a sheet or a delimited file, unless embedbank wrote it
    local_numbers = False  # numbers may have any country's decimal mark, unlike those of JSON or a workbook
    decimal_comma = False  # the separator is a semicolon, as in countries where 1.234 is a whole number
    exported = False  # embedbank wrote it, so its text is exact

    def text_columns(self) -> dict[str, list[Candidate]]:
        """The columns that the file marks as text, each with the other types that it may still have."""
        return {}

    @abstractmethod
    def batches(self) -> Generator[list[pa.Array], None, None]:
        """The rows below the header, as one array for each column. Each call starts from the top."""
