"""A version: an immutable table of keys and vectors, with the time before which all it learned from was known."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from embedbank.embeddings.lookup import Lookup, Matrix
from embedbank.errors import InputError, NotFoundError, PromotionRefused
from embedbank.storage.files import Files
from embedbank.storage.mapped import made, mapped
from embedbank.tables.buffers import flags, frozen, nullable, to_flags, to_numbers
from embedbank.tables.key_index import KeyIndex, Positions
from embedbank.tables.keys import as_keys, whole
from embedbank.tables.parquet import put_table, read_parquet
from embedbank.tables.revisions import STATIC
from embedbank.tables.times import TIMESTAMP, format_instant, to_datetime

MAX_DIM = 8192
NO_VECTOR = -2
"""The position of a null key. That of an unknown key is -1."""


class NotPromotedWarning(UserWarning):
    """A version was stored, but its name goes on serving the earlier ones."""


def status_codes(positions: Positions) -> NDArray[np.uint8]:
    return np.negative(np.minimum(positions, 0)).astype(np.uint8)


def to_vector_column(vectors: Matrix, missing: NDArray[np.bool_] | None = None) -> pa.Array:
    """A matrix as an Arrow column of fixed-size lists, without a copy."""
    mask = flags(missing) if missing is not None and missing.any() else None
    return pa.FixedSizeListArray.from_arrays(nullable(vectors.ravel()), vectors.shape[1], mask=mask)


def to_matrix(column: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    """A column of fixed-size lists as a matrix, with NaN for nulls."""
    lists = whole(column)
    dim = lists.type.list_size
    values = lists.values.slice(lists.offset * dim, len(lists) * dim)
    shared = values.type == pa.float32() and not values.null_count
    matrix = (frozen(to_numbers(values, np.float32)) if shared else values.to_numpy(zero_copy_only=False)).reshape(
        -1, dim
    )
    if lists.null_count and not np.isnan(matrix[null := to_flags(lists.is_null())]).all():
        matrix = np.where(null[:, None], np.nan, matrix)
    return matrix


class Contents:
    """A version's keys, vectors and index. The matrix ends with a row of NaN, then the fallback vector."""

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        self.arrays = arrays
        self.keys: pa.Array = whole(arrays["keys"]["key"])
        self.index = KeyIndex.from_arrays(arrays)

    @cached_property
    def matrix(self) -> Matrix:
        return frozen(made(self.arrays["matrix"]))

    @property
    def vectors(self) -> Matrix:
        pieces = self.arrays["matrix"]
        return frozen(pieces[0]) if isinstance(pieces, list) else self.matrix[:NO_VECTOR]

    @staticmethod
    def arrange(keys: pa.Array, vectors: Matrix, fallback: Matrix) -> dict[str, Any]:
        pieces = [np.ascontiguousarray(vectors), np.stack([np.full_like(fallback, np.nan), fallback])]
        return {"keys": pa.table({"key": keys}), "matrix": pieces, **KeyIndex.build([keys]).to_arrays()}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Version:
    """Number 0 is a draft, held in memory. `promoted` says whether the name's current release holds it."""

    name: str = ""
    number: int = 0
    space: int = 0
    as_of_ns: int
    rows: int
    fallback: Matrix
    info: dict[str, Any] = field(default_factory=dict)
    promoted: bool = False
    refusal: str | None = None
    file: str | None = None
    files: Files | None = None
    attachments: Mapping[str, bytes | str] = field(default_factory=dict)
    held: list[Contents] = field(default_factory=list)

    def __repr__(self) -> str:
        as_of = "static" if self.as_of is None else f"as of {format_instant(self.as_of_ns)}"
        refused = f", not promoted: {self.refusal}" if self.refusal else ""
        return f"<Version {self.ref}: {self.rows:,} keys, {self.dim} dimensions, {as_of}{refused}>"

    @property
    def ref(self) -> str:
        return f"{self.name}@{self.number}" if self.number else self.name or "draft"

    @property
    def as_of(self) -> datetime | None:
        return None if self.as_of_ns == STATIC else to_datetime(self.as_of_ns)

    @property
    def dim(self) -> int:
        return len(self.fallback)

    @property
    def keys(self) -> pa.Array:
        return self.contents.keys

    @property
    def vectors(self) -> Matrix:
        return self.contents.vectors

    @cached_property
    def contents(self) -> Contents:
        if not self.held:
            assert self.files is not None and self.file is not None
            self.held.append(Contents(mapped(self.files, self.file, self._variant, self._read)))
        return self.held[0]

    def raise_if_refused(self) -> None:
        """Raise `PromotionRefused` if the call that returned this version stored it without promoting it."""
        if self.refusal:
            raise PromotionRefused(not_promoted(self))

    def attachment(self, name: str) -> bytes:
        """Something that the trainer stored with the vectors, such as the rest of its network."""
        if (attached := self.attachments.get(name)) is None:
            raise NotFoundError(f"{self.ref} has no attachment {name!r}.")
        if isinstance(attached, bytes):
            return attached
        assert self.files is not None
        return self.files.checked(attached).read_bytes()

    def positions(self, keys: Any) -> Positions:
        """Each key's row in `vectors`, or -1."""
        return self.contents.index.find([as_keys(keys, "key")])

    def matrix_rows(self, keys: pa.Array) -> Positions:
        """Each key's row in `contents.matrix`, which has one for unknown keys and one for nulls."""
        positions = self.contents.index.find([keys])
        if keys.null_count:
            positions[to_flags(keys.is_null())] = NO_VECTOR
        return positions

    def lookup(self, keys: Any) -> Lookup:
        positions = self.matrix_rows(as_keys(keys, "key"))
        return Lookup(self.contents.matrix.take(positions, axis=0), status_codes(positions), self.number)

    def stored(self, files: Files) -> "Version":
        """This draft with its files durable in the store, and its cache ready."""
        as_of = nullable(np.full(self.rows, 0 if self.as_of is None else self.as_of_ns)).view(TIMESTAMP)
        table = pa.table({"key": self.keys, "vector": to_vector_column(self.vectors), "as_of": as_of})
        file = put_table(files, table, {self._variant: self.contents.arrays})
        attachments = {name: files.put_bytes(self.attachment(name), ".bin") for name in self.attachments}
        return replace(self, file=file, files=files, attachments=attachments, held=[])

    @property
    def _variant(self) -> str:
        return f"vectors {xxhash.xxh3_64_hexdigest(self.fallback.tobytes())}"

    def _read(self) -> dict[str, Any]:
        assert self.files is not None and self.file is not None
        table = read_parquet(self.files.checked(self.file), ["key", "vector"])
        return Contents.arrange(whole(table["key"]), to_matrix(table["vector"]), self.fallback)


