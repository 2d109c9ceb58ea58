"""What a suite measured, and the JSON file that keeps it."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Figure:
    """One measurement, beside a peer's where there is one.

    `target` is the least ratio to the peer that we aim for, and `limit` a bound on our own figure. `fell_short` says
    that our result was worse than the peer's, which misses the target at any speed. A `headline` is in the summary.
    """

    case: str
    ours: float
    peer: str = ""
    theirs: float | None = None
    unit: str = "s"
    higher_is_better: bool = False
    target: float | None = None
    limit: float | None = None
    fell_short: bool = False
    headline: bool = False
    note: str = ""

    @property
    def ratio(self) -> float | None:
        """How many times better than the peer we are."""
        if self.theirs is None:
            return None
        return self.ours / self.theirs if self.higher_is_better else self.theirs / self.ours

    @property
    def has_target(self) -> bool:
        return self.target is not None or self.limit is not None

    @property
    def missed(self) -> bool:
        if self.fell_short:
            return True
        if self.limit is not None:
            return self.ours < self.limit if self.higher_is_better else self.ours > self.limit
        return self.target is not None and (self.ratio or 0) < self.target


@dataclass
class SuiteResult:
    """`failures` has a line for each case that did not finish."""

    machine: str
    seconds: float = 0
    figures: list[Figure] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(self), indent=1, default=lambda scalar: scalar.item()))

    @classmethod
    def load(cls, path: Path) -> "SuiteResult":
        saved = json.loads(path.read_text())
        saved["figures"] = [Figure(**figure) for figure in saved["figures"]]
        return cls(**saved)
