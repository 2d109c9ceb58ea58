"""An open store folder: what every layer needs in order to read and write."""

import json
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import sqlalchemy as sa

from embedbank.aliases import PathLike
from embedbank.arguments import checked_value
from embedbank.catalog import schema
from embedbank.catalog.database import Catalog
from embedbank.catalog.urls import parse_url
from embedbank.errors import ConflictError, DamagedError, NotFoundError
from embedbank.storage.disk import locked, writing_to
from embedbank.storage.files import Files
from embedbank.storage.memory_cache import GenerationCache

if TYPE_CHECKING:
    from embedbank.embeddings.releases import Release
    from embedbank.embeddings.versions import Version
    from embedbank.tables.revisions import Table


SETTINGS = "embedbank.yaml"
FEAST_SETTINGS = "feature_store.yaml"
STATE = ".embedbank"
RECENT_SECONDS = 0.25
"""How old the answer of `recent_erasure_count` may be. An erasure keeps the old files for longer than this."""


def is_store(root: Path) -> bool:
    return any((root / name).exists() for name in (FEAST_SETTINGS, SETTINGS, STATE))


def mark_as_store(root: Path, catalog: str | None) -> None:
    """Make `root` a folder that `Repository` opens, with the URL of its PostgreSQL catalog if there is one."""
    (root / STATE).mkdir(parents=True, exist_ok=True)
    if catalog is not None:
        (root / SETTINGS).write_text(f"catalog: {json.dumps(catalog)}\n")


class Repository:
    """The catalog, files and memory cache of one store.

    `Store` adds the verbs. It also overrides the last six methods, through which low layers call higher ones.
    """

    def __init__(self, path: PathLike) -> None:
        self.root = Path(path).expanduser().resolve()
        if not is_store(self.root):
            raise NotFoundError(f"{self.root} is not a store. Make one with `embedbank init DIR` or Store.create.")
        self.state = self.root / STATE
        if not (self.state / ".gitignore").exists():
            with writing_to(self.root):
                self.state.mkdir(exist_ok=True)
                (self.state / ".gitignore").write_text("*\n")
        self.files = Files(self.state)
        self.memory_cache = self.files.memory_cache
        self.catalog = Catalog(self._catalog_url())
        self._claim(self.catalog.open(self.root))
        self._thread = threading.local()
        self._generation = -1
        self._erasures = 0
        self._counted_at = -RECENT_SECONDS

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return type(self), (self.root,)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Surround the files and the transaction of one write, so that `gc` waits and leaves the new files alone."""
        if getattr(self._thread, "writing", False):
            yield
            return
        self.files.sweep()
        with self._writer_lock(shared=True):
            yield
            self.after_write()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Wait for the writes in progress, and hold back new ones until the block ends."""
        with self._writer_lock(shared=False):
            self.files.sweep()
            yield

    def until_next_write(self) -> GenerationCache:
        """Return the cache for what is read from the catalog, which a write by any process empties.

        This costs one query, so call it once for each request. A view that the user declared to Feast can change
        without a write, and does not belong here. After an erasure, this empties the rest of the memory cache too.
        """
        generation = self.catalog.generation()
        if generation != self._generation:
            with self.catalog.read() as db:
                erasures = db.execute(sa.select(sa.func.count()).select_from(schema.erasures)).scalar_one()
            if erasures != self._erasures:
                self.memory_cache.clear()
            self._erasures = erasures
            self._generation = generation
        return self.memory_cache.at_generation(generation)

    def erasure_count(self) -> int:
        """Return the number of erasures so far. What was opened before the last one may hold its keys."""
        started = time.monotonic()
        self.until_next_write()
        self._counted_at = started
        return self._erasures

    def recent_erasure_count(self) -> int:
        """Like `erasure_count`, but cheap enough for every lookup, since it rarely asks the catalog."""
        return self._erasures if time.monotonic() - self._counted_at < RECENT_SECONDS else self.erasure_count()

    @contextmanager
    def _writer_lock(self, *, shared: bool) -> Iterator[None]:
        writers = self.state / "writers.lock"
        with writing_to(self.state):
            writers.touch()
        with ExitStack() as stack:
            with locked(self.state):  # Queueing here keeps a stream of writers from starving a clean-up.
                stack.enter_context(locked(writers, shared=shared))
            self._thread.writing = True
            stack.callback(setattr, self._thread, "writing", False)
            yield

    def _catalog_url(self) -> sa.URL:
        path = self.root / SETTINGS
        if path.exists():
            from embedbank.documents import load_yaml  # It loads YAML, which most stores do not need.

            settings = checked_value(str(path), load_yaml(path, str(path)) or {}, Mapping[str, str | None])
            if settings.get("catalog"):
                return parse_url(settings["catalog"])
        database = self.state / "catalog.db"
        if not database.exists() and self.files.folder.exists():
            raise DamagedError(f"The store at {self.root} has files but no catalog. Restore {database} from a backup.")
        return sa.URL.create("sqlite", database=str(database))

    def _claim(self, meta: schema.Row) -> None:
        """Tie a PostgreSQL catalog to one folder: a second folder would hold only some of the files."""
        if self.catalog.embedded or meta.root == str(self.root):
            return
        home = Path(meta.root) / STATE
        if home.exists() and not home.samefile(self.state):
            raise ConflictError(
                f"This PostgreSQL catalog belongs to the store at {meta.root}. A copy needs a database of its own: "
                "use `embedbank backup` and `embedbank restore`."
            )
        with self.catalog.write() as db:
            db.execute(schema.meta.update().values(root=str(self.root)))

    def after_write(self) -> None:
        """Update Feast's registry, which is derived from the catalog."""

    def foreign_table(self, name: str) -> "Table | None":
        """Return the `Table` of a view that the user declared to Feast, or None."""
        return None

    def foreign_names(self) -> Iterable[str]:
        """Return the names of the views that the user declared to Feast."""
        return ()

    def without_erased_keys(self, version: "Version", key: str) -> "Version":
        """Return a draft, whose keys are those of the column `key`, without anything of an erased key."""
        return version

    def delete_table(self, name: str) -> None:
        """Delete a table as `Store.delete` does."""

    def check_promotion(self, current: "Release", candidate: "Release") -> None:
        """Raise `PromotionRefused` if the `candidate` release must not replace the `current` one."""
