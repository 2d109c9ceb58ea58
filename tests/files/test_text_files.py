import bz2
import gzip
import json
import lzma
import zipfile
from datetime import UTC, datetime

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from embedbank.errors import InputError
from embedbank.tables.reading import read, read_batches, spool
from embedbank.tables.reading.text import delimited

PLAIN = "user_id,at,cost,city\n007,2024-01-02 09:30,1234.5,Zürich\n7,2024-01-13 15:00,,NA\n"
EXPECTED = {
    "user_id": ["007", "7"],
    "at": [datetime(2024, 1, 2, 9, 30, tzinfo=UTC), datetime(2024, 1, 13, 15, tzinfo=UTC)],
    "cost": [1234.5, None],
    "city": ["Zürich", "NA"],
}
WANTED = {"ids": ["user_id"], "times": ["at"]}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.fixture
def small_batches(monkeypatch):
    """Files of a few thousand rows then take the path of big ones: many batches, spilled to disk."""
    monkeypatch.setattr(delimited, "BLOCK_BYTES_A_COLUMN", 8192)
    monkeypatch.setattr(spool, "BYTES_IN_MEMORY", 1)
    monkeypatch.setattr(spool, "BATCH_ROWS", 1)


SAVED_AS = {
    "plain": PLAIN,
    "Windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "old Mac": PLAIN.replace("\n", "\r"),
    "mixed line ends": PLAIN.replace("\n", "\r\n", 1).rstrip(),
    "tabs": PLAIN.replace(",", "\t"),
    "padded": PLAIN.replace(",", " | "),
    "title and empty rows": "Usage report,,,\nExported,2024-02-01,,\n\n" + PLAIN + ",,,\n \n",
    "comments": "# Usage, by day\n# Exported, by, hand, today\n" + PLAIN,
    "Excel's hint": "sep=;\n" + PLAIN.replace(",", ";"),
    "trailing separators": PLAIN.replace("\n", ",\n"),
    "header case": PLAIN.replace("user_id,at", "User ID , AT"),
    "total": PLAIN + "Total,,1234.5,\n",
    "pandas index": ",user_id,at,cost,city\n0,007,2024-01-02 09:30,1234.5,Zürich\n1,7,2024-01-13 15:00,NaN,NA\n",
    "German": "user_id;at;cost;city\n007;02.01.2024 09:30;1.234,50 €;Zürich\n7;13.01.2024 15:00;-;NA\n",
    "American": 'user_id,at,cost,city\n007,1/2/24 9:30 AM,"$1,234.50",Zürich\n7,1/13/24 3:00 PM,#N/A,NA\n',
}


@pytest.mark.parametrize("how", SAVED_AS)
def test_csv_as_people_save_it(saved, how):
    assert read(saved(SAVED_AS[how]), **WANTED).to_pydict() == EXPECTED


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("a.csv.gz", gzip.compress),
        ("A.CSV.GZ", gzip.compress),
        ("a.csv.bz2", bz2.compress),
        ("a.csv.xz", lzma.compress),
        ("a.csv.zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
        ("it's [1]*.txt", bytes),
    ],
)
def test_compression_and_odd_names(saved, name, pack):
    saved("other\n1\n", "it's 1.txt")
    assert read(saved(pack(PLAIN.encode()), name), **WANTED).to_pydict() == EXPECTED


