import csv
import random

import pytest

from embedbank.errors import InputError
from embedbank.tables.reading import read
from embedbank.tables.reading.text import delimited

TEXT = {"types": {"a": "text", "b": "text"}}


@pytest.mark.parametrize("seed", range(12))
def test_cells_survive_any_cut_between_blocks(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(delimited, "BLOCK_BYTES_A_COLUMN", rng.randint(1, 40))
    bits = ["a", "é", ",", '"', "\n", "\r\n"]
    rows = [["".join(["x", *rng.choices(bits, k=rng.randint(0, 4)), "x"]) for _ in "ab"] for _ in range(40)]
    with (path := tmp_path / "a.csv").open("w", newline="") as file:
        write = csv.writer(file, lineterminator=rng.choice(["\n", "\r\n"]), quoting=seed % 2).writerows
        write([["a", "b"], *rows[:25]])
        file.write(rng.choice(["", " \n", ",,,\n"]))
        write(rows[25:])
    assert read(path, **TEXT).to_pylist() == [dict(zip("ab", row, strict=True)) for row in rows]


def test_irregular_quotes(tmp_path):
    (path := tmp_path / "a.csv").write_text('a,b\n5" disk,x\n "p,""q"" ,r" , "s" \n7" disk,y\n')
    assert read(path).to_pydict() == {"a": ['5" disk', 'p,"q" ,r', '7" disk'], "b": ["x", "s", "y"]}
    path.write_text('a,b\n1,"open\n2,x\n3,"y"\n')
    with pytest.raises(InputError, match="line 2"):
        read(path)


@pytest.mark.parametrize("cells", [["Doe, Jane", "Roe, Richard"], ["red,blue", "red,green"], ["1 High St, Ely"] * 2])
def test_a_lone_column_with_commas_is_not_taken_for_two(tmp_path, cells):
    (path := tmp_path / "a.csv").write_text("\n".join(["name", *cells]))
    with pytest.raises(InputError, match="could be one column 'name'"):
        read(path)
    assert read(path, separator=";").to_pydict() == {"name": cells}
    assert read(path, skip_rows=1).num_columns == 2
