"""A model reads rows as its labels were read, or refuses them, in every interface."""

import json
import tracemalloc
from datetime import date, datetime

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import embedbank as eb
from embedbank.cli import app
from embedbank.learning.predictions import UnknownCategoryWarning
from tests.models import worlds
from tests.models.worlds import QUICK, TIMED

ROW = {"user": "007", "plan": "pro", "price": 1.5, "paid": True, "signup": "2023-02-03", "time": "2024-03-04T00:30"}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """The model `m`, from a French file in which every column matters."""
    folder, random = tmp_path_factory.mktemp("inputs"), np.random.default_rng(0)
    time = worlds.moments(random, 900)
    labels = pd.DataFrame(
        {
            "user": random.choice(["007", "7", "x"], 900),
            "plan": random.choice(["free", "pro"], 900),
            "price": random.uniform(0, 3, 900).round(2),
            "paid": random.random(900) < 0.5,
            "signup": (time - pd.to_timedelta(random.uniform(0, 700, 900), "D")).normalize(),
            "checked": time,
            "time": time,
        }
    )
    age = (labels["time"] - labels["signup"]).dt.days / 200
    labels["y"] = labels["price"] + age + labels["paid"] + (labels["user"] == "7") + (labels["plan"] == "pro")
    labels.loc[:20, "price"] = None
    labels.to_csv(folder / "l.csv", index=False, sep=";", decimal=",", na_rep="-999", date_format="%d/%m/%Y %H:%M")
    store = eb.Store.create(folder / "store")
    reading = {"timezone": "Europe/Paris", "null_values": "-999", "ignore": "checked"}
    store.fit("m", folder / "l.csv", **TIMED, ids="user", models="linear", preset="fast", **reading)
    return store


@pytest.fixture(scope="module")
def model(store):
    return store.model("m")


def without(name, row=ROW):
    return {column: value for column, value in row.items() if column != name}


def test_it_says_what_it_takes(model):
    described = {column.name: (column.type, column.categories) for column in model.signature.columns}
    assert described == {
        "user": ("id", None),
        "plan": ("category", ["free", "pro"]),
        "price": ("number", None),
        "paid": ("boolean", None),
        "signup": ("time", None),
        "time": ("time", None),
    }
    assert "checked" not in json.dumps(model.signature.to_json())


@pytest.mark.parametrize(
    "spelling",
    [
        {"signup": "03/02/2023", "time": "04/03/2024 00:30"},
        {"signup": date(2023, 2, 3), "time": datetime(2024, 3, 4, 0, 30)},
        {"signup": "2023-02-02T23:00Z", "time": pd.Timestamp("2024-03-04 08:30", tz="Asia/Tokyo")},
        {"price": "1,5", "paid": "yes", "note": {"any": ["thing"]}},
        {"paid": 1},
    ],
)
def test_every_spelling_of_a_row_is_that_row(model, spelling):
    expected = model.predict([ROW])
    assert expected == pytest.approx(1.5 + 395 / 200 + 2, abs=0.3)
    assert model.predict([ROW | spelling]) == pytest.approx(expected, abs=1e-6)
    assert model.predict(pd.DataFrame([ROW | spelling])) == pytest.approx(expected, abs=1e-6)


def test_a_file_too_short_to_show_its_formats_is_read_as_the_labels_were(model, tmp_path):
    (tmp_path / "r.csv").write_text(
        "User;plan;price;paid;signup;Time\n007;pro;1,500;true;03/02/2023;04/03/2024 00:30\n"
    )
    assert model.predict(tmp_path / "r.csv") == pytest.approx(model.predict([ROW]), abs=1e-6)


def test_the_labels_null_marker_is_null_as_text_and_as_a_number(model):
    gap, text, number = (model.predict([ROW | {"price": price}]) for price in (None, "-999", -999))
    assert gap == text == number


def test_booleans_meet_labels_that_spelt_them_as_text(tmp_path):
    paid = np.resize(["True", "False"], 100)
    model = eb.Store.create(tmp_path / "s").fit("m", {"paid": paid, "y": paid == "True"}, target="y", models="linear")
    assert model.predict({"paid": [True, False]}).tolist() == model.predict({"paid": ["True", "False"]}).tolist()


