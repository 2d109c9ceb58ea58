"""`Store`: the one object that users open. Each of its methods is a function from a lower layer.

To add a verb, write a function whose first parameter is a `Repository`, and assign it in the class below. Its
signature and docstring are then the method's, and its arguments are checked against its annotations.
"""

import functools
import importlib
import os
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from embedbank import feast_registry
from embedbank.aliases import PathLike
from embedbank.analysis import sql, vector_files
from embedbank.analysis.embedding import open_embedding
from embedbank.arguments import checked, checked_methods, checked_value
from embedbank.catalog.urls import parse_url
from embedbank.embeddings import publishing, releases
from embedbank.embeddings.versions import Version
from embedbank.errors import ConflictError, EmbedbankError, InputError
from embedbank.joins.training_sets import building as training_set
from embedbank.joins.training_sets import make_labels, saved, snapshot
from embedbank.lifecycle import access, diff, gate, gc, lineage, pins, readers, removal, teams, verify
from embedbank.lifecycle import backup as backups
from embedbank.storage.disk import writing_to
from embedbank.storage.objects import as_location
from embedbank.storage.repository import SETTINGS, STATE, Repository, is_store, mark_as_store
from embedbank.tables import revisions
from embedbank.tables.writing import adding


@dataclass(frozen=True)
class _LazyMethod:
    """A method of `Store` whose function is imported when the method is first used, by a call or by `help()`."""

    module: str
    function: str

    @functools.cached_property
    def _function(self) -> Callable[..., object]:
        return checked(getattr(importlib.import_module(self.module), self.function))

    def __get__(self, instance: object, owner: type) -> object:
        return self._function.__get__(instance, owner)


@dataclass(frozen=True)
class _LazyModule:
    """Stands for a module that is slow to import. Each of its attributes is a `_LazyMethod`."""

    _name: str

    def __getattr__(self, function: str) -> _LazyMethod:
        if function.startswith("_"):
            raise AttributeError(function)
        return _LazyMethod(self._name, function)


# Type checkers and editors see the real modules. At run time a short command does not wait for them.
if TYPE_CHECKING:
    import embedbank.models.fit as fitting
    from embedbank.lifecycle import materialize
    from embedbank.lifecycle.erasure import erase as erasing
    from embedbank.lifecycle.erasure import records as erasure_records
    from embedbank.lifecycle.monitoring import monitor as monitoring
    from embedbank.models import compare as comparison
    from embedbank.models import model as saved_models
    from embedbank.trainers import advice
    from embedbank.trainers import train as training
else:
    fitting = _LazyModule("embedbank.models.fit")
    saved_models = _LazyModule("embedbank.models.model")
    materialize = _LazyModule("embedbank.lifecycle.materialize")
    erasing = _LazyModule("embedbank.lifecycle.erasure.erase")
    erasure_records = _LazyModule("embedbank.lifecycle.erasure.records")
    monitoring = _LazyModule("embedbank.lifecycle.monitoring.monitor")
    comparison = _LazyModule("embedbank.models.compare")
    advice = _LazyModule("embedbank.trainers.advice")
    training = _LazyModule("embedbank.trainers.train")


def _folder(path: PathLike) -> Path:
    """Check the folder for a new store, whose name SQLite and Arrow need as valid text."""
    folder = as_location(checked_value("path", os.fspath(path), str))
    if not isinstance(folder, Path):
        raise InputError(f"A store is a folder on this machine, so it cannot be {folder}. Its backups can go there.")
    return folder


