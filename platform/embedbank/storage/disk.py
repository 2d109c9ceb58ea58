"""Locks, checksums and durable writes."""

import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import xxhash

from embedbank.errors import CatalogError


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
