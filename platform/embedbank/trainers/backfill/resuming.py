"""What is left to do when a train is repeated: which versions still stand, and which cut-offs need one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow.compute as pc
import sqlalchemy as sa

from embedbank.catalog import schema
from embedbank.embeddings.releases import Release
from embedbank.embeddings.versions import Version, draft
from embedbank.learning.leakage.label_sets import fingerprint
from embedbank.learning.preprocessing import categories, same_type
from embedbank.storage.repository import Repository
from embedbank.trainers.backfill.digests import KnownRows
from embedbank.trainers.backfill.schedule import Schedule
from embedbank.trainers.id_lists import flat_ids

_NOT_RECIPE = ("device", "fingerprint")


@dataclass(frozen=True)
class Remainder:
    """The cut-offs to train, and the versions of the current release that those replace."""

    cutoffs: list[int]
    stale: Sequence[Version] = ()
    last: int = 0
    """The chain's last cut-off, whether or not it is among those to train."""


class Chain:
    """A release, seen from a train with this recipe (`info`) and data.

    `earlier_rows` reads the data as it was in a source that a version names, or gives None if that is gone.
    """

    def __init__(
        self,
        store: Repository,
        release: Release,
        rows: KnownRows,
        info: Mapping[str, Any],
        earlier_rows: Callable[[str], KnownRows | None],
    ) -> None:
        self._store = store
        self._release = release
        self._rows = rows
        self._info = info
        self._earlier_rows = cache(earlier_rows)
        self._stands = cache(self._check)

    def remainder(self, schedule: Schedule) -> Remainder | None:
        """What the schedule adds to the release, or None if the release is no earlier run of this train."""
        wanted = [cutoff for cutoff in schedule.cutoffs if self._rows.count(cutoff)]
        if not wanted:
            return None
        return self._of_list(wanted) if schedule.step is None else self._of_grid(wanted, schedule, schedule.step)

    def _of_list(self, wanted: list[int]) -> Remainder | None:
        left = [cutoff for cutoff in wanted if not self._passed_over(cutoff)]
        settled = list(takewhile(lambda cutoff: self._settled(cutoff, wanted), left))
        cutoffs = left[len(settled) :]
        stale = [version for version in self._release.versions if version.as_of_ns in cutoffs]
        if not settled and not (stale and stale[0].as_of_ns == cutoffs[0] and self._same_recipe(stale[0])):
            return None
        return Remainder(cutoffs, stale, wanted[-1])

    def _settled(self, cutoff: int, wanted: list[int]) -> bool:
        version = self._release.at(cutoff)
        if version is None or version.as_of_ns not in wanted or not self._stands(version):
            return False
        return self._rows.count(cutoff) == self._rows.count(version.as_of_ns)

    def _of_grid(self, wanted: list[int], schedule: Schedule, step: int) -> Remainder | None:
        """The chain keeps its own dates, since the grid shifts with the first row and ends where the data did."""
        versions = [version for version in self._release.versions if self._rows.count(version.as_of_ns)]
        if schedule.start is not None:
            versions = [version for version in versions if version.as_of_ns >= schedule.start]
        if schedule.as_of is not None:
            versions = [version for version in versions if version.as_of_ns <= schedule.as_of]
        own = [
            version for version in versions if self._same_recipe(version) and self._has_step(version, wanted[0], step)
        ]
        if not own or (schedule.start is not None and wanted[0] <= _first_tried(own[0]) - step):
            return None
        last = max(wanted[-1], own[-1].as_of_ns)
        span = [version for version in versions if own[0].as_of_ns <= version.as_of_ns <= last]
        span = [version for version in span if self._stands(version) or not self._passed_over(version.as_of_ns)]
        stale = span[len(list(takewhile(self._stands, span))) :]
        reached = span[-1].as_of_ns if span else last
        new = [cutoff for cutoff in wanted if cutoff > reached and self._rows.count(cutoff) > self._rows.count(reached)]
        # Runs that come about once a step each add one version, not the grid's and their own a few days apart.
        if new and new[-1] - reached <= step + step // 2:
            new = new[-1:]
        return Remainder([*(version.as_of_ns for version in stale), *new], stale, last)

    def _has_step(self, version: Version, first: int, step: int) -> bool:
        """A version that records no schedule is judged by the dates of those that were trained with it."""
        if "schedule" in version.info:
            return bool(version.info["schedule"]["every"] == step)
        source = _source(version)
        dates = [sibling.as_of_ns for sibling in self._release.versions if _source(sibling) == source]
        return step in np.diff(dates) or (dates[0] == first and len(dates) <= 2)

    def _passed_over(self, cutoff: int) -> bool:
        """Whether a train on the same data tried this cut-off, and found too little before it to learn from."""
        later = next((version for version in self._release.versions if version.as_of_ns > cutoff), None)
        if later is None or later.info.get("schedule", {}).get("first_made") != later.as_of_ns:
            return False
        return _first_tried(later) <= cutoff and self._stands(later)

    def _check(self, version: Version) -> bool:
        return self._same_recipe(version) and self._same_data(version)

    def _same_recipe(self, version: Version) -> bool:
        """Older versions record fewer options, so only those that the version has are compared."""
        theirs = version.info
        if any(theirs.get(part) != self._info.get(part) for part in ("method", "seed", "init")):
            return False
        for part in ("options", "labels", "trainer"):
            ours = self._info.get(part, {})
            if any(ours.get(name) != value for name, value in theirs.get(part, {}).items() if name not in _NOT_RECIPE):
                return False
        return True

    def _same_data(self, version: Version) -> bool:
        cutoff = version.as_of_ns
        if version.info.get("rows") != self._rows.count(cutoff):
            return False
        if "data" in version.info:
            return bool(version.info["data"] == self._rows.digest(cutoff))
        # Without a digest, go by what the version says of its source. Failing that, the count has to do.
        if (labels := self._rows.data.labels) is not None and "labels" in version.info:
            recorded = version.info["labels"]["fingerprint"]
            count = max(info["rows"] for info in self._all_infos if info.get("labels") == version.info["labels"])
            return bool(recorded == fingerprint(labels.take(slice(0, count))))
        earlier = self._earlier_rows(version.info["sources"][0]) if version.info.get("sources") else None
        return earlier is None or earlier.digest(cutoff) == self._rows.digest(cutoff)

    @cached_property
    def _all_infos(self) -> Sequence[dict[str, Any]]:
        """Of replaced versions too, since a train's label fingerprint covers the rows of its last one."""
        with self._store.catalog.read() as db:
            return db.scalars(sa.select(schema.versions.c.info).filter_by(name=self._release.name)).all()


