"""What an erasure reports."""

from dataclasses import dataclass, field
from datetime import datetime


@dataclass(frozen=True)
class Place:
    """A revision, version, saved training set or model, and the number of its rows or parameters that had a key."""

    kind: str
    ref: str
    rows: int


@dataclass(frozen=True, repr=False, kw_only=True)
class Receipt:
    """The record of an erasure. It holds no erased key.

    Attributes:
        id: The erasure's ID, which stays the same when it is replayed. None for a dry run.
        erased_at: When the keys were erased. None for a dry run.
        columns: The names of the columns that they were erased from.
        keys: How many keys were given.
        places: What held them, each with its `kind`, `ref` and number of `rows`.
        hashes: For each column, the one-way hashes by which the store keeps the keys out, and replays the erasure.
        linked: For each other ID column, such as a ticket's, the values that only the erased rows had.
        notes: What was not erased, and what is left for you to do.
    """

    id: str | None
    erased_at: datetime | None
    columns: list[str]
    keys: int
    places: list[Place]
    hashes: dict[str, list[str]]
    linked: dict[str, list[int | str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def title(self) -> str:
        """One line that says what was erased."""
        keys = f"{self.keys:,} key{'s' * (self.keys != 1)} of {' and '.join(self.columns)}"
        return f"Dry run: would erase {keys}" if self.id is None else f"Erasure {self.id}: erased {keys}"

    def __repr__(self) -> str:
        places = [f"  {place.kind.replace('_', ' ')} {place.ref}: {place.rows:,}" for place in self.places]
        notes = [f"Note: {note}" for note in self.notes]
        return "\n".join([self.title, *(places or ["  Nothing held them."]), *notes])
