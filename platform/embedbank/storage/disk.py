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
    """Lock a file or folder that exists, and yield whether that worked. A lock dies with its process."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            held = False
        else:
            held = True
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
    """The 128-bit XXH3 hash of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, cast(Any, xxhash.xxh3_128)).hexdigest()


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Report a full disk or a read-only folder as what it is."""
    try:
        yield
    except OSError as error:
        raise CatalogError(f"Cannot write to {folder}: {error.strerror or error}. The store is unchanged.") from error
