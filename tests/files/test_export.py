import csv
import json
import random

import numpy as np
import pyarrow as pa
import pytest

import embedbank as eb
from embedbank.errors import InputError
from embedbank.tables.exporting.files import write_table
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


AWKWARD = [
    "@bob", "-abc", "+33 6", "=1+1", "'quoted", "'=x", "''@", "'", "-5", "'-5", "007", "7", "1.10", "1,5", "true", "NA",
    "", " ", " a ", "\t=1", 'say "hi"', "a,b", "a\tb", "two\nlines", "a\r\nb", "Total", "[deleted]", "1.2E+15", "流量",
]  # fmt: skip
KINDS = [
    (pa.string(), AWKWARD),
    (pa.string(), ["7", "12"]),
    (pa.string(), ["true", "NA", ""]),
    (pa.int64(), [0, -1, 2**53 + 1, -(2**63)]),
    (pa.float64(), [1.234, -0.1, 2.0, 1e-300, 1e22, float("inf")]),
    (pa.bool_(), [True, False]),
    (pa.timestamp("ns", "UTC"), [0, 10**18 + 900, -(10**17)]),
    (pa.list_(pa.float64()), [[], [0.5], [1.0, -1e-8], [None, 2.5]]),
    (pa.list_(pa.int64()), [[1, 2**53 + 1], []]),
    (pa.list_(pa.string()), [["007", "a,b"], ['"'], ["7"], []]),
]


@pytest.mark.parametrize("suffix", [".parquet", ".csv", ".tsv", ".jsonl"])
def test_random_tables_read_back_the_same(tmp_path, suffix):
    rng = random.Random(0)
    for _ in range(25):
        names = ["id", *rng.sample(["a", "b c", "=d", "x,y", "流量", 'q"'], rng.randint(1, 4))]
        rng.shuffle(names)
        if not {"a", "b c", "流量"} & set(names):
            names.append("last")
        count = rng.randint(1, 6)
        kinds = rng.choices(KINDS, k=len(names))
        table = pa.table([pa.array(rng.choices([*pool, None], k=count), kind) for kind, pool in kinds], names)
        write_table([table[:2], table[2:]], path := tmp_path / f"out{suffix}")
        assert read(path).to_pydict() == table.to_pydict(), path.read_bytes()
        if suffix == ".jsonl":
            assert [list(json.loads(line)) for line in path.read_bytes().splitlines()] == [names] * count


@pytest.mark.parametrize("suffix", [".parquet", ".csv", ".tsv", ".jsonl", ".npy"])
def test_exported_vectors_publish_with_the_same_keys_and_bits(tmp_path, suffix):
    store = eb.Store.create(tmp_path / "store")
    vectors = np.random.default_rng(0).normal(size=(len(AWKWARD), 3)).astype(np.float32)
    store.publish("e", AWKWARD, vectors, key="k")
    store.embedding("e").export(path := tmp_path / f"e{suffix}")
    store.publish_file("copy", path, key="k")
    assert store.embedding("copy").lookup(AWKWARD).vectors.tobytes() == vectors.tobytes()


def test_an_export_appends_to_the_table_that_it_came_from(tmp_path):
    store = eb.Store.create(tmp_path / "store")
    rows = pa.table(
        {"k": ["@a"], "x": pa.array([0.1], pa.float32()), "v": pa.array([[0.1, 0.3]], pa.list_(pa.float32(), 2))}
    )
    store.add_features("f", rows, key="k")
    write_table(rows, tmp_path / "f.csv")
    assert store.add_features("f", tmp_path / "f.csv", mode="append").ref == "f@1"


def test_an_export_is_still_known_with_windows_line_ends(tmp_path):
    table = pa.table({"n": [1, 2], "k": ["@a", "7"]})
    write_table(table, path := tmp_path / "a.csv")
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert read(path).to_pydict() == table.to_pydict()


def test_other_programs_files_keep_their_apostrophes_and_their_quoted_numbers(tmp_path):
    (path := tmp_path / "a.csv").write_text('k,n\n\'=x,"1"\n')
    assert read(path).to_pylist() == [{"k": "'=x", "n": 1}]
    path.write_text('"k","n"\n"\'tis","1"\n"\'@bob",""\n')
    assert read(path).to_pydict() == {"k": ["'tis", "@bob"], "n": [1, None]}


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_blobs_are_written_if_they_are_text_and_refused_like_infinite_dates_if_not(tmp_path, suffix):
    write_table(pa.table({"a": [b"=x"], "b": [["é".encode()]]}), path := tmp_path / f"out{suffix}")
    assert read(path).to_pylist() == [{"a": "=x", "b": ["é"]}]
    infinite_day = pa.array([2**31 - 1], pa.date32())
    for column in (
        [b"\xff"],
        [[b"\xff"]],
        infinite_day,
        pa.array([2**63 - 1], pa.timestamp("us", "UTC")),
        pa.array([1 - 2**63], pa.timestamp("us")),
        pa.ListArray.from_arrays([0, 1], infinite_day),
    ):
        with pytest.raises(InputError, match=r"Column 'odd' .* Write \.parquet instead"):
            write_table(pa.table({"id": [1], "odd": column}), path)


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_whole_floats_stay_floats_and_a_lone_null_stays_a_row(tmp_path, suffix):
    table = pa.table({"x": [2.0, None, 3.0]})
    write_table(table, path := tmp_path / f"it's{suffix}")
    assert read(path).equals(table)
