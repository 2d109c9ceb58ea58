"""What is left to do when a training run is repeated: which versions are up to date, and which cut-offs need one.

A version is up to date if it has this run's recipe (method, options, seed and `init`) and learned from the same rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import takewhile

import numpy as np
import pyarrow.compute as pc
import sqlalchemy as sa

from embedbank.aliases import Json
from embedbank.catalog import schema
from embedbank.embeddings.releases import Release
from embedbank.embeddings.versions import Version, draft
from embedbank.errors import InputError, NotFoundError
from embedbank.learning.columns import categories
from embedbank.learning.id_lists import flat_ids
from embedbank.learning.leakage.label_sets import fingerprint
from embedbank.learning.vocabulary import same_type
from embedbank.storage.repository import Repository
from embedbank.tables.periods import FixedStep, Step
from embedbank.tables.revisions import open_table
from embedbank.trainers.backfill.digests import KnownRows
from embedbank.trainers.backfill.schedule import Schedule
from embedbank.trainers.sources import table_data

_NOT_RECIPE = ("device", "fingerprint")
_CHANGED_DEFAULTS = (("skipgram", "min_count", 2, 1), ("skipgram", "learning_rate", 0.025, 0.1))
"""A method's option, its default when versions recorded no digest of their data, and its default now."""


@dataclass(frozen=True)
class Remainder:
    """The cut-offs to train, and the versions of the current release that those replace."""

    cutoffs: list[int]
    stale: Sequence[Version] = ()
    last: int = 0
    """The chain's last cut-off, whether or not it is among those to train."""


