"""The folders of hard links that Feast's views read.

No file ever leaves a folder, since a client may still be reading it. A view that loses a file moves to a new folder,
and `gc` removes the old one. Even a lone file gets a folder, because a stock client's offline push would rewrite a file
in place.
"""

import os
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from embedbank.feast_registry.dropped_keys import dropped_file
from embedbank.feast_registry.messages import message
from embedbank.feast_registry.views import CatalogEntry, is_ours, views_folder
from embedbank.storage.disk import flush
from embedbank.storage.files import Files
from embedbank.storage.repository import Repository


def link_in_order(files: Files, folder: Path, names: Sequence[str], rows: pa.Table | None = None) -> None:
    """Make a folder of links to the stored files of these names, with one more file for any `rows`."""
    _make_folder(files, folder, {f"{at:05}.parquet": files.path(name) for at, name in enumerate(names)}, rows)


def link_release(store: Repository, entry: CatalogEntry, proto: bytes, *, afresh: bool) -> Path:
    """Return a folder of exactly a release's files. `proto` is the view of its name as the registry has it, if any.

    A release that only adds files takes over that view's folder, or else n releases would leave n * n / 2 links.
    """
    links = _release_links(store.files, entry)
    folder = _folder_of(store, entry.name, proto)
    held = {link.name for link in folder.iterdir()} if folder else set()
    if folder is None or not held <= links.keys():
        folder = views_folder(store) / f"{entry.name[:48]}-{uuid.uuid4().hex}"
    if folder.exists() and not afresh:
        _link(store.files, folder, {name: path for name, path in links.items() if name not in held})
    else:
        _make_folder(store.files, folder, links)
    return folder


def start_grace(store: Repository, view: str, proto: bytes) -> None:
    """Record that a view may now leave its folder. `gc` counts its grace period from the folder's time."""
    if folder := _folder_of(store, view, proto):
        os.utime(folder)


def _folder_of(store: Repository, view: str, proto: bytes) -> Path | None:
    """The folder of a serialised view, if the view is ours and this store has it, wherever the store was then."""
    if not is_ours(view, proto):
        return None
    name = Path(message("FeatureView").FromString(proto).spec.batch_source.file_options.uri).name
    folder = views_folder(store) / name
    return folder if folder.is_dir() else None


def _release_links(files: Files, entry: CatalogEntry) -> dict[str, Path]:
    """A release's files by the names of their links, which say what each holds.

    Readers take a folder's types from its first file. Text keys sort first, since integers can be read as text.
    """
    links = {}
    earlier = None
    for file, key_type in entry.versions:
        links[f"{'1' if key_type == 'int64' else '0'}-{file}"] = files.path(file)
        if earlier and (dropped := dropped_file(files, earlier, file)):
            links[f"dropped-{Path(earlier).stem}-{file}"] = dropped
        earlier = file
    return links


def _make_folder(files: Files, folder: Path, links: Mapping[str, Path], rows: pa.Table | None = None) -> None:
    """Fill a new folder, and put it in the place of any that has its name."""
    with files.scratch() as scratch:
        new = scratch / "links"
        new.mkdir()
        _link(files, new, links)
        if rows is not None:
            pq.write_table(rows, new / "covering.parquet")
            flush(new / "covering.parquet")
        with suppress(FileNotFoundError):
            folder.rename(scratch / "old")
        new.rename(folder)


def _link(files: Files, folder: Path, links: Mapping[str, Path]) -> None:
    for name, path in links.items():
        os.link(
            path if path.exists() else files.checked(path.name), folder / name
        )  # `checked` reports what is missing.
