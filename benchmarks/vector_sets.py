"""Simulated embeddings, for the suites that read them."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import embedbank as eb
from benchmarks import processes
from benchmarks.harness import Figure
from benchmarks.workloads import spell
from embedbank.embeddings.versions import to_vector_column


@dataclass(frozen=True)
class VectorSet:
    """Vectors lie around overlapping centres, at least 1,000 of them, unless they are not `clustered`."""

    rows: int
    dim: int = 32
    keys: str = "integer"
    clustered: bool = True

    def __str__(self) -> str:
        keys, shape = ", UUID keys" * (self.keys == "uuid"), ", no clusters" * (not self.clustered)
        return f"{self.rows:,} vectors of {self.dim}{keys}{shape}"

    def scaled(self, scale: float) -> "VectorSet":
        return replace(self, rows=max(2000, int(self.rows * scale)))

    def simulate(self) -> tuple[pa.Array, np.ndarray]:
        rng, centres = np.random.default_rng(3), max(1000, self.rows * 3 // 1000)
        vectors = rng.standard_normal((self.rows, self.dim), np.float32)
        if self.clustered:
            vectors /= 2
            vectors += rng.standard_normal((centres, self.dim), np.float32)[rng.integers(centres, size=self.rows)]
        return spell(np.arange(self.rows), self.keys), vectors

    @contextmanager
    def written(self) -> Iterator[Path]:
        """A folder with the embedding `user` in `store`, and the same in `vectors.parquet` for the peers."""
        with tempfile.TemporaryDirectory() as name:
            folder, (keys, vectors) = Path(name), self.simulate()
            store = eb.Store.create(folder / "store")
            store.publish("user", keys, vectors, key="user_id", as_of="2024-06-01", owner="growth")
            table = pa.table({"user_id": keys, "vector": to_vector_column(vectors)})
            pq.write_table(table, folder / "vectors.parquet", 1 << 16, use_dictionary=False, compression="none")
            del table, vectors
            yield folder


def random_keys(folder: str | Path, calls: int, size: int) -> list[list[Any]]:
    """The same for every contender."""
    keys = pq.read_table(f"{folder}/vectors.parquet", columns=["user_id"])["user_id"]
    drawn = keys.take(np.random.default_rng(size).integers(len(keys), size=calls * size)).to_pylist()
    return [drawn[at : at + size] for at in range(0, len(drawn), size)]


def command(verb: str, vectors: VectorSet, folder: Path) -> tuple[Figure, str, str]:
    """A command for one key beside a script that does the same, the better of two runs, and what each printed."""
    ((key,),) = random_keys(folder, 1, 1)
    words = (
        ("embedbank", verb, "user", key, "--json", "--store", folder / "store"),
        ("benchmarks.read_peers", verb, folder / "vectors.parquet", key),
    )
    ours, theirs = (min((processes.module(*one) for _ in range(2)), key=lambda run: run.seconds) for one in words)
    case, heaps = f"`embedbank {verb}`, {vectors}", {"heap": ours.heap, "their_heap": theirs.heap}
    return Figure(case, ours.seconds, "s", "a script", theirs.seconds, limit=1, **heaps), ours.printed, theirs.printed
