"""A worker's view of the store, kept current, and the threads that keep slow work off the event loop."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from starlette.exceptions import HTTPException

from embedbank.catalog.identity import Named, endings
from embedbank.errors import EmbedbankError
from embedbank.kernels import CORES
from embedbank.lifecycle.access import Team, teams_by_key_hash
from embedbank.lifecycle.grants import granted_views
from embedbank.serving.limits import WAITING_JOBS
from embedbank.storage.repository import Repository

T = TypeVar("T")

LOOK_AGAIN_SECONDS = 0.25
STALE_SECONDS = 1.0
"""No request is answered from a reading of the catalog that began longer ago than this."""
_KEPT = 1024


class Live:
    """Requests read the catalog through this. Its public methods run on the event loop."""

    def __init__(self, store: Repository) -> None:
        self.store = store
        self.teams: dict[str, Team] = {}
        self.ended: dict[Named, list[int]] = {}
        self._views_granted = False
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
            reading = self._look()
            if age < STALE_SECONDS:
                return
            await asyncio.shield(reading)

    async def open(self, key: Hashable, make: Callable[[], T], *, brief: bool = False) -> T:
        """What `make` returns, in a thread, kept until the catalog changes; if `brief`, only until the next look.

        The teams' rights are then no older than what was opened, so ask again whether the team may read it.
        """
        kept = self._brief if brief else self._lasting
        if (future := kept.get(key)) is None:
            if len(kept) >= _KEPT:
                del kept[next(iter(kept))]
            future = kept[key] = asyncio.create_task(self._caught_up(asyncio.to_thread, make))
            future.add_done_callback(lambda done: _failed(done) and kept.pop(key, None))
        return future.result() if future.done() else await asyncio.shield(future)

    async def browse(self, team: Team, job: Callable[[], T]) -> T:
        """`work` for a job that opens things by name, asking the team's rights as it goes.

        If the team turns out to have lost a right, the job runs again: that name may mean another team's data by now.
        """
        while True:
            rights = team.readable
            try:
                result = await self._caught_up(partial(self.work, team), job)
                if rights <= team.readable:
                    return result
            except EmbedbankError:
                if rights <= team.readable:
                    raise

    async def work(self, team: Team, job: Callable[[], T]) -> T:
        """Run a search or prediction on what is already open, in a thread. No team takes all the threads."""
        if self._waiting[team.name] >= WAITING_JOBS:
            detail = f"This team has {WAITING_JOBS} searches or predictions waiting. Send fewer at a time."
            raise HTTPException(429, detail, {"Retry-After": "1"})
        self._waiting[team.name] += 1
        try:
            async with self._turns[team.name]:
                return await asyncio.get_running_loop().run_in_executor(self._job_threads, job)
        finally:
            self._waiting[team.name] -= 1

    async def _caught_up(self, run: Callable[[Callable[[], T]], Awaitable[T]], job: Callable[[], T]) -> T:
        """Run a job, and then catch up with any write that it may have seen."""
        seen = -1

        def watched() -> T:
            nonlocal seen
            try:
                return job()
            finally:
                seen = self.store.catalog.generation()

        try:
            return await run(watched)
        finally:
            ended = time.monotonic()
            while self._generation < seen and self._read_at < ended:
                await asyncio.shield(self._look())

    def _look(self) -> asyncio.Task[None]:
        if self._reading is None or self._reading.done():
            self._reading = asyncio.create_task(self._read())
            self._reading.add_done_callback(_failed)
        return self._reading

    async def _read(self) -> None:
        started = time.monotonic()
        generation, teams = await asyncio.get_running_loop().run_in_executor(self._catalog_thread, self._changes)
        if teams is not None:
            for key, team in self.teams.items():
                team.readable = teams[key].readable if key in teams else frozenset()
            self.teams = {key: self.teams.get(key, team) for key, team in teams.items()}
        if generation != self._generation:
            self._lasting = {}
        self._generation = generation
        self._brief = {}
        self._read_at = started

    def _changes(self) -> tuple[int, dict[str, Team] | None]:
        """The generation, and the teams if they may have changed. A Feast view comes and goes without a write."""
        generation = self.store.catalog.generation()
        if generation == self._generation and not self._views_granted:
            return generation, None
        with self.store.catalog.read() as db:
            self.ended = endings(db)
            self._views_granted = bool(granted_views(db))
        return generation, teams_by_key_hash(self.store)


def _failed(future: asyncio.Future[Any]) -> bool:
    """Asking marks the error as seen. Whoever awaits the future still gets it."""
    return future.cancelled() or future.exception() is not None
