"""No value changes on its way from a typed source into a table."""

from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from embedbank.errors import InputError
from embedbank.tables.reading import read
from embedbank.tables.times import duration

FAR = datetime(9999, 12, 31)
FINE = pd.Timestamp("2024-01-02 00:00:00.000000900")
CUT = pd.cut([1, np.nan], [0, 2, 9])

COLUMNS = {
    "cents": ([Decimal("19.99"), None], [19.99, None]),
    "tiny decimals": (pa.array([Decimal("1e-12"), Decimal(0)], pa.decimal128(38, 18)), [1e-12, 0]),
    "long decimals": (pa.array([10**19, 1], pa.decimal128(20, 0)), [str(10**19), "1"]),
    "unsigned": (np.array([2**64 - 1, 1], np.uint64), [2**64 - 1, 1]),
    "far times": ([FAR, None], [FAR, None]),
    "a date before a time": (
        [date(2024, 1, 2), datetime(2024, 1, 2, 9)],
        [datetime(2024, 1, 2), datetime(2024, 1, 2, 9)],
    ),
    "nanoseconds": ([FINE, pd.NaT], [FINE, None]),
    "short durations": ([pd.Timedelta(900), None], [pd.Timedelta(900), None]),
    "pd.cut in Arrow": (pa.array(pd.cut([1, 5], [0, 2, 9])), ["(0, 2]", "(2, 9]"]),
    "pd.cut": (pd.Series(CUT), ["(0, 2]", None]),
    "intervals": (pd.Series(pd.arrays.IntervalArray.from_breaks([0, 2, 9])), ["(0, 2]", "(2, 9]"]),
    "periods": (pd.Series(pd.PeriodIndex(["2024-01", None], freq="M")), ["2024-01", None]),
    "Int128": (pl.Series([5, None], dtype=pl.Int128), [5, None]),
    "UInt128": (pl.Series([2**127, 1], dtype=pl.UInt128), [str(2**127), "1"]),
    "Float16": (pl.Series([0.5, None], dtype=pl.Float16), [0.5, None]),
    "Enum": (pl.Series(["a", None], dtype=pl.Enum(["b", "a"])), ["a", None]),
    "Object": (pl.Series(["a", "b"], dtype=pl.Object), ["a", "b"]),
    "lists of categories": (pl.Series([["a"], []], dtype=pl.List(pl.Categorical)), [["a"], []]),
    "arrays of text": (pl.Series([["a"], ["b"]], dtype=pl.Array(pl.String, 1)), [["a"], ["b"]]),
    "streamed structs": (pa.chunked_array(pl.Series([{"b": ["x"], "c": b"y"}, None])), [{"b": ["x"], "c": b"y"}, None]),
    "JSON": (pa.array(["{}", None], pa.json_()), ["{}", None]),
    "tensors": (pa.FixedShapeTensorArray.from_numpy_ndarray(np.eye(2)), [[1, 0], [0, 1]]),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_keeps_its_values(store, name):
    column, expected = COLUMNS[name]
    rows = {"id": [2, 1], "x": column}
    store.add_features("f", pl.DataFrame(rows) if isinstance(column, pl.Series) else rows, key="id")
    assert store.training_set({"id": [2, 1]}, features=["f:x"]).to_arrow()["x"].to_pylist() == expected


def test_every_price_is_the_nearest_float():
    prices = [Decimal(cents).scaleb(-2) for cents in range(10_000)]
    assert read({"x": prices})["x"].to_pylist() == list(map(float, prices))
    assert (
        read({"x": [Decimal("0.12345678901234567890")]}, types={"x": "text"})["x"][0].as_py()
        == "0.12345678901234567890"
    )


@pytest.mark.parametrize("times", [[FAR, datetime(1, 1, 1), datetime(2024, 1, 2, 0, 0, 0, 7)], [FINE]])
def test_int96_times(tmp_path, times):
    pq.write_table(read({"x": times}), tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert read(tmp_path / "a.parquet")["x"].to_pylist() == times


def test_long_ids_in_a_later_file(store, tmp_path):
    for number, key in enumerate([1, 10**19]):
        pq.write_table(
            pa.table({"id": pa.array([key], pa.decimal128(20, 0)), "x": [1]}), tmp_path / f"{number}.parquet"
        )
    assert read(tmp_path / "*.parquet", ids=["id"])["id"].to_pylist() == ["1", str(10**19)]


def test_null_values_hold_among_typed_numbers():
    rows = read({"a": [-999, 1], "b": [-999.0, 0.5], "c": ["?", "x"]}, null_values=[-999, "?"])
    assert rows.to_pydict() == {"a": [None, 1], "b": [None, 0.5], "c": [None, "x"]}


def test_text_inside_json_objects_stays_text(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"x": {"code": "01-02-03", "at": "2024-01-02T09:00:00+09:00", "n": 1}}\n')
    assert read(tmp_path / "a.jsonl")["x"].to_pylist() == [
        {"code": "01-02-03", "at": "2024-01-02T09:00:00+09:00", "n": 1}
    ]


@pytest.mark.parametrize(
    ("column", "options"),
    [
        ([2, 0], {"types": {"x": "boolean"}}),
        ([1.5], {"types": {"x": "integer"}}),
        ([2**53 + 1], {"types": {"x": "float"}}),
        ([date(9999, 12, 31)], {"times": ["x"]}),
        (pa.array([FAR]), {"times": ["x"]}),
        (np.array([2**63 + 5], np.uint64), {"times": ["x"], "time_format": "ns"}),
        ([datetime(2024, 1, 2), datetime(2024, 1, 2, tzinfo=UTC)], {}),
        ([datetime(2024, 1, 2), 7], {}),
        (pl.Series([[1]], dtype=pl.List(pl.Int128)), {}),
    ],
)
def test_a_cast_that_would_change_a_value_is_refused(column, options):
    with pytest.raises(InputError, match="column 'x'"):
        read({"x": column}, **options)


@pytest.mark.parametrize("length", [np.timedelta64(220_000, "D"), np.timedelta64(1, "M"), np.timedelta64("NaT", "s")])
def test_a_numpy_duration_does_not_wrap(length):
    with pytest.raises(InputError, match="duration"):
        duration(length)
    assert duration(np.timedelta64(2, "W")) == duration("14d")


def test_a_feast_view_s_folders_take_its_declared_types(store, tmp_path):
    from feast import Entity, FeatureStore, FeatureView, Field, FileSource, ValueType
    from feast.types import Int64, UnixTimestamp

    rows = {"shop": ["007", "7"], "size": [1, 2], "t": [datetime(2024, 1, 2)] * 2, "until": [FAR] * 2}
    pq.write_to_dataset(pa.table(rows), tmp_path / "s", ["shop", "size"], use_deprecated_int96_timestamps=True)
    shop = Entity(name="shop", value_type=ValueType.STRING)
    source = FileSource(name="f", path=str(tmp_path / "s"), timestamp_field="t")
    schema = [Field(name="size", dtype=Int64), Field(name="until", dtype=UnixTimestamp)]
    FeatureStore(str(store.root)).apply(
        [shop, FeatureView(name="shops", entities=[shop], schema=schema, source=source)]
    )
    found = store.training_set({"shop": ["7", "007"]}, at="2024-02-01", features=["shops:*"]).to_arrow()
    assert found.select(["size", "until"]).to_pydict() == {"size": [2, 1], "until": [FAR, FAR]}
