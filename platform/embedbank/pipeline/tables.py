"""A table step, which appends the files that are new where that gives the same rows as loading all of them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from embedbank.errors import ConflictError, InputError
from embedbank.pipeline.provenance import Loaded
from embedbank.pipeline.schema import TableSpec
from embedbank.pipeline.sources import SourceReader, Stamps, fingerprint
from embedbank.store import Store
from embedbank.tables.definition import joined_tables
from embedbank.tables.reading.conventions import MEANING
from embedbank.tables.revisions import revision_row

_DEFINING = ("time", "known_at", "delay", "timezone", "unique", "join")


@dataclass
class TableStep:
    """The step that makes the table `name`."""

    store: Store
    sources: SourceReader
    name: str
    spec: TableSpec

    def inputs(self, *, files: bool = True) -> str:
        """A fingerprint of the step's rows. The tables that it takes columns from count only when they are replaced."""
        own = self.sources.fingerprint(self.spec, self.spec.options(), files=files)
        if not self.spec.join:
            return own
        with self.store.catalog.read() as db:
            rows = [revision_row(db, name) for name in joined_tables(self.spec.join) if name != self.name]
        return fingerprint(own, [row and row.base for row in rows])

    def loaded(self) -> Loaded:
        """What the table is made of once the step has run."""
        origin = self.sources.file_origin(self.spec)
        return Loaded(files={} if origin is None else self.sources.file_contents(origin), rest=self.inputs(files=False))

    def make(self, notes: Mapping[str, str | None], before: Loaded | None) -> str:
        """Write the table, and return its ref. `before` is what it was made of, if the same options made it."""
        now = self.loaded()
        if before and before["files"] and before["rest"] == now["rest"]:
            new = self._new_files(list(before["files"].values()), now["files"])
            if new == () and not notes:
                return self.store.table(self.name).ref
            if new:
                # New files alone may be unclear, as with the date 01/02/2024, where all of them together are not.
                with suppress(InputError, ConflictError):
                    return self._write("append", notes, new)
        # A table with row IDs keeps its history: a row that differs is a correction, known from now.
        return self._write("sync" if before and self.spec.unique else "replace", notes)

    def _new_files(self, held: list[str], files: dict[str, str]) -> Stamps:
        """The files to append, or None if appending cannot make the table what these files are."""
        if self.spec.ids is None:  # A later file of features overrides an earlier one, so the order must hold.
            return tuple(files)[len(held) :] if list(files.values())[: len(held)] == held else None
        known = set(held)
        if not known <= set(files.values()):
            return None
        return tuple(stamp for stamp, content in files.items() if content not in known)

    def _write(self, mode: str, notes: Mapping[str, str | None], only: Stamps = None) -> str:
        spec = self.spec
        data, reading = self.sources.data(spec, only)
        options = {option: getattr(spec, option) for option in _DEFINING}
        # The pipeline says all there is to say about reading, so a reload forgets the options that it no longer gives.
        options |= {**(dict.fromkeys(MEANING) if mode == "replace" else {}), **reading, **notes, "mode": mode}
        if spec.ids is None:
            return self.store.add_features(self.name, data, key=spec.key or (), ttl=spec.ttl, **options).ref
        return self.store.add_events(self.name, data, ids=spec.ids, **options).ref
