"""Simulated inputs that several suites share."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

import embedbank as eb
from embedbank.embeddings.versions import to_vector_column

START = np.datetime64("2024-01-01", "s")
DAY = 86_400
YEAR = 365 * DAY


def timestamps(seconds: np.ndarray) -> pa.Array:
    return pa.array(START + seconds).cast(pa.timestamp("us", "UTC"))


def spell(users: np.ndarray, style: str) -> pa.Array:
    """User numbers as `integer` keys, as `text` such as user-1234, or as `uuid` text."""
    if style == "integer":
        return pa.array(users)
    if style == "text":
        return pc.binary_join_element_wise("user", pa.array(users).cast(pa.string()), "-")
    digits = np.random.default_rng(0).bytes(16 * (int(users.max()) + 1)).hex()
    cuts = ((0, 8), (8, 12), (12, 16), (16, 20), (20, 32))
    names = ["-".join(digits[at + a : at + b] for a, b in cuts) for at in range(0, len(digits), 32)]
    return pa.array(names).take(users)


def skewed(rng: np.random.Generator, users: int, rows: int) -> np.ndarray:
    """Users drawn by Zipf's law: of 250,000, the busiest has 6% of the rows and the first thousand over half."""
    return rng.permutation(users)[np.exp(rng.random(rows) * np.log(users)).astype(np.int64) - 1]


def distinct_seconds(rng: np.random.Generator, rows: int) -> np.ndarray:
    """Rising times within about a year, no two alike, so that no peer has a tie to break."""
    return np.cumsum(rng.integers(1, max(2, 2 * YEAR // rows), rows))


def write_events(path: Path, rows: int, repeats: int = 1, *, time_format: str | None = None, numbers: int = 6) -> Path:
    """A CSV file of events: an ID, a time, a category and numbers."""
    rng = np.random.default_rng(0)
    times = pa.array(np.sort(rng.integers(1_700_000_000, 1_710_000_000, rows)), pa.timestamp("s"))
    columns = {
        "user_id": rng.integers(0, 250_000, rows),
        "time": pc.strftime(times, time_format) if time_format else times,
        "plan": pa.array(["free", "basic", "pro"]).take(rng.integers(0, 3, rows)),
        **{f"x{column}": rng.normal(size=rows).round(4) for column in range(numbers)},
    }
    pyarrow.csv.write_csv(pa.table(columns), path, pyarrow.csv.WriteOptions(quoting_style="none"))
    if repeats > 1:
        body = path.read_bytes().partition(b"\n")[2]
        with path.open("ab") as file:
            file.writelines([body] * (repeats - 1))
    return path


@dataclass(frozen=True)
class JoinWorkload:
    """Labels, a table of snapshots and an embedding's versions, as Parquet files in `folder`.

    The table's file is sorted by time, which is the order that the peers' as-of joins want.
    """

    folder: Path
    columns: list[str]
    as_of: list[np.datetime64]

    @property
    def labels(self) -> Path:
        return self.folder / "labels.parquet"

    @property
    def usage(self) -> Path:
        return self.folder / "usage.parquet"

    @property
    def vectors(self) -> Path:
        return self.folder / "vectors.parquet"

    @classmethod
    def write(
        cls, folder: Path, scale: float = 1, *, keys: str = "integer", columns: int = 10, dim: int = 32,
        versions: int = 4, skew: bool = False, late: bool = False,
    ) -> "JoinWorkload":  # fmt: skip
        """At scale 1: 1M labels, 5M snapshots and 250,000 users."""
        rng = np.random.default_rng(7)
        labels, rows, users = (max(10, int(count * scale)) for count in (1e6, 5e6, 250e3))

        def draw(count: int) -> pa.Array:
            return spell(skewed(rng, users, count) if skew else rng.integers(0, users, count), keys)

        offsets = np.arange(versions) * (YEAR // versions)
        workload = cls(folder, [f"f{number}" for number in range(columns)], list(START + offsets))
        asked = {"user_id": draw(labels), "time": timestamps(rng.integers(0, YEAR, labels))}
        pq.write_table(pa.table(asked), workload.labels)
        usage = {"user_id": draw(rows), "day": timestamps(distinct_seconds(rng, rows))}
        if late:  # A third of the rows, by up to 60 days.
            delays = rng.integers(0, 60 * DAY, rows) * (rng.random(rows) < 1 / 3)
            usage["known"] = pc.add(usage["day"], pa.array(delays.astype("timedelta64[s]")))
        usage |= {name: rng.random(rows) for name in workload.columns}
        pq.write_table(pa.table(usage), workload.usage, use_dictionary=False)
        vectors = {
            "user_id": spell(np.tile(np.arange(users), versions), keys),
            "as_of": timestamps(offsets.repeat(users)),
            "user": to_vector_column(rng.standard_normal((users * versions, dim), np.float32)),
        }
        pq.write_table(pa.table(vectors), workload.vectors, use_dictionary=False)
        return workload

    @property
    def known_at(self) -> str | None:
        return "known" if "known" in pq.read_schema(self.usage).names else None

    def load(self, store: eb.Store, appends: int = 0) -> eb.Store:
        """Write the table `usage`, its last tenth in `appends` batches, and the embedding `user`."""
        batches = [self.usage]
        if appends:
            rows = pq.read_table(self.usage)
            cuts = [0, *np.linspace(0.9 * len(rows), len(rows), appends + 1).astype(int)]
            batches = [rows[start:stop] for start, stop in pairwise(cuts)]
        for batch in batches:
            store.add_features("usage", batch, key="user_id", time="day", known_at=self.known_at, mode="append")
        vectors = pq.read_table(self.vectors)
        users = len(vectors) // len(self.as_of)
        for number, as_of in enumerate(self.as_of):
            version = vectors.slice(number * users, users)
            store.publish("user", version["user_id"], version["user"], key="user_id", as_of=as_of, space="same")
        return store
