"""Small YAML, JSON and SQL that would cost much, or that the libraries under them fail on."""

from datetime import timedelta

import pytest

import embedbank as eb
from embedbank.cli.options import parse_value
from embedbank.documents import load_yaml
from tests.sharing.served import in_process

DOUBLED = "[&a0 [x, x]" + "".join(f", &a{n} [*a{n - 1}, *a{n - 1}, *a{n - 1}, *a{n - 1}]" for n in range(1, 16)) + "]"
MERGED = "[&m0 {a: 1}" + "".join(f", &m{n} {{<<: [{', '.join([f'*m{n - 1}'] * 30)}]}}" for n in range(1, 9)) + "]"
CHAINED = "[&c0 []" + "".join(f", &c{n} [*c{n - 1}]" for n in range(1, 30)) + "]"
FAULTS = {
    "aliases in a value": (f"{{a: {DOUBLED}}}", "over 50,000 values"),
    "aliases in a key": (f"{{? {DOUBLED} : 1}}", "over 50,000 values"),
    "merges": (f"{{a: {MERGED}}}", "over 50,000 values"),
    "aliases of long text": (f"{{a: &t {'x' * 2000}, b: [{'*t, ' * 600}]}}", "or 1 MB"),
    "depth": ("{a: " + "[" * 200 + "]" * 200 + "}", "nests over 20"),
    "depth through aliases": (f"{{a: {CHAINED}}}", "nests over 20"),
    "a loop": ("{a: &a [*a]}", "inside its own anchor"),
    "size": ("{a: " + " " * 2**20 + "}", "over 1 MB"),
    "a number in base 60": ("{a: 1" + ":1" * 1000 + "}", "too long for a number"),
    "a bad boolean": ("{a: !!bool abc}", "'abc' is not a valid bool"),
    "a bad time": ("{a: !!timestamp soon}", "'soon' is not a valid timestamp"),
    "a bad date": ("{a: 2024-13-01}", "'2024-13-01' is not a valid timestamp"),
    "an empty number": ("{a: !!int ''}", "not a valid int"),
    "a Python tag": ("{a: !!python/name:os.getcwd ''}", "tag .* is unknown"),
}


def as_pipeline(store, text):
    (path := store.root / "pipeline.yaml").write_text(text)
    eb.run(path, store)


def as_settings(store, text):
    (store.root / "embedbank.yaml").write_text(text)
    eb.Store(store.root)


def as_feast_settings(store, text):
    (store.root / "feature_store.yaml").write_text(text)
    eb.Store(store.root).publish("user", [1], [[1.0]], key="user_id")


def as_feature(store, text):
    store.online({"user": [1]}, [text])


def as_option(_, text):
    parse_value(text)


@pytest.mark.parametrize("read", [as_pipeline, as_settings, as_feast_settings, as_feature, as_option])
def test_every_reader_of_yaml_has_the_same_limits(store, read):
    for text, message in FAULTS.values():
        with pytest.raises(eb.InputError, match=message):
            read(store, text)


def test_aliases_and_merges_within_the_limits_work():
    text = "base: &base {dim: 8, mode: off}\nuser: {<<: *base, dim: 16}"
    assert load_yaml(text, "text") == {"base": {"dim": 8, "mode": "off"}, "user": {"dim": 16, "mode": "off"}}
    assert load_yaml(text, "text", as_feast=True)["user"]["mode"] is False


def test_a_body_may_hold_a_million_values_and_punctuation_in_text_is_none(store):
    key = store.add_team("ads")
    store.publish("user", ["a"], [[1.0]], key="user_id", owner="ads")

    async def scenario(http):
        lists = await http.post("/v1/embeddings/user/neighbours", json={"keys": ["a"], "where": {"x": [[]] * 600_000}})
        commas = await http.post("/v1/embeddings/user/lookup", json={"keys": ['\\",' + "," * 1_100_000]})
        fields = await http.post("/v1/embeddings/user/lookup", json=dict.fromkeys(map(str, range(30_000)), 0))
        assert (lists.status_code, commas.status_code, fields.status_code) == (413, 200, 422)
        assert "1,000,000 values" in lists.json()["detail"]
        assert "30,001 wrong fields" in fields.json()["detail"]

    in_process(store, key, scenario)


def run_query(store, column):
    as_pipeline(store, f'tables: {{a: {{query: "select 1 as k, {column} as v", key: k}}}}')


def test_an_interval_is_a_duration(store):
    run_query(store, "timestamp '2024-03-02 06:00' - timestamp '2024-03-01'")
    assert store.online({"k": [1]}, ["a:v"]).to_arrow()["v"].to_pylist() == [timedelta(hours=30)]


def test_a_time_past_2262_is_kept_as_a_feature(store):
    run_query(store, "timestamp '9999-12-31'")
    assert store.online({"k": [1]}, ["a:v"]).to_arrow()["v"][0].as_py().year == 9999


@pytest.mark.parametrize("column", ["interval 1 month", "[interval 1 day]", "union_value(n := 1)"])
def test_a_type_that_cannot_be_stored_is_refused_by_its_column(store, column):
    with pytest.raises(eb.InputError, match="column 'v'"):
        run_query(store, column)
    assert store.tables() == []
