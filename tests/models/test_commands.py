import json

import pandas as pd
import pytest
from typer.testing import CliRunner

from embedbank.cli import app
from tests.models import worlds


@pytest.fixture
def command(store):
    def run(*arguments):
        result = CliRunner().invoke(app, [*map(str, arguments), "--store", str(store.root)], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.stdout

    return run


def test_fit_predict_explain_and_report(store, command, tmp_path):
    labels, out = tmp_path / "labels.csv", tmp_path / "out.csv"
    worlds.tickets(store).to_csv(labels, index=False)
    roles = ["--target", "y", "--time", "time", "--horizon", "0", "--id", "user_id", "--table", "plans"]
    printed = command("fit", "m", labels, *roles, "--holdout", "2024-03-20", "--preset", "fast", "--param", "rounds=20")
    assert "2024-03-20" in printed
    assert "lift over baseline" in printed
    command("predict", "m", labels, "--out", out)
    assert pd.read_csv(out)["prediction"].to_numpy() == pytest.approx(store.model("m").predict(labels))
    assert "price" in [row["feature"] for row in command("explain", "m", "--json")]
    assert "contribution" in command("explain", "m", labels)
    assert command("report", "m@1", "--html", tmp_path / "m.html", "--json")["scored_on"] == "hold-out"
    assert "<svg" in (tmp_path / "m.html").read_text()
    assert [row["model"] for row in command("models", "--json")] == ["m"]


def test_telco_with_no_time_and_a_unique_id(command, shared):
    labels = shared / "raw" / "Telco-Customer-Churn.csv"
    report = command("fit", "telco", labels, "--target", "Churn", "--id", "customerID", "--preset", "fast", "--json")
    assert (report["scored_on"], report["scored"]) == ("validation", 7043)
    assert report["score"] >= 0.84
    assert any("'customerID' is not learned from" in note for note in report["notes"])
