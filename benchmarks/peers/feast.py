"""Feast with nothing of embedbank's: its DuckDB offline store and its SQLite online store, on a store's own views."""

import sys
from contextlib import AbstractContextManager, redirect_stdout
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import yaml

from benchmarks.servers import serving
from benchmarks.timing import Job

OFFLINE_SETTINGS = "feature_store.stock.yaml"
ONLINE_SETTINGS = "sqlite.yaml"


def client(store: Path, settings: str) -> Any:
    from feast import FeatureStore

    return FeatureStore(str(store), fs_yaml_file=store / settings)


def training_set(store: Path, labels: Path, features: list[str]) -> Job:
    feast = client(store, OFFLINE_SETTINGS)

    def job() -> pa.Table:
        rows = pd.read_parquet(labels).rename(columns={"time": "event_timestamp"})
        return feast.get_historical_features(rows, features).to_arrow().rename_columns({"event_timestamp": "time"})

    return job


def materialize(store: Path, view: str) -> None:
    """Set up a SQLite online store, with the registry cached for ten minutes, and fill it."""
    settings = yaml.safe_load((store / OFFLINE_SETTINGS).read_text())
    settings["online_store"] = {"type": "sqlite", "path": "online.db"}
    settings["registry"]["cache_ttl_seconds"] = 600
    (store / ONLINE_SETTINGS).write_text(yaml.safe_dump(settings))
    feast = client(store, ONLINE_SETTINGS)
    with redirect_stdout(None):
        feast.apply(feast.list_feature_views())
        feast.refresh_registry()
        feast.materialize(datetime(2020, 1, 1, tzinfo=UTC), datetime.now(UTC), [view])


def server(store: Path) -> AbstractContextManager[str]:
    command = [Path(sys.executable).with_name("feast"), "-c", store, "-f", store / ONLINE_SETTINGS, "serve"]
    return serving([*command, "--no-access-log", "--registry_ttl_sec", "600"], "/health")
