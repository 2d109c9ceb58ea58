"""A version of an embedding: an immutable table of keys and vectors, stored or still a draft."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, NewType, TypeAlias

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import ArrayLike

from embedbank.aliases import Array, Bools, Bytes, Json, Keys
from embedbank.embeddings.lookup import Lookup, Matrix
from embedbank.errors import InputError, NotFoundError, PromotionRefused
from embedbank.storage.files import Files
from embedbank.storage.mapped import Parts, made, mapped
from embedbank.tables.buffers import flags, frozen, nullable, to_flags, to_numbers
from embedbank.tables.key_index import KeyIndex, Positions
from embedbank.tables.keys import as_keys, contiguous
from embedbank.tables.parquet import put_table, read_parquet
from embedbank.tables.revisions import STATIC, Table
from embedbank.tables.time_units import TIMESTAMP
from embedbank.tables.times import format_instant, to_datetime

if TYPE_CHECKING:
    Numbers: TypeAlias = ArrayLike | pa.Array
    """One vector or many, in any form that `draft` reads."""
else:
    Numbers = NewType("Numbers", object)  # As for `aliases.Data`: `arguments.checked` passes the value on untouched.

MAX_DIM = 8192
NO_VECTOR = -2
"""The matrix row of a null key, counted from the end. The row of an unknown key is -1."""
ENCODER = "_eb_encoder"
"""The name of an encoder's attachment of parameters, and of its entry in `info`: its `kind` and what it `reads`.

It has the prefix of the store's hidden columns, because a user's trainer may record an "encoder" of its own.
"""
SNAPSHOT_AT = "_eb_snapshot_at"
"""The entry in `info` of an encoder that learned nothing from timed rows, and so is static: its snapshot's time."""


class NotPromotedWarning(UserWarning):
    """A version was stored, but its name goes on serving the earlier ones."""


def status_codes(positions: Positions) -> Bytes:
    """Turn matrix rows into FOUND (0 and up), FALLBACK (-1) or MISSING (-2)."""
    return np.negative(np.minimum(positions, 0)).astype(np.uint8)


def to_vector_column(vectors: Matrix, missing: Bools | None = None) -> pa.Array:
    """Return a matrix as an Arrow column of fixed-size lists, without a copy."""
    mask = flags(missing) if missing is not None and missing.any() else None
    return pa.FixedSizeListArray.from_arrays(nullable(vectors.ravel()), vectors.shape[1], mask=mask)


def to_matrix(column: pa.Array | pa.ChunkedArray) -> Array:
    """Return a column of fixed-size lists as a matrix, with NaN for nulls."""
    lists = contiguous(column)
    dim = lists.type.list_size
    values = lists.values.slice(lists.offset * dim, len(lists) * dim)
    no_copy = values.type == pa.float32() and not values.null_count
    numbers = frozen(to_numbers(values, np.float32)) if no_copy else values.to_numpy(zero_copy_only=False)
    matrix = numbers.reshape(-1, dim)
    if lists.null_count:
        null = to_flags(lists.is_null())
        if not np.isnan(matrix[null]).all():
            return np.where(null[:, None], np.nan, matrix)
    return matrix


