import csv

import pyarrow as pa
import pytest

from embedbank.errors import InputError
from embedbank.tables.export import write_table
from embedbank.tables.reading import read


@pytest.mark.parametrize("suffix", [".parquet", ".csv", ".tsv", ".jsonl"])
def test_an_export_reads_back_the_same(tmp_path, suffix):
    table = pa.table(
        {
            "id": ["007", "-7", None],
            "at": pa.array([10**18 + 900, 10**18, None], pa.timestamp("ns", "UTC")),
            "n": [2**53 + 1, -1, None],
            "cost": [-0.1, 1e-8, 2.0],
            "note": ["流量\t1", "x", 'a,"b"\nc'],
            "vector": pa.array([[0.5, -1.5], None, [1.0, 2.0]], pa.list_(pa.float32(), 2)),
        }
    )
    write_table([table[:1], table[1:]], path := tmp_path / "new" / f"out{suffix}")
    assert read(path, ids=["id"]).to_pydict() == table.to_pydict()


def test_a_spreadsheet_runs_nothing(tmp_path):
    risky = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1"]
    write_table(pa.table({"=name": pa.array([*risky, "a=b"]).dictionary_encode(), "n": [-1] * 7}), tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [["'=name", "n"], *([f"'{text}", "-1"] for text in risky), ["a=b", "-1"]]


def test_a_failed_export_leaves_the_old_file(tmp_path):
    def batches():
        yield pa.table({"a": [1]})
        raise InputError("bad row")

    (tmp_path / "a.csv").write_text("old")
    with pytest.raises(InputError, match="bad row"):
        write_table(batches(), tmp_path / "a.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    with pytest.raises(InputError, match="must end in one of"):
        write_table(pa.table({"a": [1]}), tmp_path / "a.doc")
