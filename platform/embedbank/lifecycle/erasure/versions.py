"""Erasing from versions: their vectors, and whatever their trainer stored with them."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from embedbank.aliases import Bools, Json
from embedbank.catalog import schema
from embedbank.catalog.records import split_ref
from embedbank.embeddings.releases import list_versions
from embedbank.embeddings.versions import ENCODER, Version, draft
from embedbank.errors import EmbedbankError, InputError
from embedbank.joins.encoders.profile import Profile
from embedbank.joins.encoders.ticket import TicketEncoder
from embedbank.learning.leakage.hashing import Hashes, value_hashes
from embedbank.lifecycle.erasure.profiles import profile_without
from embedbank.lifecycle.erasure.rewrite import Rewrite
from embedbank.lifecycle.erasure.spelling import SHORTEST, Spellings
from embedbank.storage.repository import Repository
from embedbank.tables.buffers import flags, text_array
from embedbank.tables.erased import ErasedKeys, erased_keys
from embedbank.tables.keys import INTEGER, cast_keys, contiguous
from embedbank.tables.parquet import read_parquet
from embedbank.trainers.supervised.erasing import network_without
from embedbank.trainers.supervised.network import Network

_OWN_INFO = (
    "method",
    "options",
    "seed",
    "rows",
    "digest",
    "sources",
    "data",
    "schedule",
    "labels",
    "label_set",
    "init",
    "trainer",
    "erased",
)
"""What embedbank records of a version that a user's trainer made. The rest of its `info` is the trainer's."""


@dataclass
class VersionEraser:
    """Finds what one version holds of the erased keys.

    Attributes:
        marks: Its vectors that go.
        info: Its new `info`.
        attachments: The new bytes of each attachment that changes, or None for one that goes.
        count: How many other rows and parameters go.
    """

    version: Version
    key: str
    erased: ErasedKeys
    marks: Bools = field(init=False)
    info: Json = field(init=False)
    attachments: dict[str, bytes | None] = field(default_factory=dict)
    count: int = 0

    def __post_init__(self) -> None:
        self.info = dict(self.version.info)
        self.marks = np.zeros(self.version.rows, bool)
        if self.key in self.erased.by_column:
            self.marks = self.erased[self.key].marks(self._keys())
        for name in self.version.attachments:
            self._eraser(name)(name)
        if "trainer" in self.info:
            self.info |= {name: self._masked(value) for name, value in self.info.items() if name not in _OWN_INFO}

    @property
    def found(self) -> int:
        """The number of vectors that go, or else of other rows and parameters."""
        return int(self.marks.sum()) or self.count

    def result(self) -> Version:
        """The version without the keys. It is a draft if it lost vectors, and its changed attachments are bytes."""
        version = self.version
        attachments = {name: self.attachments.get(name, held) for name, held in version.attachments.items()}
        kept = {name: held for name, held in attachments.items() if held is not None}
        version = replace(version, info=self.info, attachments=kept)
        if not self.marks.any():
            return version
        # From the mean of all vectors and the others, an erased vector could be worked out. So it is taken again.
        mean = version.vectors.mean(axis=0, dtype=np.float64)
        fallback = None if not version.is_encoder and np.allclose(version.fallback, mean, 1e-4) else version.fallback
        keys = version.keys.filter(flags(~self.marks))
        rest = draft(keys, version.vectors[~self.marks], as_of=version.as_of_ns, fallback=fallback, copy=False)
        return replace(version, rows=rest.rows, fallback=rest.fallback, in_memory=rest.in_memory, file=None)

    def _keys(self) -> pa.Array:
        """A stored version's keys are read alone, since mapping it would first cache all its vectors."""
        version = self.version
        if version.files is None or version.file is None:
            return version.keys
        return contiguous(read_parquet(version.files.checked(version.file), ["key"])["key"])

    def _eraser(self, name: str) -> Callable[[str], None]:
        if any(name == f"labels-{entry['fingerprint']}" for entry in self.info.get("label_set", ())):
            return self._label_set
        if "trainer" in self.info:
            return self._unreadable
        if name == "network":
            return self._network
        if name == ENCODER and self.info[ENCODER]["kind"] == "profile":
            return self._profile
        if name == ENCODER and self.info[ENCODER]["kind"] == "ticket":
            return self._ticket_encoder
        raise EmbedbankError(f"Keys cannot be erased from {name!r} of {self.version.ref}. Nothing was erased.")

    def _changed(self, name: str, count: int, data: Callable[[], bytes | None]) -> None:
        if count:
            self.count += count
            self.attachments[name] = data()

    def _network(self, name: str) -> None:
        network, count = network_without(Network.from_bytes(self.version.attachment(name)), self.erased)
        self._changed(name, count, network.to_bytes)

    def _profile(self, name: str) -> None:
        profile, count = profile_without(Profile.from_bytes(self.version.attachment(name)), self.erased)
        self._changed(name, count, profile.to_bytes)
        if count:
            self.info["axes"] = [{"name": axis.name, "group": axis.group} for axis in profile.axes]

    def _ticket_encoder(self, name: str) -> None:
        encoder = TicketEncoder.from_bytes(self.version.attachment(name))
        rest = encoder.without(self.erased)
        self._changed(name, int(rest is not encoder), rest.to_bytes)

    def _label_set(self, name: str) -> None:
        """Drop the record of each erased key's labels. learning/leakage/label_sets.py describes it."""
        entries = self.info["label_set"]
        entry = next(entry for entry in entries if name == f"labels-{entry['fingerprint']}")
        keys = self.erased[entry.get("key", self.key)].keys
        if not (keys and entry["rows"]):
            return
        matrix = np.frombuffer(self.version.attachment(name), np.uint64).reshape(-1, entry["rows"])
        dropped = np.isin(matrix[-1 - len(entry["targets"])], _label_hashes(list(keys)))
        self._changed(name, int(dropped.sum()), matrix[:, ~dropped].tobytes)
        shorter = entry | {"rows": int((~dropped).sum())}
        self.info["label_set"] = [shorter if other is entry else other for other in entries]

    def _unreadable(self, name: str) -> None:
        """A user's trainer wrote these bytes. They go if the version had an erased key, or if they spell one."""
        text = self.version.attachment(name).decode(errors="replace")
        self._changed(name, int(self.marks.any() or Spellings(self.erased).are_in(text)), lambda: None)

    def _masked(self, value: object) -> object:
        """A user's JSON without the names and the listed values that are erased keys."""
        if isinstance(value, dict):
            return {name: self._masked(inner) for name, inner in value.items() if not self._is_erased(name)}
        if isinstance(value, list):
            return [self._masked(inner) for inner in value if not self._is_erased(inner)]
        return None if isinstance(value, str) and self._is_erased(value) else value

    def _is_erased(self, value: object) -> bool:
        may_be_key = isinstance(value, int | str) and (len(str(value)) >= SHORTEST or bool(self.marks.any()))
        is_erased = may_be_key and any(value in keys for keys in self.erased.by_column.values())
        self.count += is_erased
        return is_erased