class VectorTable:
    """A version's keys, vectors and key index. `matrix` is the vectors, then a row of NaN, then the fallback vector.

    A draft keeps the matrix as a list of two pieces until it is needed, so that publishing does not copy the vectors.
    """

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        self.arrays = arrays
        self.keys: pa.Array = contiguous(arrays["keys"]["key"])
        self.index = KeyIndex.from_arrays(arrays)

    @cached_property
    def matrix(self) -> Matrix:
        return frozen(made(self.arrays["matrix"]))

    @property
    def vectors(self) -> Matrix:
        pieces = self.arrays["matrix"]
        return frozen(pieces[0]) if isinstance(pieces, list) else self.matrix[:NO_VECTOR]

    @staticmethod
    def arrange(keys: pa.Array, vectors: Matrix, fallback: Matrix) -> Parts:
        """Return the constructor's `arrays`, whose names are those of the files in the cache."""
        pieces = [np.ascontiguousarray(vectors), np.stack([np.full_like(fallback, np.nan), fallback])]
        return {"keys": pa.table({"key": keys}), "matrix": pieces, **KeyIndex.build([keys]).to_arrays()}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Version:
    """One version of an embedding: a vector for each key.

    A version may also be an encoder, which computes vectors from its `tables` at the time asked. `keys`, `vectors` and
    `lookup` are then a snapshot at `as_of`; `Store.embedding` and training sets give the computed vectors.

    Attributes:
        name: The embedding's name.
        number: The version's number, from 1. A draft, which is held in memory, has 0.
        space: The number of the first version whose vectors are comparable with these.
        as_of_ns: `as_of` in nanoseconds since 1970.
        rows: The number of keys.
        fallback: The vector that unknown keys get.
        info: How the vectors were made, such as their `method` and `sources`.
        promoted: Whether the embedding's current release holds the version.
        refusal: Why the call that returned this version did not promote it, or None.
    """

    name: str = ""
    number: int = 0
    space: int = 0
    as_of_ns: int
    rows: int
    fallback: Matrix
    info: Json = field(default_factory=dict)
    promoted: bool = False
    refusal: str | None = None
    file: str | None = None
    files: Files | None = None
    attachments: Mapping[str, bytes | str] = field(default_factory=dict)
    in_memory: VectorTable | None = None
    tables: Mapping[str, Table] = field(default_factory=dict)

    def __repr__(self) -> str:
        as_of = "static" if self.as_of is None else f"as of {format_instant(self.as_of_ns)}"
        refused = f", not promoted: {self.refusal}" if self.refusal else ""
        return f"<Version {self.ref}: {self.rows:,} keys, {self.dim} dimensions, {as_of}{refused}>"

    @property
    def ref(self) -> str:
        """The text that pins this version, such as "user@3"."""
        return f"{self.name}@{self.number}" if self.number else self.name or "draft"

    @property
    def as_of(self) -> datetime | None:
        """The time before which everything that the vectors learned from was known. None if they are static."""
        return None if self.as_of_ns == STATIC else to_datetime(self.as_of_ns)

    @property
    def dim(self) -> int:
        """The length of each vector."""
        return len(self.fallback)

    @property
    def is_encoder(self) -> bool:
        """Whether vectors are computed when they are asked for."""
        return ENCODER in self.info

    @property
    def reads(self) -> list[tuple[Table, tuple[str, ...]]]:
        """An encoder's tables, each with the columns that it reads."""
        columns = self.info[ENCODER]["reads"] if self.is_encoder else {}
        return [(self.tables[name], tuple(columns[name])) for name in columns]

    @property
    def keys(self) -> pa.Array:
        """The keys, as integers or text."""
        return self.contents.keys

    @property
    def vectors(self) -> Matrix:
        """A read-only float32 matrix, with a row for each of `keys`."""
        return self.contents.vectors

    @property
    def contents(self) -> VectorTable:
        """The arrays, which a stored version maps on first use and shares through the store's cache."""
        # Not `cached_property`, whose one lock in Python 3.11 would let only one version be read at a time.
        if "_contents" not in vars(self):
            key = (VectorTable, self.file, self._variant)
            vars(self)["_contents"] = self.in_memory or self._files.memory_cache.get(key, self._map)
        return vars(self)["_contents"]

    def raise_if_refused(self) -> None:
        """Check that the call that returned this version promoted it.

        Raises:
            PromotionRefused: The version was stored, but the gate refused it.
        """
        if self.refusal:
            raise PromotionRefused(not_promoted(self))

    def attachment(self, name: str) -> bytes:
        """Read something that the trainer stored with the vectors, such as the rest of its network.

        Args:
            name: One of `attachments`.

        Returns:
            The attachment's bytes.

        Raises:
            NotFoundError: There is no such attachment.
        """
        if name not in self.attachments:
            raise NotFoundError(f"{self.ref} has no attachment {name!r}.")
        attached = self.attachments[name]
        return attached if isinstance(attached, bytes) else self._files.checked(attached).read_bytes()

    def positions(self, keys: Keys) -> Positions:
        """Find keys in this version.

        Args:
            keys: Integers or text.

        Returns:
            Each key's row in `vectors`, or -1.
        """
        return self.contents.index.find([as_keys(keys, "key")])

    def matrix_rows(self, keys: pa.Array) -> Positions:
        """Return the row in `contents.matrix` of each of `keys`, which `as_keys` has checked."""
        positions = self.contents.index.find([keys])
        if keys.null_count:
            positions[to_flags(keys.is_null())] = NO_VECTOR
        return positions

    def lookup(self, keys: Keys) -> Lookup:
        """Get the vectors of some keys.

        Args:
            keys: Integers or text.

        Returns:
            The vectors and their statuses, in the order asked.

        Raises:
            InputError: The values cannot be keys.
        """
        positions = self.matrix_rows(as_keys(keys, "key"))
        return Lookup(self.contents.matrix.take(positions, axis=0), status_codes(positions), self.number)

    def stored(self, files: Files) -> "Version":
        """Write a draft and its cache to `files`, and return the version that reads them. It has no number yet."""
        time = self.info.get(SNAPSHOT_AT, 0 if self.as_of is None else self.as_of_ns)
        as_of = nullable(np.full(self.rows, time)).view(TIMESTAMP)
        table = pa.table({"key": self.keys, "vector": to_vector_column(self.vectors), "as_of": as_of})
        file = put_table(files, table, {self._variant: self.contents.arrays})
        attachments = {name: files.put_bytes(self.attachment(name), ".bin") for name in self.attachments}
        return replace(self, file=file, files=files, attachments=attachments, in_memory=None)

    @property
    def _files(self) -> Files:
        assert self.files is not None, "A draft has no files."
        return self.files

    @property
    def _variant(self) -> str:
        """The name of the file's cache, which holds the fallback vector too."""
        return f"vectors {xxhash.xxh3_64_hexdigest(self.fallback.tobytes())}"

    def _map(self) -> VectorTable:
        def read() -> Parts:
            table = read_parquet(self._files.checked(str(self.file)), ["key", "vector"])
            return VectorTable.arrange(contiguous(table["key"]), to_matrix(table["vector"]), self.fallback)

        return VectorTable(mapped(self._files, str(self.file), self._variant, read))


