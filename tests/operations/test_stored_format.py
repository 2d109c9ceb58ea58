import json
import shutil

import numpy as np
import pytest

import embedbank as eb
from embedbank.catalog.schema import FORMAT
from tests.operations.stored_format import ARCHIVES, answers


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_store_of_every_format_reads_as_when_it_was_written(tmp_path, number):
    shutil.unpack_archive(ARCHIVES / f"format-{number}.zip", tmp_path)
    store, then = eb.Store(tmp_path / "store"), json.loads((tmp_path / "answers.json").read_text())
    assert store.verify().problems == []

    now = answers(store)
    assert now["exact"] == then["exact"]
    assert now["computed"] == pytest.approx(then["computed"], abs=1e-4)
    assert now["exact"]["saved"]["plan"] == ["pro", None, "big"]
    assert store.embedding("taste").lookup([1]).vectors.tobytes() == np.float32([0.1, 1e-8]).tobytes()
    assert store.model("churn").report

    assert store.catalog.open(store.root).format == number
    assert store.promote("taste@2").promoted
    assert store.catalog.open(store.root).format == FORMAT
    assert store.add_features("plans", {"user": [2], "plan": ["new"]}, key="user", mode="append").ref == "plans@4"
