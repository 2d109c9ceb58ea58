"""Folders and files as Delta, Spark, Hive and Jira write them."""

import gzip
import sys
from datetime import UTC, datetime

import openpyxl
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

import embedbank as eb
from embedbank.errors import InputError
from embedbank.tables.reading import data_files, read


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            pq.write_table(pa.table(content), path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def delta(tmp_path):
    deltalake = pytest.importorskip("deltalake")
    rows = pa.table({"user": [1, 2, 3], "shop": ["007", "007", "7"], "day": [datetime(2024, 1, 2)] * 3})
    deltalake.write_deltalake(tmp_path / "plans", rows, partition_by=["shop"])
    table = deltalake.DeltaTable(tmp_path / "plans")
    table.delete("user = 2")
    return table


def test_a_delta_table_gives_its_live_rows(store, delta, tmp_path):
    from deltalake import write_deltalake

    def loaded():
        table = store.add_events("e", tmp_path / "plans", ids="user", time="day", mode="append")
        return table.revision, sorted(
            zip(*table.scan().rows.select(["user", "shop"]).to_pydict().values(), strict=True)
        )

    assert loaded() == loaded() == (1, [(1, "007"), (3, "7")])
    listed = data_files(tmp_path / "plans")
    write_deltalake(delta, pa.table({"user": [4], "shop": ["7"], "day": [datetime(2024, 1, 3)]}), mode="append")
    assert len(read(listed)) == 2
    assert loaded() == (2, [(1, "007"), (3, "7"), (4, "7")])
    delta.delete()
    assert read(tmp_path / "plans").to_pydict() == {"user": [], "shop": [], "day": []}


@pytest.mark.parametrize("source", [".", "plans/shop=007", "plans/*/*.parquet", "*/*/*.parquet", "**/*.parquet"])
def test_a_delta_table_is_never_read_as_loose_files(delta, tmp_path, source):
    with pytest.raises(InputError, match="plans is a Delta table"):
        read(tmp_path / source)


def test_a_delta_table_needs_its_extra_and_a_whole_log(saved, tmp_path, monkeypatch):
    saved("t/_delta_log/00000000000000000000.json", "{")
    with pytest.raises(InputError, match="Delta table"):
        read(tmp_path / "t")
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(InputError, match="is a Delta table.*'delta' extra"):
        read(tmp_path / "t")


@pytest.mark.parametrize(
    ("name", "log"), [("Iceberg", "metadata/00001-ab.metadata.json"), ("Hudi", ".hoodie/1.commit")]
)
@pytest.mark.parametrize("source", ["t", "t/data", "t/data/*/*.parquet", "."])
def test_other_table_formats_are_refused_by_name(saved, tmp_path, name, log, source):
    saved(f"t/{log}", "{}")
    saved("t/data/dt=1/a.parquet", {"x": [1]})
    with pytest.raises(InputError, match=name):
        read(tmp_path / source)


PARTS = {
    "000000_0": {"user": [1], "x": ["a"]},
    "part-00000-1b2c.c000.snappy.parquet": {"user": [1], "x": ["a"]},
    "part-00000-1b2c-c000.csv": "user,x\n1,a\n,\n",
    "part-00000-1b2c-c000.csv.gz": gzip.compress(b"user,x\n1,a\n"),
    "part-00000-1b2c-c000.json": '{"user":1,"x":"a"}\n',
    "part-00000": "1,a\n",
    "000001_0": "1\x01a\n",
}


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("source", ["out", "out/**"])
def test_a_job_s_output_folder(saved, tmp_path, part, source):
    for folder in ("dt=2024-01-02/shop=007", "dt=2024-01-03/shop=__HIVE_DEFAULT_PARTITION__", "_temporary/0"):
        saved(f"out/{folder}/{part}", PARTS[part])
        saved(f"out/{folder}/.{part}.crc", b"\xff")
    saved("out/_SUCCESS", "")
    saved("out/dt=2024-01-04/shop=7/part-00001.csv", "")
    options = {"times": ["dt"], "header": ["user", "x"] if "." not in part else None}
    days = [datetime(2024, 1, day, tzinfo=UTC) for day in (2, 3)]
    whole = read(tmp_path / source, **options)
    assert whole.to_pydict() == {"user": [1, 1], "x": ["a", "a"], "dt": days, "shop": ["007", None]}
    assert read(data_files(tmp_path / source)[:1], **options).equals(whole[:1])


def test_spark_s_default_csv_and_names_that_only_look_hidden(saved, tmp_path):
    saved("out/dt=2024-01-02/_1.csv", "u1,a\n")
    assert read(tmp_path / "out/*/*.csv", ids=["column_1"], times=["dt"])["column_1"].to_pylist() == ["u1"]


def test_orc_is_named(tmp_path):
    pyarrow.orc.write_table(pa.table({"x": [1.5]}), tmp_path / "000000_0")
    with pytest.raises(InputError, match="is ORC"):
        read(tmp_path)


def test_a_table_that_had_no_partition_column_gains_none(store, saved):
    store.add_features("f", {"user": [1], "x": [1]}, key="user")
    assert store.add_features("f", saved("dt=1/a.csv", "user,x\n2,2\n"), mode="append").schema.names == ["user", "x"]


def test_spark_s_quotes_and_hive_s_nulls(saved):
    spark = 'id,note\n1,"5\\" disk, in C:\\\\"\n2,"{\\"a\\":1}"\n3,"C:\\"\n'
    assert read(saved("a.csv", spark))["note"].to_pylist() == ['5" disk, in C:\\', '{"a":1}', "C:\\"]
    assert read(saved("000000_0", "a, b\x01\\N\nc\x01d\n"), header=False, skip_rows=0).to_pydict() == {
        "column_1": ["a, b", "c"],
        "column_2": [None, "d"],
    }


@pytest.mark.parametrize("separator", ["\t", ",", "::", "\x01"])
def test_a_file_without_a_header(store, saved, separator):
    path = saved("u.data", "1,40,880000000\n2,41,880000100\n".replace(",", separator))
    assert read(path, ids=["column_2"]).to_pydict() == read(path, header=False).to_pydict()
    assert read(path, header=False)["column_1"].to_pylist() == [1, 2]
    for wanted in ({}, {"ids": ["user"]}, {"ids": ["1"], "times": ["880000000"], "time_format": "s"}):
        with pytest.raises(InputError, match="looks like data.*header=False"):
            read(path, **wanted)
    with pytest.raises(InputError, match="header names 2 columns, but .* has 3"):
        read(path, header=["user", "item"])
    store.add_events("e", path, ids="user", time="at", time_format="s", header=["user", "item", "at"])
    store.add_events("e", saved("b.csv", "3,42,880000200\n"), mode="append")
    table = store.add_events("e", saved("c.csv", "item,user,at\n43,4,880000300\n"), mode="append")
    assert table.scan().rows["item"].to_pylist() == [40, 41, 42, 43]


def test_decimal_commas_and_spare_separators_without_a_header(saved):
    assert read(saved("a.csv", "1,5;2,5;\n3,5;4,5;\n"), header=["a", "b"]).to_pydict() == {
        "a": [1.5, 3.5],
        "b": [2.5, 4.5],
    }


def test_what_is_a_header_after_all(saved):
    assert read(saved("a.csv", "0,1\n0,1\n")).to_pydict() == {"0": [0], "1": [1]}
    assert read(saved("a.csv", "2023,2024\n5,6\n"), header=True).to_pydict() == {"2023": [5], "2024": [6]}
    assert read(saved("a.csv", ",x\nu,1\n"), ids=["column_1"]).to_pydict() == {"column_1": ["u"], "x": [1]}
    with pytest.raises(InputError, match="no column 'user'.*If it has no header"):
        read(saved("a.csv", "u1,buy,3\n"), ids=["user"])
    with pytest.raises(InputError, match="looks like data"):
        read(saved("a.csv", "u1,buy,1400000000\nu2,buy,1400000001\n"), ids=["u1"])
    with pytest.raises(InputError, match="'Report' alone. Give skip_rows"):
        read(saved("a.csv", "Report,\nu1,3\n"), header=False)


@pytest.mark.parametrize("again", ["user,plan", "\ufeffuser,plan", '\ufeff"user","plan"', "User,Plan"])
def test_a_repeated_header_is_no_row(saved, again):
    path = saved("a.csv", f"user,plan\n1,user\n{again}\n2,plan\n")
    assert read(path, ids=["user"]).to_pydict() == {"user": [1, 2], "plan": ["user", "plan"]}


def test_repeated_headers_of_other_kinds(store, saved, tmp_path):
    with pytest.raises(InputError, match="header with the columns in another order"):
        read(saved("a.csv", "user,plan\n1,free\nplan,user\npro,2\n"))
    with pytest.raises(InputError, match="header 'user' among its values"):
        read(saved("a.csv", "user\n1\nuser\n2\n"), ids=["user"])
    book = openpyxl.Workbook()
    for row in [["user", "fee"], [1, 2], ["user", "fee"], [3, 4]]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx").to_pydict() == {"user": [1, 3], "fee": [2, 4]}
    store.add_features("f", {"user": [1], "plan": ["plan"]}, key="user")
    store.snapshot(["f:plan"]).to_file(tmp_path / "export.csv")
    assert read(saved("a.csv", 2 * (tmp_path / "export.csv").read_text()))["user"].to_pylist() == [1, 1]


def test_jira_s_repeated_columns_are_lists(store, saved):
    first = "Issue key,Labels,Created,Labels,Resolved\nA-1,auth,12/Mar/24 3:05 PM,7,14/Mar/24 9:00 AM\n"
    first += "A-2,,13/Mar/24 9:40 AM,,\n"
    store.add_events("j", saved("1.csv", first), ids="Issue key", time="Created")
    later = "Issue key,Created,Labels,Resolved\nA-3,14/Mar/24 1:00 PM,web,\n"
    rows = store.add_events("j", saved("2.csv", later), mode="append").scan().rows
    assert rows["Labels"].to_pylist() == [["auth", "7"], None, ["web"]]
    assert rows["Resolved"].to_pylist() == [datetime(2024, 3, 14, 9, tzinfo=UTC), None, None]
    with pytest.raises(InputError, match="two columns named 'id'"):
        read(saved("3.csv", "id,id\na,b\n"), ids=["id"])


@pytest.mark.parametrize("spelling", ["%y/%m/%d", "%y.%m.%d", "%y-%m-%d", "%d/%m/%y", "%d.%m.%y"])
def test_two_digit_years_are_not_guessed_and_their_format_is_kept(store, saved, spelling):
    def days(name, *moments):
        return saved(name, "user,a,b\n" + "".join(f"1,{day:{spelling}},{day:{spelling}}\n" for day in moments))

    moments = [datetime(2024, 3, 12, tzinfo=UTC), datetime(2024, 3, 13, tzinfo=UTC), datetime(2024, 4, 15, tzinfo=UTC)]
    with pytest.raises(eb.InputError, match=f"Give time_format.*{spelling}"):
        store.add_events("e", days("1.csv", *moments), ids="user", time="a")
    store.add_events("e", days("1.csv", *moments[:2]), ids="user", time="a", time_format=spelling)
    rows = store.add_events("e", days("2.csv", moments[2]), mode="append").scan().rows
    assert rows["a"].to_pylist() == rows["b"].to_pylist() == moments


def test_codes_are_no_dates(saved):
    assert read(saved("a.csv", "version,mix\n1.2.10,1/2/3\n")).to_pydict() == {"version": ["1.2.10"], "mix": ["1/2/3"]}


def test_files_with_different_columns_as_one_table(saved, tmp_path):
    saved("csv/1.csv", "id,Fee,old\n1,2,x\n")
    saved("csv/2.csv", "id,fee,new\n2,2.5,true\n")
    saved("parquet/1.parquet", {"id": [1], "Fee": [2], "old": ["x"]})
    saved("parquet/2.parquet", {"id": [2], "fee": [2.5], "new": [True]})
    for folder in ("csv", "parquet"):
        rows = read(tmp_path / folder, ids=["id"], union=True, types={"old": "text"})
        assert rows.to_pydict() == {"id": [1, 2], "Fee": [2, 2.5], "old": ["x", None], "new": [None, True]}
    saved("csv/3.csv", "id,city\n1,Paris\n")
    with pytest.raises(InputError, match="different columns"):
        read(tmp_path / "csv", ids=["id"], union=True)
