"""Type aliases that the whole package shares: what users pass, JSON, and NumPy arrays."""

import os
from typing import TYPE_CHECKING, Any, NewType, TypeAlias

import numpy as np
from numpy.typing import NDArray

PathLike: TypeAlias = str | os.PathLike[str]

Json: TypeAlias = dict[str, Any]
"""A JSON object with no fixed fields. Use a TypedDict where the fields are known."""

Array: TypeAlias = NDArray[Any]
"""An array whose element type varies from call to call."""
Bools: TypeAlias = NDArray[np.bool_]
Bytes: TypeAlias = NDArray[np.uint8]
Int32s: TypeAlias = NDArray[np.int32]
Int64s: TypeAlias = NDArray[np.int64]
UInt64s: TypeAlias = NDArray[np.uint64]
Float32s: TypeAlias = NDArray[np.float32]
Float64s: TypeAlias = NDArray[np.float64]

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from datetime import date, timedelta

    import pandas as pd
    import pyarrow as pa

    Data: TypeAlias = PathLike | pd.DataFrame | pa.Table | Mapping[str, object] | Iterable[object]
    """Rows: a file or a pattern of files, a data frame, an Arrow table, a dict of columns, or a list of any."""
    Time: TypeAlias = str | date | np.datetime64
    """One moment, such as "2025-03-01T12:00Z"."""
    Duration: TypeAlias = str | timedelta | np.timedelta64 | int
    """A length of time, such as "30d". The only number allowed is 0."""
    Keys: TypeAlias = str | int | Iterable[object] | pa.Array | pa.ChunkedArray
    """One key of an entity, or many."""
else:
    # These names show in `help()` without importing pandas or Arrow. `arguments.checked` passes such values on
    # untouched, and the readers in `tables` check them.
    Data = NewType("Data", object)
    Time = NewType("Time", object)
    Duration = NewType("Duration", object)
    Keys = NewType("Keys", object)
