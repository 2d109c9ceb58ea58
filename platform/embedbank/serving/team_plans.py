"""Resolving a team's features into a plan that reads only what the team was granted."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial

from embedbank.catalog.records import split_ref
from embedbank.embeddings.pins import open_release_by_number, split_release
from embedbank.embeddings.releases import Release
from embedbank.errors import ConflictError, InputError, NotFoundError, suggest
from embedbank.joins.plan import Plan
from embedbank.joins.resolve import Resolver
from embedbank.joins.untimed import check_untimed, missing_time
from embedbank.lifecycle.access import Team
from embedbank.serving.error_replies import hiding_names
from embedbank.storage.repository import Repository
from embedbank.tables.revisions import Table, revision_row


class TeamResolver(Resolver):
    """A resolver for which nothing exists but what a team may read.

    `releases` gives the release to read for a name, ahead of the team's pin and of the current release.

    Attributes:
        named: The kind and name of each table and embedding that the features name.
        releases: The release that each embedding's bare name stood for.
    """

    def __init__(
        self, store: Repository, team: Team, releases: Mapping[str, int], keys: Mapping[str, str], full_names: bool
    ) -> None:
        super().__init__(store, keys, full_names)
        self._team = team
        self._asked_releases = {**team.pins, **releases}
        self.named: dict[tuple[str, str], None] = {}
        self.releases: dict[str, int] = {}

    def find_release(self, ref: str) -> Release | None:
        stem, number = split_release(ref)
        name = split_ref(stem)[0]
        if not self._team.may_read("embedding", name):
            return None
        self.named["embedding", name] = None
        if ref == name:
            number = self._asked_releases.get(name)
        if number is None:
            release = super().find_release(ref)
        else:
            release = self._cache.get(
                (Release, name, number), partial(open_release_by_number, self._store, name, number)
            )
        if ref == name and release is not None and release.id is not None:
            self.releases[name] = release.id
        return release

    def find_table(self, ref: str) -> Table:
        """Never return None, for which `Resolver` would list all the store's names."""
        name = split_ref(split_release(ref)[0])[0]
        if self._team.may_read("embedding", name):
            raise InputError(f"{name!r} is an embedding. Here a table is needed.")
        self._require(name)
        table = super().find_table(ref)
        if table is None:
            raise NotFoundError(f"There is no table {ref!r}. Ask for {name!r} to get the current revision.")
        if ref != name and not _is_served(self._store, name, table.revision):
            raise NotFoundError(f"Table {name!r} was replaced after {ref}. Only later revisions are served.")
        self.named["table", name] = None
        return table

    def check_up_to_date(self, table: Table) -> None:
        with hiding_names(table.name):
            super().check_up_to_date(table)

    def _require(self, name: str) -> None:
        if not self._team.may_read("table", name):
            readable = [*self._team.names("table"), *self._team.names("embedding")]
            hint = suggest(name, readable) or " Ask its owner for a grant."
            raise NotFoundError(
                f"There is no table or embedding {name!r} that the team {self._team.name!r} may read.{hint}"
            )


def at_revisions(store: Repository, plan: Plan, revisions: Sequence[int]) -> Plan:
    """Return the plan with its tables at these revisions, so that all pieces of a training set see the same rows."""
    if list(revisions) == [table.revision for table in plan.tables]:
        return plan
    changed = ConflictError("A table that these features read was replaced after their plan was made. Start again.")
    saved = plan.to_json()
    if len(revisions) != len(saved["tables"]):
        raise changed
    for entry, revision in zip(saved["tables"], revisions, strict=True):
        if revision != entry["revision"] and not _is_served(store, entry["name"], revision):
            raise changed
        entry["revision"] = revision
    earlier = Plan.from_json(store, saved, current_tables=False)
    for table, columns in (read for join in earlier.features for read in join.reads):
        if not set(filter(None, columns)) <= set(table.schema.names):
            raise changed
    return earlier


def _is_served(store: Repository, name: str, revision: int) -> bool:
    """Revisions from before a table's last replace are not served: they may hold a former owner's rows."""
    with store.catalog.read() as db:
        current = revision_row(db, name)
    return current is not None and current.base <= revision <= current.number


def check_untimed_for_team(store: Repository, plan: Plan, dates: Collection[str]) -> None:
    """Like `check_untimed`, without naming the tables behind an encoder, which the team may not know of."""
    for release in plan.releases:
        if any(table.definition.time for table, _ in release.reads):
            raise missing_time(f"Embedding {release.name!r} is computed from timed rows", dates)
    check_untimed(store, plan, dates)
