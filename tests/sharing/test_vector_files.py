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
