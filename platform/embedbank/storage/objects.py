"""Object storage: `s3://` and `gs://` URLs, through Arrow's file systems.

Arrow finds the credentials in the environment, so they never pass through embedbank.
"""

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from embedbank.aliases import PathLike
from embedbank.errors import InputError

if TYPE_CHECKING:
    from pyarrow.fs import FileInfo, FileSystem

T = TypeVar("T")
R = TypeVar("R")

_URL = re.compile(r"(?is)(s3a?|gs)://(.*)")  # Spark writes s3a.
_CREDENTIALS = re.compile(r"[^/]*[:@]|.*\?[\w-]+=")  # key:secret@bucket, or a signed URL's query
_REQUESTS_AT_ONCE = 10  # as in the AWS command line
_GCS_PATIENCE = timedelta(seconds=30)  # Arrow's default is to retry for 15 minutes.


def is_object_url(path: object) -> bool:
    return isinstance(path, str) and _URL.match(path) is not None


def as_location(path: PathLike) -> Path | str:
    """A local path as a `Path`, and an object's URL as text, because `Path` would merge its slashes.

    >>> as_location("s3a://sales/2024/")
    's3://sales/2024'
    """
    url = _URL.match(path) if isinstance(path, str) else None
    if url is None:
        if isinstance(path, str) and (other := re.match(r"(\w+)://", path)):
            raise InputError(f"{other[1]}:// is not supported here. Give a path, or an s3:// or gs:// URL.")
        return Path(path).expanduser()
    scheme = url[1].lower()[:2]
    if _CREDENTIALS.match(url[2]):
        raise InputError(f"Write the URL as {scheme}://bucket/name. Credentials and endpoints go in the environment.")
    if not url[2].partition("/")[0]:
        raise InputError(f"{path!r:.300} names no bucket. Write it as {scheme}://bucket/name.")
    return f"{scheme}://{url[2].rstrip('/')}"


def info(url: str) -> "FileInfo":
    """What is at a URL: a file, a folder or nothing."""
    with _opened(url, "read") as (system, key):
        return system.get_file_info(key)


def files_under(url: str) -> dict[str, "FileInfo"]:
    """The files in a folder and in its subfolders, by their paths from that folder."""
    from pyarrow.fs import FileSelector

    with _opened(url, "read") as (system, key):
        found = system.get_file_info(FileSelector(key, allow_not_found=True, recursive=True))
    return {file.path.removeprefix(f"{key}/"): file for file in found if file.is_file}


def content_tag(url: str) -> str:
    """A tag that changes with an object's content. Its time would not do: S3 keeps only whole seconds."""
    with _opened(url, "read") as (system, key), system.open_input_file(key) as file:
        return file.metadata()["ETag" if url.startswith("s3") else "etag"].decode().strip('"')


def download(url: str, target: Path) -> None:
    from pyarrow.fs import copy_files

    target.parent.mkdir(parents=True, exist_ok=True)
    with _opened(url, "read") as (system, key):
        copy_files(key, str(target), source_filesystem=system)


def upload(source: Path, url: str) -> None:
    """Copy a finished file. The object appears, or replaces an earlier one, only when all of it has arrived."""
    import pyarrow as pa

    # Arrow's `copy_files` hides a refused upload. One `write` cannot be interrupted, so closing never commits a part.
    with _opened(url, "written") as (system, key), pa.memory_map(str(source)) as file:
        content = file.read_buffer()
        with system.open_output_stream(key, compression=None) as stream:
            stream.write(content)


def delete(url: str) -> None:
    with _opened(url, "deleted") as (system, key):
        system.delete_file(key)


def concurrently(request: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map a function that waits for the network over `items`. After a failure no further call starts."""
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(request, items))


def endpoint(scheme: str) -> str | None:
    """The server that the environment names in place of Amazon's or Google's."""
    names = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL") if scheme == "s3" else ("STORAGE_EMULATOR_HOST",)
    return next(filter(None, map(os.getenv, names)), None)


@contextmanager
def _opened(url: str, action: str) -> Iterator[tuple["FileSystem", str]]:
    """Yield the file system of a URL and the path in it, and turn their errors into `InputError`."""
    scheme, _, key = url.partition("://")
    settings = frozenset(item for item in os.environ.items() if item[0].startswith(("AWS_", "GOOGLE_")))
    try:
        yield _file_system(scheme, key.partition("/")[0], endpoint(scheme), settings), key
    except (OSError, ValueError) as error:
        raise InputError(
            f"{url} cannot be {action}: {error}. Check the bucket, and the credentials and endpoint in the environment."
        ) from error


@functools.lru_cache(maxsize=8)
def _file_system(scheme: str, bucket: str, server: str | None, settings: frozenset[tuple[str, str]]) -> "FileSystem":
    """A connection, which is kept until the environment's `settings` change."""
    from pyarrow import fs

    protocol, _, host = (server or "").rstrip("/").rpartition("://")
    address = {"scheme": protocol or "https", "endpoint_override": host} if server else {}
    if scheme == "gs":
        return fs.GcsFileSystem(anonymous=bool(server), retry_time_limit=_GCS_PATIENCE, **address)
    region = (os.getenv("AWS_REGION") or os.getenv("AWS_DEFAULT_REGION")) if server else fs.resolve_s3_region(bucket)
    return fs.S3FileSystem(region=region, **address)
