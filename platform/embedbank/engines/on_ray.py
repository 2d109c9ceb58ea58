"""Tasks and batches on a Ray cluster whose nodes all see the store's folder."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import TypeVar

import pyarrow as pa

from embedbank.errors import EmbedbankError, require

T = TypeVar("T")
R = TypeVar("R")

PIECE_ROWS = 250_000
PIECES_PER_CPU = 2


def run_tasks(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with _cluster() as ray:
        shared = ray.put(function)
        remote = ray.remote(_outcome)
        tasks = [remote.remote(shared, item) for item in items]
        return [_result(outcome) for outcome in ray.get(tasks)]


def map_batches(function: Callable[[pa.Table], R], batches: Iterable[pa.Table]) -> Iterator[R]:
    with _cluster() as ray:
        from ray import cloudpickle, data

        width = PIECES_PER_CPU * max(1, int(ray.cluster_resources().get("CPU", 1)))
        for rows in _rebatched(batches, width * PIECE_ROWS):
            step = max(1, -(-len(rows) // width))
            # A piece travels as one cell, so that Ray Data neither regroups its rows nor changes their types.
            starts = range(0, max(1, len(rows)), step)
            blocks = [pa.table({"start": [start], "cell": _cell(rows.slice(start, step))}) for start in starts]
            mapped = data.from_arrow(blocks).map_batches(
                _map_cells, fn_args=(function,), batch_size=None, batch_format="pyarrow"
            )
            done = pa.concat_tables(mapped.iter_batches(batch_size=None, batch_format="pyarrow"))
            for _, cell in sorted(zip(done["start"].to_pylist(), done["cell"], strict=True), key=lambda pair: pair[0]):
                yield _result(cloudpickle.loads(cell.as_buffer()))


@contextmanager
def _cluster() -> Iterator[ModuleType]:
    """Yield the `ray` module, connected to a running cluster. Starting one opens ports, so that is left to the user."""
    ray = require("ray", "ray")
    try:
        if not ray.is_initialized():
            ray.init(address=os.environ.get("RAY_ADDRESS", "auto"), log_to_driver=False)
    except ConnectionError as error:
        raise EmbedbankError(
            "engine='ray' found no Ray cluster. Call ray.init() first, run `ray start --head`, or set RAY_ADDRESS."
        ) from error
    try:
        yield ray
    except ray.exceptions.RayError as error:
        raise EmbedbankError(f"The work failed on Ray: {error}") from error


def _rebatched(batches: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    """Yield the same rows in tables of `size` and then the rest, or one empty table if there are no rows."""
    waiting = None
    given = False
    for batch in batches:
        waiting = batch if waiting is None else pa.concat_tables([waiting, batch])
        while len(waiting) >= size:
            yield waiting.slice(0, size)
            waiting = waiting.slice(size)
            given = True
    if waiting is not None and (len(waiting) or not given):
        yield waiting


def _cell(rows: pa.Table) -> pa.Array:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_table(rows)
    return pa.array([memoryview(sink.getvalue())], pa.large_binary())


def _map_cells(block: pa.Table, function: Callable[[pa.Table], object]) -> pa.Table:
    import ray.cloudpickle

    outcomes = (_outcome(function, pa.ipc.open_stream(cell.as_buffer()).read_all()) for cell in block["cell"])
    return block.set_column(1, "cell", pa.array(map(ray.cloudpickle.dumps, outcomes), pa.large_binary()))


def _outcome(function: Callable[[T], R], item: T) -> R | EmbedbankError:
    """Call `function`, and return an `EmbedbankError` as a value, so that Ray does not wrap it."""
    try:
        return function(item)
    except EmbedbankError as error:
        return error


def _result(outcome: R | EmbedbankError) -> R:
    if isinstance(outcome, EmbedbankError):
        raise outcome
    return outcome