class EarlierRun:
    """A release, compared with a training run that may be a repeat of the run that made it.

    `info` is what the new run's versions would record, and `reads` the columns that it takes from a table.
    """

    def __init__(
        self, store: Repository, release: Release, rows: KnownRows, info: Json, reads: Sequence[str] | None
    ) -> None:
        self._store = store
        self._release = release
        self._rows = rows
        self._info = info
        self._reads = reads
        self._earlier_rows = cache(self._read_revision)
        self._up_to_date = cache(lambda version: self._same_recipe(version) and self._same_data(version))

    def remainder(self, schedule: Schedule) -> Remainder | None:
        """What the schedule adds to the release, or None if no earlier run like this one made the release."""
        wanted = [cutoff for cutoff in schedule.cutoffs if self._rows.count(cutoff)]
        if not wanted:
            return None
        return self._of_list(wanted) if schedule.step is None else self._of_grid(wanted, schedule, schedule.step)

    def _of_list(self, wanted: list[int]) -> Remainder | None:
        """The remainder of a list of cut-offs: all from the first that has no up-to-date version."""
        left = [cutoff for cutoff in wanted if not self._was_skipped(cutoff)]
        served = list(takewhile(lambda cutoff: self._is_served(cutoff, wanted), left))
        cutoffs = left[len(served) :]
        stale = [version for version in self._release.versions if version.as_of_ns in cutoffs]
        if not served and not (stale and stale[0].as_of_ns == cutoffs[0] and self._same_recipe(stale[0])):
            return None
        return Remainder(cutoffs, stale, wanted[-1])

    def _is_served(self, cutoff: int, wanted: list[int]) -> bool:
        """Whether the version that serves a cut-off is up to date, and has all the rows known by then."""
        version = self._release.at(cutoff)
        if version is None or version.as_of_ns not in wanted or not self._up_to_date(version):
            return False
        return self._rows.count(cutoff) == self._rows.count(version.as_of_ns)

    def _of_grid(self, wanted: list[int], schedule: Schedule, step: Step) -> Remainder | None:
        """The remainder of a grid. Old versions keep their dates, since a grid shifts with its first and last row."""
        versions = [version for version in self._release.versions if self._rows.count(version.as_of_ns)]
        versions = [version for version in versions if schedule.covers(version.as_of_ns)]
        own = [version for version in filter(self._same_recipe, versions) if self._has_step(version, wanted[0], step)]
        if not own or (schedule.start is not None and wanted[0] <= step.after(_first_tried(own[0]), -1)):
            return None
        last = max(wanted[-1], own[-1].as_of_ns)
        span = [version for version in versions if own[0].as_of_ns <= version.as_of_ns <= last]
        span = [version for version in span if self._up_to_date(version) or not self._was_skipped(version.as_of_ns)]
        stale = span[len(list(takewhile(self._up_to_date, span))) :]
        reached = span[-1].as_of_ns if span else last
        new = [cutoff for cutoff in wanted if cutoff > reached and self._rows.count(cutoff) > self._rows.count(reached)]
        # Runs that come about once a step each add one version, not the grid's and their own a few days apart.
        # The dates of a calendar are wanted for their own sake.
        if new and isinstance(step, FixedStep) and new[-1] - reached <= step.length + step.length // 2:
            new = new[-1:]
        return Remainder([*(version.as_of_ns for version in stale), *new], stale, last)

    def _has_step(self, version: Version, first: int, step: Step) -> bool:
        """Whether a version is of a grid with this step. If it records none, the dates of its siblings decide."""
        if "schedule" in version.info:
            return bool(version.info["schedule"]["every"] == step.to_json())
        source = _source(version)
        dates = [sibling.as_of_ns for sibling in self._release.versions if _source(sibling) == source]
        return step.length in np.diff(dates) or (dates[0] == first and len(dates) <= 2)

    def _was_skipped(self, cutoff: int) -> bool:
        """Whether a run on the same data tried this cut-off, and found too little before it to learn from."""
        later = next((version for version in self._release.versions if version.as_of_ns > cutoff), None)
        if later is None or later.info.get("schedule", {}).get("first_made") != later.as_of_ns:
            return False
        return _first_tried(later) <= cutoff and self._up_to_date(later)

    def _read_revision(self, ref: str) -> KnownRows | None:
        """The rows of a table's earlier revision, unless gc has removed it."""
        try:
            data = table_data(open_table(self._store, ref), self._rows.data.key, self._reads, seed=0)
        except (NotFoundError, InputError):
            return None
        return None if data.known is None else KnownRows(data.in_known_order(), None)

    def _same_recipe(self, version: Version) -> bool:
        """Compare the options that the version records, which are fewer in older versions.

        A default that has changed since is no new recipe: past dates keep their versions, and new ones follow on.
        """
        theirs = version.info
        if any(theirs.get(part) != self._info.get(part) for part in ("method", "seed", "init")):
            return False
        changes = [
            (theirs["method"], name, value, self._info.get(part, {}).get(name))
            for part in ("options", "labels", "trainer")
            for name, value in theirs.get(part, {}).items()
            if name not in _NOT_RECIPE and value != self._info.get(part, {}).get(name)
        ]
        return all(change in _CHANGED_DEFAULTS and "data" not in theirs for change in changes)

    def _same_data(self, version: Version) -> bool:
        cutoff = version.as_of_ns
        if version.info.get("erased") and self._differs_by_erasure(version):
            return True
        if version.info.get("rows") != self._rows.count_in_force(cutoff):
            return False
        if "data" in version.info:
            return self._rows.has_digest(cutoff, version.info["data"])
        # Without a digest, go by what the version says of its source. Failing that, the count has to do.
        labels = self._rows.data.labels
        if labels is not None and "labels" in version.info:
            recorded = version.info["labels"]["fingerprint"]
            count = max(info["rows"] for info in self._all_infos if info.get("labels") == version.info["labels"])
            return bool(recorded == fingerprint(labels.take(slice(0, count))))
        earlier = self._earlier_rows(version.info["sources"][0]) if version.info.get("sources") else None
        return earlier is None or earlier.digest(cutoff) == self._rows.digest(cutoff)

    def _differs_by_erasure(self, version: Version) -> bool:
        """Whether a version's rows are still its source's, which lost the same keys. Else fewer rows pass."""
        cutoff = version.as_of_ns
        sources = [] if "labels" in version.info else version.info.get("sources", [])
        earlier = self._earlier_rows(sources[0]) if len(sources) == 1 else None
        if earlier is None:
            return bool(self._rows.count_in_force(cutoff) < version.info["rows"])
        return earlier.digest(cutoff) == self._rows.digest(cutoff)

    @cached_property
    def _all_infos(self) -> Sequence[Json]:
        """The records of all versions, even replaced ones. A label fingerprint covers a run's last version."""
        with self._store.catalog.read() as db:
            return db.scalars(sa.select(schema.versions.c.info).filter_by(name=self._release.name)).all()


def _source(version: Version) -> tuple[object, object]:
    """Equal for versions that were trained on the same table revision or labels."""
    return version.info.get("digest"), version.info.get("labels")


def _first_tried(version: Version) -> int:
    """The first cut-off of the run that made a version, even if it had too little data for a version."""
    return int(version.info.get("schedule", {}).get("first_tried", version.as_of_ns))


def within_space(release: Release, cutoffs: list[int]) -> list[int]:
    """Return the cut-offs to train so that a run can stay in the release's vector space.

    A cut-off before the release's first version has no version to go on from, so it would start a new space. Such
    cut-offs are left out if the run that made the release tried them too, and found too little data.
    """
    first = release.versions[0]
    later = [cutoff for cutoff in cutoffs if cutoff >= first.as_of_ns]
    return later if later and _first_tried(first) <= cutoffs[0] else cutoffs


def with_resume_info(drafts: list[Version], rows: KnownRows, step: Step | None, first_tried: int) -> list[Version]:
    """Add to each draft what a later run needs to tell whether it is up to date."""
    schedule = {"every": step and step.to_json(), "first_tried": first_tried, "first_made": drafts[0].as_of_ns}
    return [
        replace(version, info=version.info | {"data": rows.digest(version.as_of_ns), "schedule": schedule})
        for version in drafts
    ]


def without_removed_keys(stale: Version, rows: KnownRows) -> Version:
    """Make a stale version the starting point of its replacement, without the keys whose rows are gone."""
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