def _label_hashes(keys: list[str]) -> Hashes:
    """The hashes under which a label set may have recorded these keys: as text, or in format 1 as integers."""
    integers = text_array([key for key in keys if re.fullmatch(r"-?[0-9]+", key)])
    return np.append(value_hashes(text_array(keys)), value_hashes(cast_keys(integers, INTEGER).drop_null()))


def without_erased_keys(store: Repository, version: Version, key: str) -> Version:
    """Return a draft, whose keys are those of the column `key`, without anything of an erased key."""
    erased = erased_keys(store)
    if not erased:
        return version
    eraser = VersionEraser(version, key, erased)
    if version.rows and eraser.marks.all():
        raise InputError(f"All these keys of {key!r} were erased from the store, so there is nothing to publish.")
    return eraser.result()


def erase_from_versions(rewrite: Rewrite) -> None:
    """Erase from every version, and from what the catalog still says of those that gc or delete removed."""
    store = rewrite.store
    versions = {version.ref: version for name in rewrite.embedding_keys for version in list_versions(store, name)}
    for row in rewrite.rows("embedding"):
        if row.file is None:
            _erase_from_removed(rewrite, row)
            continue
        erased = _keys_for(rewrite, row.info, rewrite.embedding_keys[row.name])
        eraser = VersionEraser(versions.pop(f"{row.name}@{row.number}"), rewrite.embedding_keys[row.name], erased)
        if eraser.found:
            rewrite.found("embedding", row, eraser.found)
        for name in (name for name, data in eraser.attachments.items() if data is None):
            rewrite.notes.append(
                f"{row.name}@{row.number} loses its attachment {name!r}, which only its trainer reads."
            )
        if eraser.found and not rewrite.dry_run:
            rewrite.change("embedding", row, **_stored(store, eraser.result()))
        if "data" in row.info or "digest" in row.info or "labels" in row.info:
            rewrite.change("embedding", row, info=eraser.info | {"erased": True})  # See trainers/backfill/resuming.py.


def _keys_for(rewrite: Rewrite, info: Json, key: str) -> ErasedKeys:
    """The keys to take out of the version that has this `info` and `key` column."""
    if "sources" not in info and info.get("model") in rewrite.model_plans:  # A fit trained it.
        return rewrite.keys_for_plans(rewrite.model_plans[info["model"]])
    tables = [] if "labels" in info else [split_ref(ref)[0] for ref in info.get("sources", ())]
    erased = rewrite.keys_for(tables)
    if info.get(ENCODER, {}).get("kind") == "ticket":  # Each of its vectors encodes one row, which may be gone.
        for table in info[ENCODER]["reads"]:
            erased = erased.with_keys({key: rewrite.dropped[table].values(key)})
    return erased


def _stored(store: Repository, version: Version) -> Json:
    """Store what changed in a version, and return the new values of its catalog row."""
    if version.file is None:
        version = version.stored(store.files)
    attachments = {
        name: store.files.put_bytes(held, ".bin") if isinstance(held, bytes) else held
        for name, held in version.attachments.items()
    }
    values = {name: getattr(version, name) for name in ("file", "rows", "info")}
    return values | {"attachments": attachments, "fallback": version.fallback.tolist()}


def _erase_from_removed(rewrite: Rewrite, row: schema.Row) -> None:
    """Nothing reads a removed version's axes, which may be named after keys, or its fallback, which may be one's."""
    own = [*_OWN_INFO, "model", "timed", ENCODER]
    info = {name: value for name, value in row.info.items() if name in own}
    if info != row.info or any(row.fallback):
        rewrite.change("embedding", row, info=info, fallback=[0.0] * row.dim)