@checked
@checked_methods
class Store(Repository):
    """A Feast repository with tables, embeddings and models in it. A store can be shared by threads.

    `Store(path)` opens a store, and `Store.create(path)` makes a new one.

    Args:
        path: The folder of a store, or of a Feast repository that is not yet a store.

    Attributes:
        root: The store's folder, as an absolute path.

    Raises:
        NotFoundError: The folder is not a store.
        CatalogError: The catalog cannot be reached, or has a newer format.
    """

    def __init__(self, path: PathLike) -> None:
        super().__init__(path)
        teams.repair(self)
        feast_registry.repair(self)

    def __repr__(self) -> str:
        return f"Store({str(self.root)!r})"

    def __dir__(self) -> list[str]:
        """Leave the internals of `Repository` out of autocompletion."""
        hidden = {*vars(Repository), *vars(self)} - {"root"}
        return [name for name in super().__dir__() if name.startswith("__") or name not in hidden]

    @classmethod
    def create(cls, path: PathLike, *, catalog: str | None = None, exist_ok: bool = False) -> Self:
        """Make a store in a folder.

        Args:
            path: The folder, which is made if it does not exist.
            catalog: A PostgreSQL URL, in which `${NAME}` reads the environment. The default is SQLite in the folder.
            exist_ok: Open the store if the folder is one already.

        Returns:
            The open store.

        Raises:
            ConflictError: The folder is a store already, or the database belongs to another store.
            CatalogError: The folder cannot be written, or the database cannot be reached.
        """
        root = _folder(path)
        if is_store(root):
            if not exist_ok:
                raise ConflictError(f"{root} is a store already. Open it with Store({str(path)!r}).")
            return cls(root)
        if catalog is not None:
            parse_url(catalog)
        with writing_to(root):
            mark_as_store(root, catalog)
        try:
            repository = Repository(root)
        except EmbedbankError:
            (root / SETTINGS).unlink(missing_ok=True)
            shutil.rmtree(root / STATE, ignore_errors=True)
            raise
        feast_registry.configure(repository)
        return cls(root)

    @classmethod
    def restore(cls, backup: PathLike, path: PathLike, *, catalog: str | None = None) -> Self:
        """Make a new store from a backup.

        Args:
            backup: A folder that `Store.backup` made, or its s3:// or gs:// URL.
            path: A new or empty folder for the store.
            catalog: The URL of an empty PostgreSQL database. The default is SQLite in the folder.

        Returns:
            The open store.

        Raises:
            NotFoundError: `backup` is not a backup.
            ConflictError: The folder or the database is not empty.
            DamagedError: A file of the backup is missing or damaged.
        """
        return cls(backups.restore(backup, _folder(path), catalog=catalog).path)

    # Tables
    add_features = adding.add_features
    add_events = adding.add_events
    table = revisions.open_table
    tables = revisions.list_tables
    sql = sql.sql

    # Training sets
    online = training_set.online
    training_set = training_set.training_set
    snapshot = snapshot.snapshot
    make_labels = make_labels.make_labels
    saved_training_set = saved.saved_training_set
    saved_training_sets = saved.list_training_sets

    # Embeddings
    train = training.train
    check = advice.check
    compare = comparison.compare
    publish = publishing.publish
    publish_file = vector_files.publish_file
    embedding = open_embedding
    embeddings = releases.list_embeddings
    versions = releases.list_versions
    diff = diff.diff
    lineage = lineage.lineage
    review = gate.review
    promote = publishing.promote
    rollback = publishing.rollback

    # Models
    fit = fitting.fit
    model = saved_models.open_model
    models = saved_models.list_models
    monitor = monitoring.monitor

    # Teams
    add_team = teams.add_team
    rotate_key = teams.rotate_key
    revoke_key = teams.revoke_key
    remove_team = teams.remove_team
    teams = teams.list_teams
    grant = access.grant
    revoke = access.revoke
    set_owner = access.set_owner
    pin = pins.pin
    unpin = pins.unpin
    readers = readers.readers

    # Operations
    materialize = materialize.materialize
    verify = verify.verify
    backup = backups.backup
    delete = removal.delete
    gc = gc.gc
    erase = erasing.erase
    erasures = erasure_records.list_erasures
    replay_erasures = erasing.replay_erasures

    def after_write(self) -> None:
        feast_registry.sync(self)

    def delete_table(self, name: str) -> None:
        removal.delete(self, "table", name)

    def without_erased_keys(self, version: Version, key: str) -> Version:
        if not self.erasure_count():
            return version
        from embedbank.lifecycle.erasure.versions import without_erased_keys

        return without_erased_keys(self, version, key)

    def check_promotion(self, current: releases.Release, candidate: releases.Release) -> None:
        gate.check(self, current, candidate)

    def foreign_table(self, name: str) -> revisions.Table | None:
        return feast_registry.foreign_table(self, name)

    def foreign_names(self) -> Iterable[str]:
        return feast_registry.foreign_names(self)
