"""Where work runs: in this process, or on a Ray cluster. Either way the same function does it.

On Ray the function travels to the workers, so it should hold the store, which travels as its path, and plain data.
A new engine is a module beside on_ray.py with `run_tasks` and `map_batches`.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Literal, TypeVar, get_args

from embedbank.errors import check_choice

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")
R = TypeVar("R")

Engine = Literal["local", "ray"]


def is_local(engine: str) -> bool:
    """Say whether the work runs in this process. A misspelt engine is refused, and never taken for Ray."""
    check_choice("engine", engine, get_args(Engine))
    return engine == "local"


def run_tasks(function: Callable[[T], R], items: Iterable[T], engine: str = "local") -> list[R]:
    """Map `function` over `items`, in order. Ray runs a task again if its worker dies, so it must write nothing."""
    if is_local(engine):
        return [function(item) for item in items]
    from embedbank.engines import on_ray

    return on_ray.run_tasks(function, items)


def map_batches(
    function: Callable[["pa.Table"], R], batches: Iterable["pa.Table"], engine: str = "local"
) -> Iterator[R]:
    """Map `function` over consecutive pieces of the rows, in order, holding only a few at a time.

    Locally the pieces are the batches as given. Ray Data cuts them further, so that every worker has some.
    """
    if is_local(engine):
        return map(function, batches)
    from embedbank.engines import on_ray

    return on_ray.map_batches(function, batches)
