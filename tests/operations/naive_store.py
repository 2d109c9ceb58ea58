"""The store's rules as plain lists and dictionaries. Nothing here imports embedbank."""

from dataclasses import dataclass, field


class Refused(Exception):
    pass


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    space: int
    day: int
    value: int


@dataclass(eq=False)
class Release:
    versions: list[Version]
    previous: "Release | None"
    witnesses: set[str]
    """The teams that have held a grant without a break since before it was made."""

    @property
    def chain(self):
        return [self, *self.previous.chain] if self.previous else [self]


@dataclass
class Table:
    """`batches` are all that came since it was last replaced. A row is a key, a day and a value."""

    revision: int
    batches: list[list[tuple]]
    appended: bool = False

    @property
    def rows(self):
        return [row for batch in self.batches for row in batch]

    def value(self, key, day):
        """The newest row by then; of several, the one that came last."""
        seen = [row for row in self.rows if row[0] == key and row[1] <= day]
        return sorted(seen, key=lambda row: row[1])[-1][2] if seen else None


@dataclass
class Moment:
    """What was in use after one step."""

    refs: set[str]
    releases: list[Release]


@dataclass
class NaiveStore:
    tables: dict[str, Table] = field(default_factory=dict)
    embeddings: dict[str, Release] = field(default_factory=dict)
    stored: set[str] = field(default_factory=set)
    """The revisions and versions that can be opened."""
    numbers: dict[str, int] = field(default_factory=dict)
    saved: dict[str, set[str]] = field(default_factory=dict)
    teams: set[str] = field(default_factory=set)
    owners: dict[str, str] = field(default_factory=dict)
    grants: set[tuple[str, str]] = field(default_factory=set)
    history: list[Moment] = field(default_factory=list)

    def write(self, name, rows, mode, owner, *, events):
        table = self.tables.get(name)
        if table is None or (mode == "replace" and (table.appended or table.batches != [rows])):
            handed_over = owner is not None and self.owners.get(name) not in (None, owner)
            require(not (handed_over and self.grantees(name) - {owner}))
            self.tables[name] = Table(self._next(name), [rows])
        elif mode is None:
            require(rows in table.batches)
        elif mode == "append" and (rows not in table.batches or (not events and self._changes(table, rows))):
            self.tables[name] = Table(self._next(name), [*table.batches, rows], appended=True)
        self._own(name, owner)

    @staticmethod
    def _changes(table, rows):
        longer = Table(0, [*table.batches, rows])
        return any(longer.value(key, day) != table.value(key, day) for key, day, _ in rows)

    def publish(self, name, day, value, space, force):
        """Returns whether the version was promoted."""
        current, number = self.embeddings.get(name), self._next(name)
        same = current is not None and space == "same"
        version = Version(name, number, current.versions[0].space if same else number, day, value)
        kept = [old for old in current.versions if old.day != day] if same else []
        release = Release(sorted([*kept, version], key=lambda one: one.day), current, self.grantees(name))
        if promoted := force or same or not self.grantees(name):
            self.embeddings[name] = release
        return promoted

    def rollback(self, name, force):
        require(name in self.embeddings and (previous := self.embeddings[name].previous))
        current = self.embeddings[name]
        same = previous.versions[0].space == current.versions[0].space
        require(force or same or self.grantees(name) <= current.witnesses)
        self.embeddings[name] = previous

    def vector(self, name, day):
        seen = [version.value for version in self.embeddings[name].versions if version.day <= day]
        return seen[-1] if seen else None

    def save(self, name):
        require(name in self.tables | self.embeddings)
        self.saved.setdefault(name, set()).update(self._current(name))

    def delete_saved(self, name):
        require(self.saved.pop(name, None))

    def delete(self, name):
        require(name not in self.saved and (self.tables.pop(name, None) or self.embeddings.pop(name, None)))
        self.stored -= self._stored(name)
        self.owners.pop(name, None)
        self.grants -= {(name, team) for team in self.teams}

    def add_team(self, team):
        require(team not in self.teams)
        self.teams.add(team)

    def remove_team(self, team):
        require(team in self.teams)
        self.teams.remove(team)
        self.owners = {name: owner for name, owner in self.owners.items() if owner != team}
        self.grants = {grant for grant in self.grants if grant[1] != team}

    def grant(self, name, team):
        require(team in self.teams and name in self.tables | self.embeddings)
        self.grants.add((name, team))

    def revoke(self, name, team):
        require((name, team) in self.grants and self.owners.get(name) != team)
        self.grants.remove((name, team))

    def set_owner(self, name, team):
        require(team in self.teams and name in self.tables | self.embeddings)
        self._own(name, team)

    def grantees(self, name):
        return {team for granted, team in self.grants if granted == name}

    def readable(self, team):
        return {name for name, who in [*self.owners.items(), *self.grants] if who == team}

    def note_moment(self):
        refs = set().union(*self.saved.values(), *map(self._current, self.tables))
        for name, release in self.embeddings.items():
            for one in release.chain:
                one.witnesses &= self.grantees(name)
            newest = max(version.number for version in release.versions)
            refs |= {ref for ref in self._stored(name) if int(ref.partition("@")[2]) > newest}
        self.history.append(Moment(refs, list(self.embeddings.values())))

    def gc(self, since, keep_releases):
        """Keep what was in use at the moment `since` or any later one. Returns what went."""
        needed, kept = set(), []
        for moment in self.history[since:]:
            needed |= moment.refs
            for release in moment.releases:
                kept += release.chain if keep_releases is None else release.chain[: keep_releases + 1]
        for release in kept:
            needed |= {f"{version.name}@{version.number}" for version in release.versions}
            if release.previous not in kept:
                release.previous = None
        removed = self.stored - needed
        self.stored -= removed
        return removed

    def _current(self, name):
        if name in self.tables:
            return {f"{name}@{self.tables[name].revision}"}
        return {f"{name}@{version.number}" for version in self.embeddings[name].versions}

    def _stored(self, name):
        return {ref for ref in self.stored if ref.startswith(f"{name}@")}

    def _next(self, name):
        self.numbers[name] = self.numbers.get(name, 0) + 1
        self.stored.add(f"{name}@{self.numbers[name]}")
        return self.numbers[name]

    def _own(self, name, owner):
        if owner is not None:
            self.owners[name] = owner


def require(condition):
    if not condition:
        raise Refused