def not_promoted(version: Version) -> str:
    """Return the message about a version that the gate refused."""
    return f"{version.ref} is stored but not promoted. {version.refusal}"


def draft(
    keys: Keys,
    vectors: Numbers,
    *,
    as_of: int,
    fallback: Numbers | None = None,
    info: Json | None = None,
    attachments: dict[str, bytes] | None = None,
    copy: bool = True,
) -> Version:
    """Check keys and vectors, and hold them as an unpublished version. The fallback defaults to the mean vector.

    Without `copy`, the vectors must stay as they are while the draft is in use.
    """
    keys = as_keys(keys, "key")
    if keys.null_count:
        raise InputError(f"{keys.null_count:,} of the keys are null. Drop those rows: a null key matches nothing.")
    matrix = _as_matrix(vectors, keys)
    total = matrix.sum(axis=0, dtype=np.float64)
    if not np.isfinite(total).all():
        row = int(np.argmin(np.isfinite(matrix).all(axis=1)))
        what = "NaN" if np.isnan(matrix[row]).any() else "inf, or a number too large for float32"
        raise InputError(f"The vector of key {keys[row].as_py()!r} holds {what}. Vectors must be finite.")
    unknown = _as_float32(total / max(1, len(keys)) if fallback is None else fallback).copy()
    if unknown.shape != matrix.shape[1:] or not np.isfinite(unknown).all():
        raise InputError(f"The fallback must be {matrix.shape[1]} finite numbers, like the other vectors.")
    arrays = VectorTable.arrange(keys, matrix, unknown)
    contents = VectorTable({**arrays, "matrix": made(arrays["matrix"])} if copy else arrays)
    _check_distinct(keys, contents.index)
    return Version(
        as_of_ns=as_of,
        rows=len(keys),
        fallback=unknown,
        info=dict(info or {}),
        attachments=dict(attachments or {}),
        in_memory=contents,
    )


def _check_distinct(keys: pa.Array, index: KeyIndex) -> None:
    positions = index.find([keys])
    repeats = np.flatnonzero(positions != np.arange(len(keys), dtype=np.int32))
    if repeats.size:
        count = np.count_nonzero(positions == positions[repeats[0]])
        raise InputError(f"Key {keys[repeats[0]].as_py()!r} is repeated: it has {count} vectors. Give each key one.")


def _as_matrix(vectors: Any, keys: pa.Array) -> Matrix:
    if isinstance(vectors, pa.Array | pa.ChunkedArray):
        fixed = pa.types.is_fixed_size_list(vectors.type)
        vectors = to_matrix(vectors) if fixed else vectors.to_numpy(zero_copy_only=False)
    elif hasattr(vectors, "detach"):  # A torch tensor, such as an nn.Embedding's weight.
        vectors = vectors.detach().cpu().float().numpy()
    elif hasattr(vectors, "to_numpy"):
        vectors = vectors.to_numpy()
    if not hasattr(vectors, "__len__") or len(vectors) != len(keys):
        count = f"{len(vectors):,}" if hasattr(vectors, "__len__") else "no"
        raise InputError(f"There are {len(keys):,} keys and {count} vectors. Give one vector for each key.")
    if getattr(vectors, "ndim", 1) == 1 and len(keys):
        sizes = np.array([len(vector) if hasattr(vector, "__len__") else 0 for vector in vectors])
        usual = int(np.bincount(sizes[sizes > 0], minlength=1).argmax())
        odd = np.flatnonzero((sizes != usual) | (sizes == 0))
        if odd.size:
            size = sizes[odd[0]]
            problem = f"has {size} numbers, where the others have dimension {usual}" if size else "is empty, or no list"
            raise InputError(f"The vector of key {keys[odd[0]].as_py()!r} {problem}.")
        vectors = list(vectors)
    matrix = _as_float32(vectors)
    if matrix.ndim != 2 or not 0 < matrix.shape[1] <= MAX_DIM:
        raise InputError(f"Vectors must have the shape (keys, 1 to {MAX_DIM} dimensions); got {matrix.shape}.")
    return matrix


def _as_float32(numbers: ArrayLike) -> Matrix:
    try:
        array = np.asarray(numbers)
        if np.iscomplexobj(array):
            raise TypeError("these are complex")
        with np.errstate(over="ignore"):
            return array.astype(np.float32, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"Vectors must hold numbers: {error}.") from error
