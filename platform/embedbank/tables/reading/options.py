"""What a caller can say about how to read its data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal, NoReturn, TypedDict, Unpack

import pyarrow as pa

from embedbank.arguments import Between, checked, checked_value
from embedbank.errors import InputError, check_choice, check_columns
from embedbank.tables.arrays import is_text
from embedbank.tables.reading.conventions import Conventions
from embedbank.tables.time_parsing import UNITS

ColumnType = Literal["text", "integer", "float", "boolean", "time"]
NullValue = str | int | float


class ReadOptions(TypedDict, total=False):
    """Options of every call that reads data. None means the default. docs/files.md has the rules.

    Attributes:
        null_values: Text that means "no value" in every column, such as "?" or "-999".
        time_format: A strptime format such as "%d/%m/%Y", or the unit of numbers: "s", "ms", "us", "ns" or "excel".
            By default any spelling that is not ambiguous is read.
        encoding: Any of Python's codecs, such as "cp1252". It is never guessed, and is UTF-8 by default.
        separator: What stands between cells. By default a comma, semicolon, tab or bar, whichever fits.
        header: For a file that has none, its columns' names, or False for column_1 and so on.
        decimal: The decimal mark. By default it is what the file shows.
        skip_rows: The number of rows above the header. By default titles and empty rows are skipped.
        sheet: The sheet of a workbook.
        member: The file in a zip archive.
        query: The SQL to run, when the data is a SQLAlchemy URL.
        types: The types of some columns, such as {"zip": "text"}. The others are judged on their values.
    """

    null_values: NullValue | Sequence[NullValue] | None
    time_format: str | None
    encoding: str | None
    separator: str | None
    header: bool | Sequence[str] | None
    decimal: Literal[".", ","] | None
    skip_rows: Annotated[int, Between(0, 2**31 - 1)] | None
    sheet: str | None
    member: str | None
    query: str | None
    types: Mapping[str, ColumnType] | None


@checked
def checked_reading(**options: Unpack[ReadOptions]) -> ReadOptions:
    """Check reading options that came mixed with other options, as those of `train` do."""
    return options


@dataclass(slots=True)
class ReadRequest:
    """The checked arguments of one read, as `read` describes them. The options are merged into `conventions`."""

    ids: Sequence[str] = ()
    maybe_ids: Sequence[str] = ()
    times: Sequence[str] = ()
    timezone: str | None = None
    options: ReadOptions = field(default_factory=lambda: ReadOptions())
    like: pa.Schema | None = None
    conventions: Conventions = field(default_factory=Conventions)
    types_optional: bool = False  # `types` serves several sources, so a source may lack its columns
    in_memory: bool = False  # all rows are wanted at once, so none is read in batches or spooled to disk
    union: bool = False  # files may differ in their columns, and one that a file lacks is null there
    lacking_by_file: list[set[str]] = field(default_factory=list)  # the columns that each file lacks, in order
    spellings: list[str] = field(default_factory=list)  # the names in the files so far, which later files take
    several: bool = False  # several files are read, so only one of them need have a column of `types`

    def __post_init__(self) -> None:
        if self.timezone is not None:
            self.timezone = checked_value("timezone", self.timezone, str)
        self.options = checked_reading(**self.options)
        time_format = self.options.get("time_format")
        if time_format is not None and "%" not in time_format:
            check_choice("A time_format without %", time_format, tuple(UNITS))
        if encoding := self.options.get("encoding"):
            try:
                "a".encode(encoding)  # This also refuses the codecs that are not for text, such as hex.
            except (LookupError, UnicodeError) as error:
                raise InputError(f"{encoding!r} is not an encoding. Give one such as 'gbk' or 'cp1252'.") from error
        self.conventions.update(dict(self.options))

    @property
    def types(self) -> Mapping[str, str]:
        return self.conventions.options.get("types") or {}

    @property
    def null_values(self) -> list[str]:
        return self.conventions.options.get("null_values") or []

    def is_time(self, column: str) -> bool:
        return column in self.times or self.types.get(column) == "time"

    def is_id(self, column: str) -> bool:
        return column in self.ids or column in self.maybe_ids

    def earlier_type(self, column: str) -> pa.DataType:
        """The column's type in earlier input, or the null type if it had none."""
        return self.like.field(column).type if self.like and column in self.like.names else pa.null()

    def was_text(self, column: str) -> bool:
        """Whether the column was text in earlier input."""
        return is_text(self.earlier_type(column))

    def is_header(self, cells: Sequence[str]) -> bool:
        """Whether this row names all the ID and time columns."""
        wanted = {_folded(name) for name in (*self.ids, *self.times)}
        return bool(wanted) and wanted <= set(map(_folded, cells))

    def new_partitions(self, partitions: dict[str, str | None], names: Sequence[str]) -> dict[str, str | None]:
        """The partition columns to add to a file that has these `names`: those it lacks, and that earlier data had."""
        own = set(map(_folded, names))
        earlier = set(map(_folded, self.like.names if self.like else partitions))
        return {name: value for name, value in partitions.items() if _folded(name) in earlier - own}

    def names(self, found: list[str], where: str) -> list[str]:
        """Respell names that differ from a wanted one only in letter case, spaces or `_`. Refuse missing columns."""
        if len(set(found)) < len(found):
            _refuse_twice(next(name for name in found if found.count(name) > 1), where)
        typed = [] if self.types_optional else list(self.options.get("types") or ())
        required = [*self.ids, *self.times, *(() if self.several else typed)]
        wanted = [*required, *typed, *self.maybe_ids, *(self.like.names if self.like else ()), *self.spellings]
        if absent := {_folded(name): name for name in wanted if name not in found}:
            found = [name if name in wanted else absent.pop(_folded(name), name) for name in found]
            check_columns(required, found, where)
        if self.several:
            self.spellings += [name for name in found if name not in self.spellings]
        return found

    def check_single(self, repeated: list[str], where: str) -> None:
        """Refuse a name that a header repeats, if the column is an ID or a time, or has a type."""
        single = set(map(_folded, [*self.ids, *self.maybe_ids, *self.times, *self.types]))
        for name in repeated:
            if _folded(name) in single:
                _refuse_twice(name, where)

    def all_columns(self, files: Sequence[tuple[str, list[str]]]) -> list[str]:
        """The columns of files that are read together, given each file's name and columns. Their order may differ."""
        columns = list(dict.fromkeys(name for _, names in files for name in names))
        self.lacking_by_file[:] = [set(columns) - set(names) for _, names in files]
        first, first_names = files[0]
        for where, names in files:
            difference = sorted(set(first_names) ^ set(names))
            own = [set(one) - {*self.ids, *self.times} for one in (first_names, names)]
            unrelated = all(own) and own[0].isdisjoint(own[1])
            if difference and (unrelated or not self.union):
                raise InputError(
                    f"{where} and {first} have different columns: only one has {', '.join(map(repr, difference))}. "
                    "Read them separately, or give them the same columns."
                )
        if not self.types_optional:
            check_columns(self.options.get("types") or (), columns, first)
        return columns


def _refuse_twice(name: str, where: str) -> NoReturn:
    raise InputError(f"There are two columns named {name!r} in {where}. Rename or drop one.")


def _folded(name: str) -> str:
    return "".join(str(name).casefold().replace("_", " ").split())
