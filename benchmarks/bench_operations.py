"""Upkeep, and the cost of an entity.

A store with one version of simulated 32-dimension vectors with integer keys; `gc` runs after it is deleted.
The plain equivalents hash every file and cache, copy and flush the files, or remove a copy of them. They keep no
catalog and check nothing, so they have no target. Each step runs in a process of its own (best of 2; `gc`: 1), with the
peak of resident memory that no file backs; commands are timed whole. Files are in the page cache, so a slow disk adds
to the times. The memory to publish is beside the vectors themselves; the suite `writing` times it.
"""

import hashlib
import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import xxhash

import embedbank as eb
from benchmarks.bench_writing import vectors_of
from benchmarks.contests import beside, command, contend, emptied
from benchmarks.harness import Figure, watch_heap
from benchmarks.write_peers import flushed


def files_in(*folders: Path) -> list[Path]:
    return [path for folder in folders for path in folder.rglob("*") if path.is_file()]


def size_of(*folders: Path) -> int:
    return sum(path.stat().st_size for path in files_in(*folders))


def publish(folder: str, entities: int) -> Callable[[], int]:
    """Gives the peak of the heap, less what it held before."""
    store, vectors, peak = eb.Store.create(Path(folder) / "store"), vectors_of(entities), watch_heap()
    eb.Store.create(Path(folder) / "warm-up").publish("user", *vectors[:999].columns, key="user_id")
    before = peak()
    return lambda: store.publish("user", *vectors.columns, key="user_id") and peak() - before


def verify(folder: str, ours: bool) -> Callable[[], int]:
    """Gives the number of stored files that are whole."""
    store = eb.Store(Path(folder) / "store")

    def is_whole(path: Path) -> bool:
        with path.open("rb") as file:
            return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest() == path.stem

    if ours:
        return lambda: (found := store.verify()).files - len(found.problems)
    return lambda: sum(map(is_whole, files_in(store.files.folder, store.files.cache)))


def backup(folder: str, ours: bool) -> Callable[[], int]:
    """Gives the bytes copied."""
    store, target = eb.Store(Path(folder) / "store"), emptied(Path(folder) / "backup")
    if ours:
        return lambda: store.backup(target).bytes
    return lambda: sum(flushed(Path(shutil.copy(path, target))).stat().st_size for path in files_in(store.files.folder))


def gc(folder: str, ours: bool) -> Callable[[], int]:
    """Gives the bytes freed."""
    store = eb.Store(Path(folder) / "store")
    if ours:
        return lambda: store.gc(older_than=0).freed_bytes
    gone = Path(folder) / "gone"
    return lambda: (size_of(gone), shutil.rmtree(gone))[0]


def timed(step: Callable[..., Callable[[], int]], folder: Path, entities: int, runs: int) -> Figure:
    theirs, ours = (contend("plain equivalent", step, folder, own, runs=runs) for own in (False, True))
    return beside(f"`{step.__name__}`, {entities:,} entities", ours, theirs, target=None)


def run(scale: float) -> Iterator[Figure]:
    for size in (5e3, 5e5, 5e6):
        with tempfile.TemporaryDirectory() as name:
            folder, entities = Path(name), max(1000, int(size * scale))
            memory = contend("embedbank", publish, folder, entities, runs=1).fingerprint
            store = eb.Store(folder / "store")
            parts = {"Stored file": store.files.folder, "Mapped cache": store.files.cache}
            for step, words in ((verify, []), (backup, [folder / "backup"])):
                yield timed(step, folder, entities, runs=2)
                words = ["embedbank", step.__name__, *words, "--store", store.root]
                whole = command("embedbank", words, lambda: None, partial(emptied, folder / "backup"))
                yield Figure(f"`embedbank {step.__name__}`, {entities:,} entities", whole.seconds, heap=whole.heap)
            costs = {"Memory to publish": memory} | {what: size_of(part) for what, part in parts.items()}
            for what, cost in costs.items() if size > 5e3 else ():
                yield Figure(f"{what}, {entities:,} entities", cost / entities, unit="bytes each")
            for part in parts.values():
                shutil.copytree(part, folder / "gone" / part.name)
            for path in files_in(folder / "gone"):
                flushed(path)
            store.delete("embedding", "user")
            yield timed(gc, folder, entities, runs=1)
