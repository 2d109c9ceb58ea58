"""Locks, checksums and durable writes."""

import fcntl
import hashlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

import xxhash

from embedbank.errors import CatalogError

_TEMPORARY_PREFIX = "embedbank-rows-"


@contextmanager
def locked(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[bool]:
    """Lock an existing file or folder, and yield whether the lock was got. A lock ends with its process."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
            held = True
        except BlockingIOError:
            held = False
        yield held
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # Closing is not enough while a forked child has the descriptor.
        os.close(descriptor)


class TemporaryFolder(tempfile.TemporaryDirectory[str]):
    """A temporary folder for users' rows. It is locked while in use, so one that a killed process left can be told."""

    def __init__(self) -> None:
        super().__init__(prefix=_TEMPORARY_PREFIX)
        descriptor = os.open(self.name, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_SH)


def remove_abandoned(folders: Iterable[Path]) -> None:
    """Remove those of these folders that no process has locked."""
    for folder in folders:
        with suppress(FileNotFoundError, PermissionError), locked(folder, wait=False) as abandoned:
            if abandoned:
                shutil.rmtree(folder, ignore_errors=True)


def sweep_temporary_folders() -> None:
    """Remove each `TemporaryFolder` whose process was killed. An empty one may be new, and not locked yet."""
    used = {path.parent for path in Path(tempfile.gettempdir()).glob(f"{_TEMPORARY_PREFIX}*/*")}
    remove_abandoned(used)


def flush(path: Path) -> None:
    """Make a file's content, or a folder's entries, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def checksum(path: Path) -> str:
    """Return the 128-bit XXH3 hash of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, cast(Any, xxhash.xxh3_128)).hexdigest()


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Turn an `OSError`, such as a full disk or a read-only folder, into a `CatalogError`."""
    try:
        yield
    except OSError as error:
        raise CatalogError(f"Cannot write to {folder}: {error.strerror or error}. The store is unchanged.") from error
