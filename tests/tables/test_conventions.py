"""A table reads later input as it read its first, or refuses it."""

import itertools

import pytest

import embedbank as eb


@pytest.fixture
def add(tmp_path):
    """Add one row, as a file, and return it as the table holds it."""
    store = eb.Store.create(tmp_path / "store")
    numbers = itertools.count()

    def add(at, x, *, mode="append", codec="utf-8", suffix=".csv", **options):
        path = tmp_path / f"{next(numbers)}{suffix}"
        lines = f"user;at;x\n1;{at};{x}\n" if suffix == ".csv" else f'{{"user": 1, "at": "{at}", "x": {x}}}'
        path.write_text(lines, encoding=codec)
        data = path if suffix else {"user": [1], "at": [at], "x": [x]}
        row = store.add_events("e", data, ids="user", time="at", mode=mode, **options).scan().rows.to_pylist()[-1]
        return str(row["at"].date()), row["x"]

    return add


@pytest.mark.parametrize(
    ("first", "options", "later", "expected"),
    [
        (("24/03/12", 1), {"time_format": "%y/%m/%d"}, ("24/04/15", 1), ("2024-04-15", 1)),
        (("1704067200", 1), {"time_format": "s"}, ("1704153600", 1), ("2024-01-02", 1)),
        (("25/01/2024", 1), {}, ("03/04/2024", 1), ("2024-04-03", 1)),
        (("01/25/2024", 1), {}, ("03/04/2024", 1), ("2024-03-04", 1)),
        (("01/25/2024", 1), {}, ("2024-04-03", 1), ("2024-04-03", 1)),
        (("2024-01-01", "1,5"), {}, ("2024-01-02", "1.234"), ("2024-01-02", 1234)),
        (("2024-01-01", "1.5"), {}, ("2024-01-02", "1,234"), ("2024-01-02", 1234)),
        (("2024-01-01", "1.5"), {}, ("2024-01-02", "NA"), ("2024-01-02", None)),
        (("2024-01-01", 1), {"null_values": "-999"}, ("2024-01-02", -999), ("2024-01-02", None)),
        (("2024-01-01", "yes"), {"types": {"x": "boolean"}}, ("2024-01-02", "no"), ("2024-01-02", False)),
    ],
)
def test_an_append_is_read_as_the_first_file_was(add, first, options, later, expected):
    add(*first, **options)
    assert add(*later) == expected


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ""])
@pytest.mark.parametrize("mode", ["append", "replace"])
def test_the_order_of_dates_holds_for_every_source_until_another_is_given(add, suffix, mode):
    add("25/01/2024", 1, suffix=suffix)
    assert add("03/04/2024", 1, suffix=suffix, mode=mode)[0] == "2024-04-03"
    with pytest.raises(eb.InputError, match=r"'01/25/2024'.*day first, as in earlier input.*time_format"):
        add("01/25/2024", 1, suffix=suffix, mode=mode)
    assert add("01/26/2024", 1, suffix=suffix, mode=mode, time_format="%m/%d/%Y")[0] == "2024-01-26"
    with pytest.raises(eb.InputError, match="could be"):
        add("05/06/2024", 1, suffix=suffix, mode=mode, time_format=None)


def test_a_decimal_comma_holds_for_delimited_text_only(add):
    add("2024-01-01", "1,5")
    with pytest.raises(eb.InputError, match=r"'2\.5'.*decimal mark ','"):
        add("2024-01-02", "2.5")
    add("2024-01-02", "2,5", decimal=",")
    assert add("2024-01-03", "1.234", suffix=".jsonl")[1] == 1.234


def test_an_earlier_encoding_is_used_but_does_not_garble_utf8(add):
    add("2024-01-01", "é", codec="cp1252", encoding="cp1252")
    assert [add("2024-01-02", "ü", codec="cp1252")[1], add("2024-01-03", "ß")[1]] == ["ü", "ß"]


@pytest.mark.parametrize("suffix", [".csv", ""])
def test_an_ambiguous_date_is_explained_in_its_own_zone(add, suffix):
    with pytest.raises(eb.InputError, match="4 March 2024 or 3 April 2024"):
        add("04/03/2024 00:30", 1, suffix=suffix, timezone="Europe/Paris")
