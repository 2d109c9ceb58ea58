"""A worker's view of the store, kept current, and the threads that keep slow work off the event loop."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from starlette.exceptions import HTTPException

from embedbank.kernels import CORES
from embedbank.lifecycle.access import Team, teams_by_key_hash
from embedbank.serving.limits import WAITING_JOBS
from embedbank.storage.repository import Repository

T = TypeVar("T")

LOOK_AGAIN_SECONDS = 0.25
STALE_SECONDS = 1.0
"""No request is answered from a reading of the catalog that began longer ago than this."""
_KEPT = 1024


class Live:
    """Requests read the catalog through this. All methods run on the event loop."""

    def __init__(self, store: Repository) -> None:
        self.store = store
        self.teams: dict[str, Team] = {}
        self.warming: asyncio.Future[None] | None = None
        self._generation = -1
        self._read_at = -STALE_SECONDS
        self._reading: asyncio.Task[None] | None = None
        self._catalog_thread = ThreadPoolExecutor(1)
        self._lasting: dict[Hashable, asyncio.Future[Any]] = {}
        self._brief: dict[Hashable, asyncio.Future[Any]] = {}
        self._job_threads = ThreadPoolExecutor(4 * CORES + 4)
        self._turns: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(CORES + 1))
        self._waiting: Counter[str] = Counter()

    async def refresh(self) -> None:
        """Look for changes in the background, and wait for them only if the last look is stale."""
        asked_at = time.monotonic()
        while (age := asked_at - self._read_at) > LOOK_AGAIN_SECONDS:
            if self._reading is None or self._reading.done():
                self._reading = asyncio.create_task(self._read())
                self._reading.add_done_callback(_failed)
            if age < STALE_SECONDS:
                return
            await asyncio.shield(self._reading)

    async def open(self, key: Hashable, make: Callable[[], T], *, brief: bool = False) -> T:
        """What `make` returns, in a thread, kept until the catalog changes; if `brief`, only until the next look."""
        kept = self._brief if brief else self._lasting
        if (future := kept.get(key)) is None:
            if len(kept) >= _KEPT:
                del kept[next(iter(kept))]
            future = kept[key] = asyncio.get_running_loop().run_in_executor(None, make)
            future.add_done_callback(lambda done: _failed(done) and kept.pop(key, None))
        return future.result() if future.done() else await asyncio.shield(future)

    async def work(self, team: Team, job: Callable[[], T]) -> T:
        """Run a search or prediction in a thread. No team takes all the threads."""
        if self._waiting[team.name] >= WAITING_JOBS:
            detail = f"This team has {WAITING_JOBS} searches or predictions waiting. Send fewer at a time."
            raise HTTPException(429, detail, {"Retry-After": "1"})
        self._waiting[team.name] += 1
        try:
            async with self._turns[team.name]:
                return await asyncio.get_running_loop().run_in_executor(self._job_threads, job)
        finally:
            self._waiting[team.name] -= 1

    async def _read(self) -> None:
        def changes() -> tuple[int, dict[str, Team] | None]:
            generation = self.store.catalog.generation()
            return generation, None if generation == self._generation else teams_by_key_hash(self.store)

        started = time.monotonic()
        self._generation, teams = await asyncio.get_running_loop().run_in_executor(self._catalog_thread, changes)
        if teams is not None:
            self.teams, self._lasting = teams, {}
        self._brief, self._read_at = {}, started


def _failed(future: asyncio.Future[Any]) -> bool:
    """Asking marks the error as seen. Whoever awaits the future still gets it."""
    return future.cancelled() or future.exception() is not None
