"""`leaves`."""

import numpy as np

from tests.trainers.planted import planted


def test_leaves_of_many_labels_come_from_a_sample_that_keeps_rare_classes(store, monkeypatch):
    monkeypatch.setattr("embedbank.trainers.leaves.ROWS_PER_LEAF", 12)
    data = planted(20_000).assign(y=lambda rows: (rows.user == 7) & (rows.x > 3.5), marker=lambda rows: rows.user == 7)
    version = store.train("user", method="leaves", labels=data, target="y", key="user", features=["marker"], dim=2)
    assert data.y.sum() < 30
    assert version.keys[int(np.abs(version.vectors[:, 0]).argmax())].as_py() == 7
    assert np.abs(version.vectors).max() > 1
