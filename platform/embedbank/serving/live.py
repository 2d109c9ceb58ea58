"""A worker's up-to-date view of the store, and the threads that keep slow work off the event loop."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar

from starlette.exceptions import HTTPException

from embedbank.catalog.identity import Named, endings
from embedbank.errors import EmbedbankError
from embedbank.kernels import CORES
from embedbank.lifecycle.access import Team, teams_by_key_hash
from embedbank.lifecycle.teams import granted_views
from embedbank.serving.limits import BULK_REPLIES, WAITING_BULK, WAITING_JOBS
from embedbank.storage.repository import Repository

T = TypeVar("T")

LOOK_AGAIN_SECONDS = 0.25
"""A request that finds the last poll of the catalog older than this starts another in the background."""
STALE_SECONDS = 1.0
"""A request that finds the last poll older than this waits for another. docs/http.md promises this second."""


class Turns:
    """Lets each team do `at_once` things of one kind, and refuses it more than `unanswered` in all."""

    def __init__(self, at_once: int, unanswered: int, what: str) -> None:
        self._slots: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(at_once))
        self._waiting: Counter[str] = Counter()
        self._most = unanswered
        self._what = what

    @asynccontextmanager
    async def take(self, team: Team) -> AsyncIterator[None]:
        if self._waiting[team.name] >= self._most:
            detail = f"This team has {self._most} {self._what} waiting. Send fewer at a time."
            raise HTTPException(429, detail, {"Retry-After": "1"})
        self._waiting[team.name] += 1
        try:
            async with self._slots[team.name]:
                yield
        finally:
            self._waiting[team.name] -= 1


class LiveStore:
    """The store as requests read it. The public methods run on the event loop, and never read the catalog there.

    Attributes:
        teams: The teams by the hash of their key, as of the last poll.
        endings: The former holders of each name, as of the last poll.
        warming: The task that loads the models when the server starts.
        bulk_turns: What a training set, an export or a segmentation waits for.
    """

    def __init__(self, store: Repository) -> None:
        self.store = store
        self.teams: dict[str, Team] = {}
        self.endings: dict[Named, list[int]] = {}
        self.warming: asyncio.Future[None] | None = None
        self._views_granted = False
        self._generation = -1
        self._polled_at = -STALE_SECONDS
        self._polling: asyncio.Task[None] | None = None
        self._catalog_thread = ThreadPoolExecutor(1)
        self._job_threads = ThreadPoolExecutor(4 * (CORES + 1))  # Enough for four teams that use all their slots.
        self._job_turns = Turns(CORES + 1, WAITING_JOBS, "searches or predictions")
        self.bulk_turns = Turns(BULK_REPLIES, BULK_REPLIES + WAITING_BULK, "training sets, exports or segmentations")

    async def refresh(self) -> None:
        """Poll the catalog in the background if it is time to, and wait for that only if the last poll is stale."""
        asked_at = time.monotonic()
        while asked_at - self._polled_at > LOOK_AGAIN_SECONDS:
            polling = self._start_poll()
            if asked_at - self._polled_at < STALE_SECONDS:
                return
            await asyncio.shield(polling)

    async def open(self, key: Hashable, make: Callable[[], T], *, brief: bool = False) -> T:
        """Call `make` in a thread, and keep its result in the store's memory cache until the catalog changes.

        A `brief` result, which can change without a write, is kept only for the time between two polls.
        The teams' grants are afterwards no older than the result, so check again that the team may read it.
        """
        # The cache holds the task, through `find` and `put`. Its `get` would make the event loop wait for a thread.
        cache = self.store.memory_cache
        key = (self, key)
        generation, task = cache.find(key) or (None, None)
        if task is None or generation != self._generation:
            task = asyncio.create_task(self._run_and_catch_up(asyncio.to_thread, make))
            task.add_done_callback(partial(self._expire, key, brief))
            cache.put(key, (self._generation, task))
        return task.result() if task.done() else await asyncio.shield(task)

    async def run(self, team: Team, job: Callable[[], T]) -> T:
        """Run a job on things that are already open, in a thread. No team can take all the threads."""
        async with self._job_turns.take(team):
            return await asyncio.get_running_loop().run_in_executor(self._job_threads, job)

    async def run_checking_grants(self, team: Team, job: Callable[[], T]) -> T:
        """Like `run`, for a job that opens things by name and checks the team's grants as it goes.

        If the team turns out to have lost a grant, the job runs again: that name may mean another team's data by now.
        """
        while True:
            grants = team.readable
            try:
                result = await self._run_and_catch_up(partial(self.run, team), job)
                if grants <= team.readable:
                    return result
            except EmbedbankError:
                if grants <= team.readable:
                    raise

    async def _run_and_catch_up(self, run: Callable[[Callable[[], T]], Awaitable[T]], job: Callable[[], T]) -> T:
        """Run a job, and then poll until the grants include every write that the job may have seen."""
        seen = -1

        def job_noting_generation() -> T:
            nonlocal seen
            try:
                return job()
            finally:
                seen = self.store.catalog.generation()

        try:
            return await run(job_noting_generation)
        finally:
            ended = time.monotonic()
            while self._generation < seen and self._polled_at < ended:
                await asyncio.shield(self._start_poll())

    def _expire(self, key: Hashable, brief: bool, opened: asyncio.Task[T]) -> None:
        if _failed(opened):
            self.store.memory_cache.discard(key)
        elif brief:
            opened.get_loop().call_later(LOOK_AGAIN_SECONDS, self.store.memory_cache.discard, key)

    def _start_poll(self) -> asyncio.Task[None]:
        if self._polling is None or self._polling.done():
            self._polling = asyncio.create_task(self._poll())
            self._polling.add_done_callback(_failed)
        return self._polling

    async def _poll(self) -> None:
        started = time.monotonic()
        generation, teams = await asyncio.get_running_loop().run_in_executor(self._catalog_thread, self._read_catalog)
        if teams is not None:
            for key, team in self.teams.items():  # Updated in place, so that requests under way see the change.
                fresh = teams.get(key) or Team(team.name, frozenset())
                team.readable = fresh.readable
                team.pins = fresh.pins
            self.teams = {key: self.teams.get(key, team) for key, team in teams.items()}
        self._generation = generation
        self._polled_at = started

    def _read_catalog(self) -> tuple[int, dict[str, Team] | None]:
        """Return the catalog's generation (its change counter), and the teams, or None if they cannot have changed.

        A user's Feast view can be deleted without changing the generation, so the teams are always read while such a
        view is granted.
        """
        generation = self.store.catalog.generation()
        if generation == self._generation and not self._views_granted:
            return generation, None
        self.store.erasure_count()  # Empties the memory cache if keys were erased.
        with self.store.catalog.read() as db:
            self.endings = endings(db)
            self._views_granted = bool(granted_views(db))
        return generation, teams_by_key_hash(self.store)


def _failed(task: asyncio.Future[T]) -> bool:
    """Whether a finished task failed. Asking stops asyncio from logging an error that nobody awaited."""
    return task.cancelled() or task.exception() is not None
