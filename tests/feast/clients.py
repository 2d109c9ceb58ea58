"""A small store, and the ways in which Feast users reach it."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from feast import FeatureStore


def day(number):
    return pd.Timestamp("2024-01-01", tz="UTC") + pd.Timedelta(days=number - 1)


def usage(users, days, minutes):
    return pd.DataFrame({"user_id": users, "day": [day(number) for number in days], "minutes": minutes})


def asked(users, days):
    return pd.DataFrame({"user_id": users, "event_timestamp": [day(number) for number in days]})


def fill(store):
    """User 2 is in the first version only, and user 3 in the second only."""
    store.add_features("usage", usage([1, 1, 2], [1, 5, 1], [10.0, 50.0, 20.0]), key="user_id", time="day")
    store.publish("user", [1, 2], [[0.1, 1e-8], [2, 2]], key="user_id", as_of=day(1), owner="growth")
    store.publish("user", [1, 3], [[1, 1], [3, 3]], as_of=day(5), space="same")
    return store


def stock(root):
    return FeatureStore(str(root), fs_yaml_file=Path(root) / "feature_store.stock.yaml")


def materialized(root):
    """A stock client that has copied the store into Feast's SQLite online store."""
    path = Path(root) / "feature_store.stock.yaml"
    path.write_text(path.read_text().replace("online_store: null", "online_store: {type: sqlite, path: online.db}"))
    feast(root, "-f", path, "apply")
    stock(root).materialize(day(0), day(9))
    return stock(root)


def plugged(root):
    return FeatureStore(str(root))


def plain(values):
    return [value.tolist() if isinstance(value, np.ndarray) else value for value in values]


def history(client, rows, features, **options):
    """Each feature's values, in the order of `rows`, which a stock client does not keep."""
    job = client.get_historical_features(rows.assign(position=range(len(rows))), features, **options)
    return job.to_arrow().sort_by("position").drop_columns([*rows.columns, "position"]).to_pydict()


def minutes(client, user=1, at=9):
    return history(client, asked([user], [at]), ["usage:minutes"])["minutes"][0]


def python(code, *arguments, **options):
    """Run code in a process of its own, and return what it printed."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def feast(root, *arguments):
    """Run Feast's command line in this process, and undo what it does to the interpreter."""
    from click.testing import CliRunner
    from feast.cli.cli import cli

    folder, path, bytecode = Path.cwd(), list(sys.path), sys.dont_write_bytecode
    try:
        return CliRunner().invoke(cli, ["-c", str(root), *map(str, arguments)], catch_exceptions=False).output
    finally:
        os.chdir(folder)
        sys.path[:], sys.dont_write_bytecode = path, bytecode
        for file in Path(root).glob("*.py"):
            sys.modules.pop(file.stem, None)


def contents(root):
    return {path: path.read_bytes() for path in Path(root).rglob("*") if path.is_file()}