def test_labels_without_a_zone_keep_their_clock_times(tmp_path):
    days = pd.date_range("2024-01-01", periods=100, freq="h")
    labels = pd.DataFrame({"seen": days, "y": np.arange(100.0)})
    model = eb.Store.create(tmp_path / "s").fit("m", labels, target="y", timezone="Asia/Tokyo", models="linear")
    for seen in (days[50], "2024-01-03 02:00", "2024-01-02T17:00Z"):
        assert model.predict([{"seen": seen}]) == pytest.approx(50, abs=1)


@pytest.mark.parametrize(
    "change",
    [
        {"user": [1]},
        {"user": 1.5},
        {"plan": {"a": 1}},
        {"price": "cheap"},
        {"price": date(2024, 1, 1)},
        {"price": [[1.0]]},
        {"paid": 2},
        {"signup": 20230203},
        {"signup": "12/31/2023"},
        {"signup": True},
        {"time": None},
        {"time": ["2024-03-04"]},
    ],
)
def test_a_value_of_another_type_is_refused_by_its_column(model, change):
    for rows in ([ROW | change], {name: [value] for name, value in (ROW | change).items()}):
        with pytest.raises(eb.InputError, match=repr(*change)):
            model.predict(rows)


@pytest.mark.parametrize("verb", ["predict", "predict_table", "explain"])
def test_a_row_that_lacks_a_field_or_misnames_its_time_is_refused(model, verb):
    ask = getattr(model, verb)
    for name in ("price", "time"):
        with pytest.raises(eb.InputError, match=f"Row 2 has no field '{name}'"):
            ask([ROW, without(name)])
    with pytest.raises(eb.InputError, match="no column 'user'"):
        ask([{}])
    for other in ({"date": "2024-03-04"}, {"d": date(2024, 3, 4)}, {"ts": 1709510400}, {"x": "4 March 2024"}):
        for rows in ([without("time") | other], pd.DataFrame([without("time") | other])):
            with pytest.raises(eb.InputError, match="looks like a time"):
                ask(rows)
            assert len(ask(rows, at="now")) == 1
    with pytest.raises(eb.InputError, match="'index' looks like a time"):
        ask(pd.DataFrame([without("time")], index=pd.DatetimeIndex(["2024-03-04"])))


def test_rows_without_a_time_are_asked_now_or_at(model):
    row = without("time") | {"checked": "2024-01-01", "days": 3}
    assert model.predict([row], at=ROW["time"]) == model.predict([ROW])
    assert model.predict([row]) == pytest.approx(model.predict([ROW | {"time": pd.Timestamp.now("UTC")}]), abs=1e-4)
    with pytest.raises(eb.InputError, match="their own time"):
        model.predict([ROW], at="now")


def test_an_empty_row_is_scored_if_the_model_needs_no_column(tmp_path):
    time = pd.date_range("2024-01-01", periods=400, freq="3h")
    labels = pd.DataFrame({"time": time, "y": time.hour / 1.0})
    model = eb.Store.create(tmp_path / "s").fit("m", labels, **TIMED, task="regression", models="baseline", **QUICK)
    assert model.predict([{}, {}], at="2024-03-01T21:00") == pytest.approx([21, 21], abs=1)
    assert len(model.predict_table([{}])) == 1


def test_unknown_values_are_reported(model):
    rows = [ROW, ROW | {"plan": "gold", "user": 8}, ROW | {"plan": None, "user": None}]
    assert model.predictions(rows).unknown == {"plan": ["gold"], "user": ["8"]}
    assert model.predictions(rows[::2]).unknown == {}
    with pytest.warns(UnknownCategoryWarning, match=r"\['gold'\] in 'plan'") as caught:
        model.predict(rows)
    assert caught[0].filename == __file__


def test_memory_follows_the_inputs_and_not_the_other_fields(model):
    rows = [without("time") | {f"k{number}": 1} for number in range(3000)]
    model.predict(rows[:1])
    tracemalloc.start()
    model.predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000_000  # A list for each field would take 72 MB.


def test_the_command_line_describes_inputs_and_notes_unknown_values(store, tmp_path):
    def run(*arguments):
        return CliRunner().invoke(app, [*map(str, arguments), "--store", str(store.root)], catch_exceptions=False)

    assert all(part in run("inputs", "m").stdout for part in ("predicts y", "free, pro", "Europe/Paris"))
    (tmp_path / "r.jsonl").write_text(json.dumps(without("time") | {"plan": "gold"}))
    for verb in ("predict", "explain"):
        result = run(verb, "m", tmp_path / "r.jsonl", "--at", "2024-03-04", "--json")
        assert len(json.loads(result.stdout)) == 1
        assert "['gold'] in 'plan'" in result.stderr