def not_promoted(version: Version) -> str:
    """What to tell the user about a version that the gate refused."""
    return f"{version.ref} is stored but not promoted. {version.refusal}"


def draft(
    keys: Any,
    vectors: Any,
    *,
    as_of: int,
    fallback: Any = None,
    info: dict[str, Any] | None = None,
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
    if not np.isfinite(total := matrix.sum(axis=0, dtype=np.float64)).all():
        row = int(np.argmin(np.isfinite(matrix).all(axis=1)))
        what = "NaN" if np.isnan(matrix[row]).any() else "inf, or a number too large for float32"
        raise InputError(f"The vector of key {keys[row].as_py()!r} holds {what}. Vectors must be finite.")
    unknown = _as_float32(total / max(1, len(keys)) if fallback is None else fallback).copy()
    if unknown.shape != matrix.shape[1:] or not np.isfinite(unknown).all():
        raise InputError(f"The fallback must be {matrix.shape[1]} finite numbers, like the other vectors.")
    arrays = Contents.arrange(keys, matrix, unknown)
    contents = Contents(arrays | {"matrix": made(arrays["matrix"])} if copy else arrays)
    _check_distinct(keys, contents.index)
    return Version(
        as_of_ns=as_of,
        rows=len(keys),
        fallback=unknown,
        info=dict(info or {}),
        attachments=dict(attachments or {}),
        held=[contents],
    )


def _check_distinct(keys: pa.Array, index: KeyIndex) -> None:
    positions = index.find([keys])
    if (repeats := np.flatnonzero(positions != np.arange(len(keys), dtype=np.int32))).size:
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
        if (odd := np.flatnonzero((sizes != usual) | (sizes == 0))).size:
            size = sizes[odd[0]]
            problem = f"has {size} numbers, where the others have dimension {usual}" if size else "is empty, or no list"
            raise InputError(f"The vector of key {keys[odd[0]].as_py()!r} {problem}.")
        vectors = list(vectors)
    matrix = _as_float32(vectors)
    if matrix.ndim != 2 or not 0 < matrix.shape[1] <= MAX_DIM:
        raise InputError(f"Vectors must have the shape (keys, 1 to {MAX_DIM} dimensions); got {matrix.shape}.")
    return matrix


def _as_float32(numbers: Any) -> Matrix:
    try:
        if np.iscomplexobj(array := np.asarray(numbers)):
            raise TypeError("these are complex")
        with np.errstate(over="ignore"):
            return array.astype(np.float32, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"Vectors must hold numbers: {error}.") from error