def test_zip_archives(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        for name, text in {"a.csv": PLAIN, "README.txt": "hello", "__MACOSX/._a.csv": "\0"}.items():
            archive.writestr(name, text)
    assert read(path, **WANTED).to_pydict() == read(path, member="a.csv", **WANTED).to_pydict() == EXPECTED
    with pytest.raises(InputError, match="Did you mean 'a.csv'"):
        read(path, member="b.csv")


@pytest.mark.parametrize(("encoding", "text"), [("gbk", "流量"), ("cp1252", "Zürich €"), ("utf-16", "流量")])
def test_an_encoding_is_given_and_never_guessed(saved, encoding, text):
    path = saved(f"id,{text}\n1,{text}\n".encode(encoding))
    assert read(path, encoding=encoding).to_pydict() == {"id": [1], text: [text]}
    with pytest.raises(InputError, match="data.csv is not utf-8 text.*encoding="):
        read(path)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([2**53, 2**53 + 1, "", -1], [2**53, 2**53 + 1, None, -1]),
        (["17850.0", "NA"], [17850, None]),
        (['"12,345"', 7], [12345, 7]),
        (["1.100", "1.010"], ["1.100", "1.010"]),
        (["7", "+7", "0x7", "7e0", "NA"], ["7", "+7", "0x7", "7e0", "NA"]),
        ([10**20, 10**20 + 1], [str(10**20), str(10**20 + 1)]),
    ],
)
def test_ids_keep_every_digit(saved, cells, expected):
    path = saved("id,x\n" + "".join(f"{cell},1\n" for cell in cells))
    assert read(path, ids=["id"])["id"].to_pylist() == read(path, maybe_ids=["id", "y"])["id"].to_pylist() == expected


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["00501", "10001"], ["00501", "10001"]),
        ([10**20, 1], [str(10**20), "1"]),
        ([2**53 + 1, " "], [2**53 + 1, None]),
        (["TRUE", "false"], [True, False]),
        (["Yes", "No"], ["Yes", "No"]),
        (["12.5%", "(3%)"], [0.125, -0.03]),
        (["$1", "€1"], ["$1", "€1"]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["1.2.10", "1.2.11"], ["1.2.10", "1.2.11"]),
        (["0", "1", "2", "3+"] * 5, ["0", "1", "2", "3+"] * 5),
        (['"[0.5, 1]"', "[]", ""], [[0.5, 1], [], None]),
        (["", ""], [None, None]),
        (["NA", "None"], ["NA", "None"]),
    ],
)
def test_other_columns(saved, cells, expected):
    found = read(saved("id,x\n" + "".join(f"1,{cell}\n" for cell in cells)))["x"].to_pylist()
    assert repr(found) == repr(expected).replace("0.5, 1]", "0.5, 1.0]")


def test_given_types_and_markers(saved):
    path = saved("a,b,c,d,e\n007,1,Yes,1,-999\n8,2,n,2,5\n")
    types = {"a": "integer", "b": "text", "c": "boolean", "d": "float"}
    table = read(path, types=types, null_values=["-999"])
    assert repr(table.to_pylist()[0]) == repr({"a": 7, "b": "1", "c": True, "d": 1.0, "e": None})
    with pytest.raises(InputError, match="column 'c', row 1: 'Yes' is not of type float"):
        read(path, types={"c": "float"})


@pytest.mark.parametrize(
    ("text", "message", "option", "value", "hint"),
    [
        ("x;y\n1.234;{}\n", "could be 1.234 or 1234", {"decimal": ","}, 1234, "0,5"),
        ("x\ty\n1,234\t{}\n", "could be 1234 or 1.234", {"decimal": "."}, 1234, "0.5"),
        (
            "x,y\n03/04/2016,{}\n",
            "could be 3 April 2016 or 4 March 2016",
            {"time_format": "%m/%d/%Y"},
            datetime(2016, 3, 4, tzinfo=UTC),
            "03/14/2016",
        ),
    ],
)
def test_ambiguity_needs_an_option_or_proof_from_another_column(saved, text, message, option, value, hint):
    with pytest.raises(InputError, match=f"data.csv, column 'x', row 1: .* {message}"):
        read(saved(text.format("a")))
    assert read(saved(text.format("a")), **option)["x"].to_pylist() == [value]
    assert read(saved(text.format(hint)))["x"].to_pylist() == [value]


def long_file(last):
    return "id,at,n,late\n" + "".join(f"{i},02/01/2024,{i},\n" for i in range(5000)) + last + "\n"