def _source(version: Version) -> tuple[object, object]:
    """Equal for versions that were trained on the same table revision or labels."""
    return version.info.get("digest"), version.info.get("labels")


def _first_tried(version: Version) -> int:
    return int(version.info.get("schedule", {}).get("first_tried", version.as_of_ns))


def within_space(release: Release, cutoffs: list[int]) -> list[int]:
    """The cut-offs from the release's first version on, if its own train found too little before that."""
    first = release.versions[0]
    later = [cutoff for cutoff in cutoffs if cutoff >= first.as_of_ns]
    return later if later and _first_tried(first) <= cutoffs[0] else cutoffs


def stamped(drafts: list[Version], rows: KnownRows, step: int | None, first_tried: int) -> list[Version]:
    """The drafts with what a later train needs to tell whether they still stand."""
    schedule = {"every": step, "first_tried": first_tried, "first_made": drafts[0].as_of_ns}
    return [
        replace(version, info=version.info | {"data": rows.digest(version.as_of_ns), "schedule": schedule})
        for version in drafts
    ]


def without_removed_keys(stale: Version, rows: KnownRows) -> Version:
    """A version that is to be trained again, as a starting point that does not bring back keys whose rows are gone."""
    data = rows.data
    if data.key not in data.rows.column_names:
        return stale
    present = categories(flat_ids(data.rows[data.key][: rows.count(stale.as_of_ns)]))
    kept = np.flatnonzero(pc.is_in(*same_type(stale.keys, present)))
    if len(kept) in (0, stale.rows):
        return stale
    info = {name: value for name, value in stale.info.items() if name != "network"}
    attachments = {name: stale.attachment(name) for name in stale.attachments}
    keys = stale.keys.take(kept)
    return draft(
        keys, stale.vectors[kept], as_of=stale.as_of_ns, fallback=stale.fallback, info=info, attachments=attachments
    )
