"""Immutable files named by their checksum, and the caches derived from them."""

import errno
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal

import xxhash

from embedbank.errors import DamagedError
from embedbank.kernels import ahead
from embedbank.storage.disk import checksum, flush, locked, remove_abandoned, writing_to
from embedbank.storage.memory_cache import MemoryCache

MANIFEST = "manifest.json"


def file_problem(path: Path) -> Literal["missing", "damaged"] | None:
    """Check a stored file, or a copy of one, against the checksum that is its name."""
    try:
        return None if checksum(path) == path.name.partition(".")[0] else "damaged"
    except FileNotFoundError:
        return "missing"
    except OSError:
        return "damaged"


class Files:
    """The stored files in `files/`, the caches in `cache/` that can be rebuilt, and unfinished writes in `scratch/`."""

    def __init__(self, state: Path) -> None:
        self.memory_cache = MemoryCache()
        self.folder = state / "files"
        self.cache = state / "cache"
        self._scratch = state / "scratch"

    def path(self, name: str) -> Path:
        return self.folder / name

    def checked(self, name: str) -> Path:
        """Return the path of a stored file, after checking all of its content against its checksum."""
        path = self.path(name)
        problem = file_problem(path)
        if problem:
            replaced = " If `erase` or `gc` has run since it was opened, only open it again." * (problem == "missing")
            raise DamagedError(
                f"{path} is {problem}. Restore it from a backup; `embedbank verify` lists what needs it.{replaced}"
            )
        return path

    def put(self, write: Callable[[Path], object], suffix: str) -> str:
        """Store the file that `write` fills, make it durable, and return its name."""
        with self.scratch() as scratch:
            path = scratch / f"new{suffix}"
            write(path)
            name = checksum(path) + suffix
            flush(path)
            self.folder.mkdir(exist_ok=True)
            path.replace(self.path(name))
            flush(self.folder)
        return name

    def put_bytes(self, data: bytes | bytearray, suffix: str) -> str:
        return self.put(lambda path: path.write_bytes(data), suffix)

    def cached(self, source: str, variant: str, build: Callable[[Path], object]) -> Path:
        """Return the folder `cache/<source>/<hash of variant>`. `build` fills it if it is missing or damaged."""
        folder = self.cache_folder(source, variant)
        if not self.cache_is_whole(folder):
            self.build_cache(lambda: source, variant, build)
        with suppress(OSError):  # gc counts the grace of a cache without a stored file from its last opening.
            os.utime(folder.parent)
        return folder

    def build_cache(self, source: Callable[[], str], variant: str, build: Callable[[Path], object]) -> None:
        """Build a cache folder. `source` is called last, since the file may still be unfinished and unnamed."""

        def seal(path: Path) -> tuple[str, tuple[int, str]]:
            flush(path)
            return path.name, (path.stat().st_mtime_ns, checksum(path))

        with self.scratch() as scratch:
            built = scratch / "built"
            built.mkdir()
            build(built)
            (built / MANIFEST).write_text(json.dumps(dict(ahead(seal, built.iterdir()))))
            flush(built / MANIFEST)
            folder = self.cache_folder(source(), variant)
            if Path(source()).suffix and not self.path(source()).exists():  # It may have held a key that is erased.
                raise FileNotFoundError(errno.ENOENT, f"{source()} is no longer stored")
            folder.parent.mkdir(parents=True, exist_ok=True)
            with locked(folder.parent):
                if not self.cache_is_whole(folder):
                    with suppress(FileNotFoundError):
                        folder.rename(scratch / "damaged")
                    built.rename(folder)

    def cancel_cache_builds(self) -> None:
        """Make the builds that are under way fail, in any process. Their callers then do without a cache."""
        for built in self._scratch.glob("*/built"):
            with suppress(FileNotFoundError):
                built.rename(built.with_name("cancelled"))

    def cache_folder(self, source: str, variant: str) -> Path:
        """Return the folder of a cache, whether or not it is built."""
        return self.cache / source / xxhash.xxh3_64_hexdigest(variant.encode())

    @staticmethod
    def cache_is_whole(folder: Path, *, thorough: bool = False) -> bool:
        """Check a cache against its manifest. Unless `thorough`, only files modified since are read."""
        try:
            return all(
                (not thorough and (folder / name).stat().st_mtime_ns == written) or checksum(folder / name) == expected
                for name, (written, expected) in json.loads((folder / MANIFEST).read_bytes()).items()
            )
        except (OSError, ValueError):
            return False

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield a temporary folder on the store's file system. If this process dies, `sweep` removes it."""
        folder = self._scratch / uuid.uuid4().hex
        with writing_to(self._scratch.parent), ExitStack() as stack:
            self._scratch.mkdir(exist_ok=True)
            with locked(self._scratch, shared=True):
                folder.mkdir()
                stack.enter_context(locked(folder))
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            yield folder

    def sweep(self) -> None:
        """Remove the scratch folders of dead processes."""
        with suppress(FileNotFoundError), locked(self._scratch):
            remove_abandoned(self._scratch.iterdir())