@pytest.mark.usefixtures("small_batches")
def test_the_last_row_settles_the_types_of_all(saved):
    batches = list(read_batches(saved(long_file("C1,13/01/2024,0.5,note")), ids=["id"], times=["at"]))
    assert len(batches) > 2
    table = pa.concat_tables(batches)
    assert table["n"].to_pylist() == [*range(5000), 0.5]
    assert table.to_pylist()[1] == {"id": "1", "at": datetime(2024, 1, 2, tzinfo=UTC), "n": 1.0, "late": None}
    assert table["late"][-1].as_py() == "note"


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("1,13/01/2024,12..5,", "data.csv, column 'n', row 5001: '12..5' is not a number"),
        ("1,yesterday,1,", "data.csv, column 'at', row 5001: 'yesterday' is not a time"),
        ("1.23457E+15,13/01/2024,1,", "data.csv, column 'id', row 5001: the ID '1.23457E.15' has lost digits"),
        ("1,13/01/2024", "data.csv, line 5002: the header has 4 cells, but '1,13/01/2024' has 2"),
        ("1,13/01/2024,1,5,x", "line 5002: the header has 4 cells"),
        ('1,13/01/2024,1,"open', "line 5002: unexpected end of data"),
    ],
)
def test_a_bad_last_row_is_refused_before_any_row_is_given(saved, last, message):
    with pytest.raises(InputError, match=message):
        next(read_batches(saved(long_file(last)), ids=["id"], times=["at"]))


