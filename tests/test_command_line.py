import json
import subprocess
import sys

import pandas as pd
import pytest

import embedbank as eb
from embedbank.cli import main

HEAVY = ("feast", "torch", "xgboost", "shap", "faiss", "sklearn", "duckdb", "numba", "pandas")


@pytest.fixture
def embedbank(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        with pytest.raises(SystemExit) as exit:
            main(list(words))
        printed = capsys.readouterr()
        assert exit.value.code == status, printed.err
        return printed.err if status else json.loads(printed.out) if "--json" in words else printed.out

    return run


def loaded_by(code):
    report = "import sys, atexit; atexit.register(lambda: print(*sys.modules)); "
    return set(subprocess.run([sys.executable, "-c", report + code], capture_output=True, text=True).stdout.split())


def test_help_and_opening_a_store_load_no_heavy_library(store):
    helped = loaded_by("from embedbank.cli import main; main(['--help'])")
    opened = loaded_by(f"import embedbank; embedbank.Store({str(store.root)!r}).tables()")
    assert "embedbank.cli" in helped
    assert "embedbank.store" in opened
    assert not helped & {*HEAVY, "numpy", "sqlalchemy"}
    assert not opened & set(HEAVY)


def test_from_files_to_a_saved_training_set(embedbank, tmp_path):
    (tmp_path / "usage.csv").write_text("user;day;minutes\n1;01.02.2024;10\n1;13.02.2024;?\n2;14.02.2024;30\n")
    (tmp_path / "labels.csv").write_text("buyer,time\n1,2024-02-05\n2,2024-02-05\n")
    embedbank("init", "feature_repo")
    reading = ["--time", "day", "--null", "?", "--time-format", "%d.%m.%Y"]
    assert embedbank("add-features", "usage", "usage.csv", "--key", "user", *reading, "--json")["rows"] == 3
    embedbank("add-events", "calls", "usage.csv", "--id", "user", *reading)
    assert [table["table"] for table in embedbank("tables", "--json")] == ["calls", "usage"]

    asked = [
        "labels.csv",
        "--time",
        "time",
        "--map",
        "user=buyer",
        "-f",
        "usage:*",
        "-f",
        "{window: calls, by: user, name: n}",
    ]
    assert [(row["minutes"], row["n"]) for row in embedbank("training-set", *asked, "--json")] == [(10, 1), (None, 0)]
    assert "2 rows written to first@1" in embedbank("training-set", *asked, "--save", "first")
    embedbank("saved", "first", "--rebuild", "--out", "again.csv")
    assert pd.read_csv("again.csv")["n"].tolist() == [1, 0]
    assert embedbank("snapshot", "-f", "usage", "--at", "2024-02-10", "--json") == [{"user": 1, "minutes": 10}]

    assert "training set first@1 reads 'usage'" in embedbank("delete", "table", "usage", status=1)
    embedbank("delete", "training-set", "first")
    embedbank("delete", "table", "usage")
    assert "no table or embedding 'usage'" in embedbank("snapshot", "-f", "usage", status=1)


def test_an_error_is_one_message_without_a_traceback(embedbank):
    assert embedbank("tables", status=1).startswith("Error: ")


def test_the_starter_pipeline_runs_as_it_is(embedbank):
    words = embedbank("init", "my store", "--json")["next"]
    assert words == "embedbank run 'my store/pipeline.yaml' --store 'my store'"
    printed = embedbank(
        "run", "my store/pipeline.yaml", "--store", "my store", "--set", "models.churn.embedding_mode=off"
    )
    assert all(part in printed for part in ("Results", "simulated", "Sample neighbours", "What to try next"))
    assert eb.Store("my store").model("churn").report.scored_on == "hold-out"
