"""Immutable files named by their checksum, and the caches derived from them."""

import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import xxhash

from embedbank.errors import DamagedError
from embedbank.kernels import ahead
from embedbank.storage.disk import checksum, flush, locked, writing_to
from embedbank.storage.memory_cache import MemoryCache

MANIFEST = "manifest.json"


class Files:
    """`files/` is the truth, `cache/` can be deleted at any time, and `scratch/` holds what is half written."""

    def __init__(self, state: Path) -> None:
        self.memory_cache = MemoryCache()
        self.folder = state / "files"
        self.cache = state / "cache"
        self._scratch = state / "scratch"

    def path(self, name: str) -> Path:
        return self.folder / name

    def checked(self, name: str) -> Path:
        """The path of a file, after reading all of it to see that it is whole."""
        path = self.path(name)
        if not path.exists():
            raise DamagedError(f"{path} is missing. Restore it from a backup; `embedbank verify` lists what needs it.")
        if checksum(path) != name.partition(".")[0]:
            raise DamagedError(f"{path} is damaged. Restore it from a backup; `embedbank verify` lists what needs it.")
        return path

    def put(self, write: Callable[[Path], object], suffix: str) -> str:
        """Have `write` fill a file, make it durable, and return its name."""
        with self.scratch() as scratch:
            write(path := scratch / f"new{suffix}")
            name = checksum(path) + suffix
            flush(path)
            self.folder.mkdir(exist_ok=True)
            path.replace(self.path(name))
            flush(self.folder)
        return name

    def put_bytes(self, data: bytes | bytearray, suffix: str) -> str:
        return self.put(lambda path: path.write_bytes(data), suffix)

    def cached(self, source: str, variant: str, build: Callable[[Path], object]) -> Path:
        """The folder `cache/<source>/<hash of variant>`, which `build` fills unless it is there and whole."""
        if not self.cache_is_whole(folder := self._cache_folder(source, variant)):
            self.build_cache(lambda: source, variant, build)
        with suppress(OSError):  # gc counts the grace of a cache without a stored file from its last opening.
            os.utime(folder.parent)
        return folder

    def build_cache(self, source: Callable[[], str], variant: str, build: Callable[[Path], object]) -> None:
        """`source` is called last, so that a cache can be built while its file is being written and has no name."""

        def seal(path: Path) -> tuple[str, tuple[int, str]]:
            flush(path)
            return path.name, (path.stat().st_mtime_ns, checksum(path))

        with self.scratch() as scratch:
            (built := scratch / "built").mkdir()
            build(built)
            (built / MANIFEST).write_text(json.dumps(dict(ahead(seal, built.iterdir()))))
            flush(built / MANIFEST)
            folder = self._cache_folder(source(), variant)
            folder.parent.mkdir(parents=True, exist_ok=True)
            with locked(folder.parent):
                if not self.cache_is_whole(folder):
                    with suppress(FileNotFoundError):
                        folder.rename(scratch / "damaged")
                    built.rename(folder)

    def _cache_folder(self, source: str, variant: str) -> Path:
        return self.cache / source / xxhash.xxh3_64_hexdigest(variant.encode())

    @staticmethod
    def cache_is_whole(folder: Path, *, thorough: bool = False) -> bool:
        """Whether a cache is as it was built. Unless `thorough`, only files that were touched since are read."""
        try:
            return all(
                (not thorough and (folder / name).stat().st_mtime_ns == written) or checksum(folder / name) == expected
                for name, (written, expected) in json.loads((folder / MANIFEST).read_bytes()).items()
            )
        except (OSError, ValueError):
            return False

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A temporary folder on the store's file system. If this process dies, the next `sweep` removes it."""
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
            for folder in self._scratch.iterdir():
                with suppress(FileNotFoundError), locked(folder, wait=False) as abandoned:
                    if abandoned:
                        shutil.rmtree(folder, ignore_errors=True)