def test_a_cut_off_archive_is_refused(saved):
    packed = gzip.compress(long_file("1,13/01/2024,1,").encode())
    for cut in (len(packed) // 2, len(packed) - 9):
        with pytest.raises(InputError, match="a.csv.gz cannot be read"):
            read(saved(packed[:cut], "a.csv.gz"), types={"at": "text"})


def test_a_later_file_is_read_like_the_first(saved):
    first = read(saved("id,version,n\nA1,beta,1\n"), ids=["id"])
    later = read(saved("id,Version,N\n7.0,1.10,2\n"), ids=["id"], like=first.schema)
    assert later.to_pylist() == [{"id": "7.0", "version": "1.10", "n": 2}]


def test_data_is_not_taken_for_the_header(saved):
    assert read(saved("# a, b, c\na,b,\n1,2,x\n3,4,y\n")).to_pydict() == {
        "a": [1, 3],
        "b": [2, 4],
        "column_3": ["x", "y"],
    }
    assert read(saved("Sales\nland,2023,2024\nFR,1,2\n")).column_names == ["land", "2023", "2024"]
    with pytest.raises(InputError, match="line 2: the header has 2 cells"):
        read(saved("a,b\n1,2,3\n4,5,6\n"))


def test_an_entity_called_total_is_kept(saved):
    assert read(saved("firm,staff\nBP,5\nShell,6\nTotal,7\n"))["firm"].to_pylist() == ["BP", "Shell", "Total"]


def test_odd_column_names_and_cells(saved):
    table = read(saved('select,a b,"a""b",流量\n1,"two\nlines","x,""y""",4\n'))
    assert table.to_pylist() == [{"select": 1, "a b": "two\nlines", 'a"b': 'x,"y"', "流量": 4}]


def test_no_rows(saved):
    (table,) = read_batches(saved("user_id,at,x\n"), **WANTED)
    assert (len(table), table.schema.types) == (0, [pa.int64(), pa.timestamp("ns", "UTC"), pa.null()])
    for name in ("a.csv", "a.jsonl"):
        with pytest.raises(InputError, match="is empty"):
            read(saved("", name))


def test_a_glob_is_one_table(saved, tmp_path):
    saved("id,x\n7,1\n", "1.csv")
    saved("x;id\n0.5;007\n", "2.csv")
    assert read(f"{tmp_path}/*.csv", ids=["id"]).to_pydict() == {"id": ["7", "007"], "x": [1, 0.5]}
    saved("id,y\n1,1\n", "3.csv")
    with pytest.raises(InputError, match="3.csv and .*1.csv have different columns"):
        read(tmp_path)


def test_json_lines(saved):
    rows = [
        {"id": 2**64 + 1, "at": "2024-01-02T00:00:00.000000900Z", "v": [0.5]},
        {"id": "007", "seen": ["007", 7], "late": 2**53 + 1},
    ]
    table = read(saved("\ufeff" + "\r\n".join(map(json.dumps, rows)), "a.jsonl"), ids=["id"], times=["at"])
    assert table["at"][0].value % 1000 == 900
    assert table.drop_columns("at").to_pydict() == {
        "id": [str(2**64 + 1), "007"],
        "v": [[0.5], None],
        "seen": [None, ["007", "7"]],
        "late": [None, 2**53 + 1],
    }
    with pytest.raises(InputError, match="a.jsonl must hold one JSON object a line"):
        read(saved('{"id": 1}\n{"id": \n', "a.jsonl"))


def test_workbooks(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the data"])
    sheet = book.create_sheet("usage")
    for row in [["Usage"], [], list(EXPECTED), ["007", datetime(2024, 1, 2, 9, 30), 1234.5, "Zürich"], []]:
        sheet.append(row)
    sheet.append([7, "13/01/2024 15:00", None, "NA"])
    book.create_sheet("cards").append(["card"])
    book["cards"].append([1234567890123456789])
    book.save(path := tmp_path / "a.xlsx")
    assert read(path, **WANTED).to_pydict() == read(path, sheet="usage").to_pydict() == EXPECTED
    for options, message in [
        ({}, "several sheets: Sheet, usage, cards"),
        ({"sheet": "usag"}, "Did you mean 'usage'"),
        ({"sheet": "cards", "ids": ["card"]}, "sheet 'cards', column 'card', row 1: .* has lost digits"),
    ]:
        with pytest.raises(InputError, match=message):
            read(path, **options)


def test_a_merged_key_belongs_to_each_of_its_rows(tmp_path):
    columns = {"user": ["a", "a", "b"], "ticket": [1, 2, 3], "cost": [0.5, 1.5, 2.5]}
    pd.DataFrame(columns).set_index(["user", "ticket"]).to_excel(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx").to_pydict() == columns


def test_the_public_files_agree_with_pandas(shared):
    telco = shared / "raw" / "Telco-Customer-Churn.csv"
    pd.testing.assert_frame_equal(read(telco, ids=["customerID"]).to_pandas(), pd.read_csv(telco, na_values=[" "]))

    log = shared / "raw" / "incident_event_log.zip"
    ours, theirs = read(log, ids=["number"], null_values="?").to_pandas(), pd.read_csv(log, na_values=["?"], dtype=str)
    assert ours.isna().equals(theirs.isna())
    assert ours["resolved_at"].equals(pd.to_datetime(theirs["resolved_at"], format="%d/%m/%Y %H:%M", utc=True))
    assert ours["number"].equals(theirs["number"])

    assert len(read(shared / "raw" / "online_retail.parquet", ids=["CustomerID"], times=["InvoiceDate"])) == 541_909


def test_json_keys_that_differ_in_case_are_refused_not_dropped(tmp_path):
    path = tmp_path / "rows.jsonl"
    path.write_text('{"cost": 1, "cost_1": 3}\n')
    assert read(path).to_pylist() == [{"cost": 1, "cost_1": 3}]
    path.write_text('{"cost": 1}\n{"Cost": 2}\n')
    with pytest.raises(InputError, match="more than one letter case"):
        read(path)


@pytest.mark.parametrize(
    ("first", "last"), [({}, {"x": 5}), ({"x": None}, {"x": ["a"]}), ({"x": [1]}, {"x": [0.5]}), ({"x": 1}, {"x": 0.5})]
)
def test_the_last_json_object_counts_too(saved, first, last):
    rows = [{"id": 1} | first] * 5000 + [{"id": 2} | last]
    assert read(saved("\n".join(map(json.dumps, rows)), "a.jsonl")).to_pylist()[-1] == rows[-1]


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("late", ["NaN", "NA", " 1.234 "])
def test_a_late_gap_or_space_settles_no_ambiguity(saved, late):
    with pytest.raises(InputError, match="could be 1.234 or 1234"):
        read(saved("x;y\n" + "1.234;a\n" * 5000 + f"{late};a\n"))
