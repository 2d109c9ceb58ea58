"""The store: one object, opened from a folder, with every verb."""

import functools
import importlib
import json
import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from embedbank import feast_registry
from embedbank.arguments import checked, checked_methods, checked_value
from embedbank.catalog.database import parse_url
from embedbank.embeddings import publishing, releases
from embedbank.errors import ConflictError, EmbedbankError
from embedbank.joins.training_sets import building as training_set
from embedbank.joins.training_sets import saved, snapshot
from embedbank.lifecycle import access, gc, removal, teams, verify
from embedbank.lifecycle import backup as backups
from embedbank.neighbours import vector_files
from embedbank.neighbours.embedding import open_embedding
from embedbank.storage.disk import writing_to
from embedbank.storage.repository import SETTINGS, STATE, Repository, is_store
from embedbank.tables import revisions
from embedbank.tables.writing import adding


@dataclass(frozen=True)
class _LazyMethod:
    module: str
    function: str

    @functools.cached_property
    def _verb(self) -> Any:
        return checked(getattr(importlib.import_module(self.module), self.function))

    def __get__(self, instance: object, owner: type) -> Any:
        return self._verb.__get__(instance, owner)


class _LazyModule:
    """Stands for a module in the body of `Store`, so that a short command does not wait for models and trainers."""

    def __init__(self, name: str) -> None:
        self._name = f"embedbank.{name}"

    def __getattr__(self, function: str) -> _LazyMethod:
        if function.startswith("_"):
            raise AttributeError(function)
        return _LazyMethod(self._name, function)


if TYPE_CHECKING:
    from embedbank import models
    from embedbank.lifecycle import diff, gate, lineage, materialize
    from embedbank.models import compare as comparison
    from embedbank.trainers import advice
    from embedbank.trainers import train as training
else:
    models = _LazyModule("models")
    diff, gate, lineage, materialize = (
        _LazyModule(f"lifecycle.{name}") for name in ("diff", "gate", "lineage", "materialize")
    )
    advice = _LazyModule("trainers.advice")
    comparison = _LazyModule("models.compare")
    training = _LazyModule("trainers.train")


def _folder(path: str | os.PathLike[str]) -> Path:
    """A new store's folder, whose name SQLite and Arrow need as valid text."""
    return Path(checked_value("path", os.fspath(path), str)).expanduser()


@checked
@checked_methods
class Store(Repository):
    """A Feast repository with tables, embeddings and models in it.

    `Store(path)` opens a store, or a Feast repository that is not yet one. `Store.create(path)` makes a new one.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path)
        teams.repair(self)
        feast_registry.repair(self)

    def __repr__(self) -> str:
        return f"Store({str(self.root)!r})"

    @classmethod
    def create(cls, path: str | os.PathLike[str], *, catalog: str | None = None, exist_ok: bool = False) -> Self:
        """Make a store in a folder. `catalog` is a PostgreSQL URL, in which `${NAME}` reads the environment."""
        root = _folder(path)
        if is_store(root) and not exist_ok:
            raise ConflictError(f"{root} is a store already. Open it with Store({str(path)!r}).")
        if is_store(root):
            return cls(root)
        if catalog is not None:
            parse_url(os.path.expandvars(catalog))
        with writing_to(root):
            root.mkdir(parents=True, exist_ok=True)
            if catalog is None:
                (root / STATE).mkdir(exist_ok=True)
            else:
                (root / SETTINGS).write_text(f"catalog: {json.dumps(catalog)}\n")
        try:
            repository = Repository(root)
        except EmbedbankError:
            (root / SETTINGS).unlink(missing_ok=True)
            shutil.rmtree(root / STATE, ignore_errors=True)
            raise
        feast_registry.configure(repository)
        return cls(root)

    @classmethod
    def restore(
        cls, backup: str | os.PathLike[str], path: str | os.PathLike[str], *, catalog: str | None = None
    ) -> Self:
        """Make a new store at `path` from a backup, with its catalog in SQLite or in an empty PostgreSQL database."""
        return cls(backups.restore(backup, _folder(path), catalog=catalog).path)

    # Tables
    add_features = adding.add_features
    add_events = adding.add_events
    table = revisions.open_table
    tables = revisions.list_tables

    # Training sets
    online = training_set.online
    training_set = training_set.training_set
    snapshot = snapshot.snapshot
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
    fit = models.fit
    model = models.open_model
    models = models.list_models

    # Teams
    add_team = teams.add_team
    rotate_key = teams.rotate_key
    revoke_key = teams.revoke_key
    remove_team = teams.remove_team
    teams = teams.list_teams
    grant = access.grant
    revoke = access.revoke
    set_owner = access.set_owner

    # Operations
    materialize = materialize.materialize
    verify = verify.verify
    backup = backups.backup
    delete = removal.delete
    gc = gc.gc

    def after_write(self) -> None:
        from embedbank.trainers.text import trainer as text

        text.refresh(self)
        feast_registry.sync(self)

    def check_promotion(self, current: releases.Release, candidate: releases.Release) -> None:
        from embedbank.lifecycle import gate

        gate.check(self, current, candidate)

    def foreign_table(self, name: str) -> revisions.Table | None:
        return feast_registry.foreign_table(self, name)

    def foreign_names(self) -> Iterable[str]:
        return feast_registry.foreign_names(self)
