"""Real support queries, bug titles and incidents, which are read from ../shared/data."""

import numpy as np
import pandas as pd

from benchmarks import PROJECT
from benchmarks.workloads.tasks import Task

FOLDER = PROJECT.parent / "shared" / "data" / "raw" / "tickets"


def banking_queries() -> pd.DataFrame:
    return pd.read_parquet(FOLDER / "banking77.parquet")


def hadoop_bugs(count: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The first bugs in order of time, and the pairs of `duplicate` and earlier `original` among them."""
    bugs = pd.read_parquet(FOLDER / "hadoop.parquet").sort_values(["created", "issue_id"], ignore_index=True)[:count]
    links = pd.read_parquet(FOLDER / "hadoop_duplicates.parquet")
    positions = links.apply(pd.Index(bugs.issue_id).get_indexer).to_numpy()
    pairs = np.unique(np.sort(positions[(positions >= 0).all(axis=1)], axis=1), axis=0)
    return bugs[["issue_id", "created", "summary"]], pd.DataFrame(pairs, columns=["original", "duplicate"])


def incidents(step: int) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """Every `step`-th ticket that closed before May and that opened after, with its closing code `y`, and their IDs."""
    task = Task.load("incident_code")
    closed, new = (pd.read_parquet(task.file(name))[::step] for name in ("train", "test"))
    return closed.assign(ticket=range(len(closed))).reset_index(drop=True), new, task.ids


def help_desk(count: int, texts: pd.Series) -> pd.DataFrame:
    """Tickets with these real texts, in turn, and a simulated customer, channel and time."""
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "ticket": range(count),
            "customer": random.integers(count // 5, size=count),
            "opened": pd.date_range("2024-01-01", periods=count, freq="5min"),
            "text": np.resize(texts.to_numpy(), count),
            "channel": random.choice(["mail", "phone", "chat", "branch"], count),
        }
    )
