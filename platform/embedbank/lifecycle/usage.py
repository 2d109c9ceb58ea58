"""Counts of what each team asked a server for. They live beside the catalog, which a request never writes to."""

import itertools
import threading
import time
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import orjson

from embedbank.catalog.identity import Named, endings
from embedbank.storage.disk import locked, writing_to
from embedbank.storage.repository import Repository
from embedbank.tables.exporting.files import replacing

BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 5.0)
"""Upper bounds, in seconds, of the latency histogram."""


class UsageLabels(NamedTuple):
    """The labels under which requests are counted.

    `kind` and `name` say what was read. They and `team` are empty for a request that was refused before that.
    """

    team: str
    route: str
    status: int
    kind: str
    name: str

    def identified(self, ended: Mapping[Named, list[int]]) -> "UsageLabels":
        """Add the number of former holders to each name that has had some, as in "ads#1"."""
        if not ended:
            return self
        return self._replace(team=_identity("team", self.team, ended), name=_identity(self.kind, self.name, ended))


@dataclass(slots=True)
class Tally:
    """The keys read, the seconds spent and the latency histogram of the requests with the same labels.

    A request that reads several things is counted under one of them. It adds to `also_read` and `keys` of the others.
    `last_at` is the time of the latest request, in nanoseconds since 1970.
    """

    keys: int = 0
    seconds: float = 0.0
    by_latency: list[int] = field(default_factory=lambda: [0] * (len(BUCKETS) + 1))
    also_read: int = 0
    last_at: int = 0

    @property
    def requests(self) -> int:
        return sum(self.by_latency)

    @property
    def reads(self) -> int:
        return self.requests + self.also_read

    def add(self, other: "Tally") -> None:
        self.keys += other.keys
        self.seconds += other.seconds
        self.by_latency = [mine + theirs for mine, theirs in zip(self.by_latency, other.by_latency, strict=True)]
        self.also_read += other.also_read
        self.last_at = max(self.last_at, other.last_at)


class Meter:
    """One worker's counts. They continue from those saved in its folder, so totals only grow across restarts."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "counts.json"
        self._tallies = _load(self._path)
        self._unsaved = False
        self._saving = threading.Lock()

    def count(self, series: UsageLabels, keys: int, seconds: float) -> None:
        """Count a request, under one thing that it read."""
        tally = self._add_keys(series, keys)
        tally.seconds += seconds
        tally.by_latency[bisect_left(BUCKETS, seconds)] += 1
        self._unsaved = True

    def count_also(self, series: UsageLabels, keys: int) -> None:
        """Count a further thing that a request read."""
        self._add_keys(series, keys).also_read += 1
        self._unsaved = True

    def _add_keys(self, series: UsageLabels, keys: int) -> Tally:
        tally = self._tallies.get(series)
        if tally is None:
            tally = self._tallies[series] = Tally()
        tally.keys += keys
        tally.last_at = time.time_ns()
        return tally

    def save(self) -> None:
        """Write the counts if they changed. Another thread may be counting meanwhile."""
        with self._saving:
            if self._unsaved:
                self._unsaved = False
                rows = [[tuple(series), tally] for series, tally in self._tallies.copy().items()]
                with replacing(self._path) as partial:
                    partial.write_bytes(orjson.dumps(rows))


@contextmanager
def metering(store: Repository) -> Iterator[Meter]:
    """Yield a meter on the first folder that no running worker holds."""
    for number in itertools.count():
        folder = store.state / "usage" / str(number)
        with writing_to(store.state):
            folder.mkdir(parents=True, exist_ok=True)
        with locked(folder, wait=False) as mine:
            if mine:
                yield Meter(folder)
                return


def read_usage(store: Repository) -> dict[UsageLabels, Tally]:
    """Add up the counts of all workers that have served this store. Removed teams and things lose their names."""
    with store.catalog.read() as db:
        ended = endings(db)

    def present(kind: str, counted: str) -> str:
        name = counted.partition("#")[0]
        return name if counted == _identity(kind, name, ended) else ""

    totals: dict[UsageLabels, Tally] = {}
    for path in store.state.glob("usage/*/counts.json"):
        for series, tally in _load(path).items():
            named = series._replace(team=present("team", series.team), name=present(series.kind, series.name))
            totals.setdefault(named, Tally()).add(tally)
    return totals


def _identity(kind: str, name: str, ended: Mapping[Named, list[int]]) -> str:
    former = len(ended.get((kind, name), ()))
    return f"{name}#{former}" if former else name


def _load(path: Path) -> dict[UsageLabels, Tally]:
    with suppress(FileNotFoundError, orjson.JSONDecodeError):  # Counts are not flushed, so a power cut may empty them.
        return {UsageLabels(*series): Tally(**tally) for series, tally in orjson.loads(path.read_bytes())}
    return {}
