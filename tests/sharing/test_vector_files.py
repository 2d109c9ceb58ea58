import numpy as np
import pandas as pd
import pytest

import embedbank as eb

VECTORS = np.array([[0.1, 1e-8, -3], [1 / 3, 3e38, 0], [2, 4, 8]], np.float32)


@pytest.mark.parametrize("suffix", ["parquet", "csv", "npy"])
@pytest.mark.parametrize("keys", [[7, -1, 2**53 + 1], ["007", "7", '流量, "a"']])
def test_an_export_publishes_back_bit_for_bit(store, tmp_path, suffix, keys):
    store.publish("user", keys, VECTORS, key="user_id")
    store.embedding("user").export(path := tmp_path / f"user.{suffix}")
    store.publish_file("copy", path, key="user_id")
    copy = store.embedding("copy")
    assert (copy.keys.tolist(), copy.vectors.tobytes()) == (keys, VECTORS.tobytes())


def test_files_from_other_tools(store, tmp_path):
    pd.DataFrame({"id": [1, 2], "v": [np.array([1.0, 2.0]), np.array([3.0, 4.0])]}).to_csv(
        tmp_path / "a.csv", index=False
    )
    pd.DataFrame({"id": [1, 2], "title": ["x", "y"], "v": [[1, 2], [3, 4]]}).to_parquet(tmp_path / "b.parquet")
    pd.DataFrame({"id": [1, 2], "title": ["x", "y"], "e0": [1, 3], "e1": [2, 4]}).to_csv(tmp_path / "c.csv")
    np.save(tmp_path / "d.npy", np.array([[1, 2], [3, 4]], np.float16))
    files = {"a.csv": {}, "b.parquet": {}, "c.csv": {"columns": ["e0", "e1"]}, "d.npy": {"keys": tmp_path / "c.csv"}}
    for file, options in files.items():
        store.publish_file(file[0], tmp_path / file, key="id", **options)
        assert store.embedding(file[0]).lookup([2]).vectors.tolist() == [[3, 4]]


def test_files_that_are_refused(store, tmp_path):
    (tmp_path / "titled.csv").write_text("id,title,e0\n1,x,0.5\n")
    (tmp_path / "gap.csv").write_text("id,e0,e1\n1,1,1\n9,,0.5\n")
    np.save(tmp_path / "pickled.npy", np.array([{}], object))
    np.save(tmp_path / "alone.npy", VECTORS)
    reasons = {"titled.csv": "'title'", "gap.csv": "key 9 holds NaN"}
    for file, words in (reasons | {"pickled.npy": "pickled", "alone.npy": "alone.keys.npy"}).items():
        with pytest.raises(eb.InputError, match=words):
            store.publish_file("user", tmp_path / file, key="id")
    with pytest.raises(eb.NotFoundError):
        store.embedding("user")


@pytest.mark.parametrize(("name", "format"), [("v.vec", None), ("v.txt", "glove"), ("v.tsv", "projector")])
@pytest.mark.parametrize("keys", [[7, -1, 2**53 + 1], ["route 66", '"', "007"]])
def test_other_tools_formats_publish_back_bit_for_bit(store, tmp_path, name, format, keys):
    store.publish("user", keys, VECTORS, key="user_id")
    store.embedding("user").export(tmp_path / name, format=format)
    store.publish_file("copy", tmp_path / name, key="user_id")
    copy = store.embedding("copy")
    assert (copy.keys.tolist(), copy.vectors.tobytes()) == (keys, VECTORS.tobytes())


def test_what_other_tools_get(store, tmp_path):
    store.publish("w", ["a", "b"], [[0.1, 2], [3, 4]], key="word")
    files = [
        *store.embedding("w").export(tmp_path / "w.vec"),
        *store.embedding("w").export(tmp_path / "w.tsv", format="projector"),
    ]
    assert [file.read_text() for file in files] == ["2 2\na 0.1 2.0\nb 3.0 4.0\n", "0.1\t2.0\n3.0\t4.0\n", "a\nb\n"]
    store.publish("odd", ["a\nb"], [[1, 2]], key="word")
    for format in ("word2vec", "projector"):
        with pytest.raises(eb.InputError, match="cannot be written in this format"):
            store.embedding("odd").export(tmp_path / "odd.tsv", format=format)
    assert not list(tmp_path.glob("*odd*"))


def test_neither_an_index_nor_a_folder_is_a_dimension(store, tmp_path):
    (tmp_path / "run=3").mkdir()
    frame = pd.DataFrame({"id": [1, 2], "a": [0.5, 1.5]}, index=pd.MultiIndex.from_tuples([(3, 4), (1, 2)]))
    frame.to_parquet(tmp_path / "run=3/v.parquet")
    frame.to_csv(tmp_path / "run=3/v.csv")
    for ending in ("parquet", "csv"):
        assert store.publish_file(ending, tmp_path / f"run=3/v.{ending}", key="id").dim == 1


def spark(kind, values, size=None, indices=None):
    return {"type": kind, "size": size, "indices": indices, "values": values}


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        ("2 2\r\nnew york 0.5 1.5 \r\n, 0 2 \r\n\r\n", None),
        ("new york 0.5 1.5\n, 0 2e0\n", None),
        ("new york\t0.5\t1.5\n,\t0\t2\n", None),
        ("0.5\t1.5\n0\t2\n", "new york\n,\n"),
        ("0.5\t1.5\n0\t2\n", "count\tword\n9\tnew york\n8\t,\n"),
        (',word,a,b\n1,new york,0.5,1.5\n0,",",0,2\n', None),
        ('Unnamed: 0.1,Unnamed: 0,index,word,a,b\n0,5,3,new york,0.5,1.5\n1,2,4,",",0,2\n', None),
        ({"word": ["new york", ","], "features": [spark(1, [0.5, 1.5]), spark(0, [2.0], 2, [1])]}, None),
    ],
)
def test_vectors_as_tools_write_them(store, tmp_path, content, keys):
    path = tmp_path / "vectors"
    pd.DataFrame(content).to_parquet(path) if isinstance(content, dict) else path.write_text(content, newline="")
    (tmp_path / "metadata.tsv").write_text(keys or "")
    store.publish_file("w", path, key="word", keys=keys and tmp_path / "metadata.tsv")
    assert store.embedding("w").lookup(["new york", ","]).vectors.tolist() == [[0.5, 1.5], [0, 2]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("3 2\na 0.5 1.5\nb 1.0 2.0\n", "2 vectors, but its first line promises 3"),
        ("2 2\na 0.5 1.5\nb 1.0\n", "line 3: 'b 1.0' is not a key and 2 numbers"),
        ("a 0.5 1.5\nb 1.0 2.0 3.0\n", "line 2"),
        ("0.5\t1.5\n1.0\t2.0\n", "has vectors and no keys"),
        ({"word": ["a", "b"], "v": [spark(1, [0.5]), spark(0, [2.0], 2, [1])]}, "column 'v' must hold vectors of one"),
        ({"word": ["a"], "v": [{"x": 1}]}, "column 'v' holds struct"),
    ],
)
def test_damaged_vectors_are_refused(store, tmp_path, content, message):
    path = tmp_path / "vectors"
    pd.DataFrame(content).to_parquet(path) if isinstance(content, dict) else path.write_text(content)
    with pytest.raises(eb.InputError, match=message):
        store.publish_file("w", path, key="word")
