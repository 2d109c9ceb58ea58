"""Reading labels, and preprocessing."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from embedbank.errors import InputError
from embedbank.learning.columns import number_matrix
from embedbank.learning.labels import read_labels
from embedbank.learning.leakage.label_sets import fingerprint
from embedbank.learning.scaling import Scaler
from embedbank.learning.vocabulary import Vocabulary

DAYS = pd.to_datetime(["2024-01-01", "2024-01-02", "2024-01-03"])


@pytest.mark.parametrize(
    ("values", "task", "classes", "codes"),
    [
        (["Yes", "no", "Yes"], "binary", ("no", "Yes"), [1, 0, 1]),
        ([True, False, True], "binary", (False, True), [1, 0, 1]),
        (pd.Categorical(["b", "a", "c"]), "multiclass", ("a", "b", "c"), [1, 0, 2]),
        ([3, 1, 2], "multiclass", (1, 2, 3), [2, 0, 1]),
        ([0.5, 1.0, 2.0], "regression", (), [0.5, 1.0, 2.0]),
    ],
)
def test_the_task_and_classes_come_from_the_values(values, task, classes, codes):
    target = read_labels(pd.DataFrame({"y": values}), target="y").target
    assert (target.task, target.classes, target.values.tolist()) == (task, classes, codes)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"y": [1, 1, 1]}, {}, "only one class"),
        ({"y": [1, None, np.nan]}, {}, "null in 2 of 3 rows"),
        ({"y": [1, 2, np.inf]}, {}, "infinite"),
        ({"y": ["a", "b", "c"]}, {"task": "binary"}, "3 classes"),
        ({"y": ["a", "b", "c"]}, {"task": "regression"}, "must hold numbers"),
        ({}, {"time": "time"}, "known_at .* horizon"),
        ({}, {"time": "time", "horizon": 0, "known_at": "time"}, "not both"),
        ({}, {"horizon": "1d"}, "need time"),
        ({"known": DAYS[::-1]}, {"time": "time", "known_at": "known"}, "known before their own time: row 3"),
        ({}, {"ids": ["y"]}, "cannot also be an ID"),
    ],
)
def test_labels_that_cannot_be_learned_from_safely_are_refused(columns, options, message):
    with pytest.raises(InputError, match=message):
        read_labels(pd.DataFrame({"y": [0, 1, 0], "time": DAYS} | columns), target="y", **options)


def test_a_label_counts_only_once_it_is_strictly_past():
    labels = read_labels(pd.DataFrame({"y": [0, 1, 2], "time": DAYS}), target="y", time="time", horizon="1d")
    assert [len(labels.known_before(DAYS[2].value + extra)) for extra in (0, 1)] == [1, 2]
    early = labels.known_before(DAYS[2].value + 1)
    assert (early.target.task, early.narrowed().target.task) == ("multiclass", "binary")


def test_the_fingerprint_ignores_order_but_not_answers():
    frame = pd.DataFrame({"id": ["a", "b", "c"], "y": [0, 1, 0]})
    prints = [
        fingerprint(read_labels(one, target="y", ids=["id"])) for one in (frame, frame[::-1], frame.assign(y=[1, 0, 0]))
    ]
    assert prints[0] == prints[1] != prints[2]


@pytest.mark.parametrize("scaling", ["standard", "robust"])
def test_numbers_are_filled_flagged_logged_and_scaled_as_the_training_rows_say(scaling):
    random = np.random.default_rng(0)
    training = np.column_stack([random.normal(5, 2, 1000), random.lognormal(0, 2, 1000), np.full(1000, 3.0)])
    training[:100, 0] = np.nan
    scaler = Scaler(**json.loads(json.dumps(Scaler.fit(training, scaling).to_json())))
    plain, tail = training[100:, 0], np.log1p(training[:, 1] / np.median(training[:, 1]))

    def scaled(value, among):
        if scaling == "standard":
            return (value - among.mean()) / among.std()
        return (value - np.median(among)) / np.subtract(*np.percentile(among, [75, 25]))

    later = scaler.transform(np.array([[7, training[0, 1], 3], [np.nan, 1e300, np.inf]]))
    assert later[0] == pytest.approx([scaled(7, plain), scaled(tail[0], tail), 0, 0], abs=1e-5)
    assert later[1] == pytest.approx([scaled(np.median(plain), plain), 6, 0, 1], abs=1e-5)


def test_vectors_booleans_and_blank_text_become_numbers():
    vectors = pa.array([[1, 2], None], pa.list_(pa.float32(), 2))
    matrix = number_matrix(pa.table({"v": vectors, "b": [True, None], "t": ["1.5", " "]}), ["v", "b", "t"])
    assert matrix[0].tolist() == [1, 2, 1, 1.5]
    assert np.isnan(matrix[1]).all()


@pytest.mark.parametrize("padding", [0, 2000])
def test_a_vocabulary_sends_the_rare_the_new_and_null_to_the_unknown(padding):
    values = pa.array([7, 7, 7, 8, 8, 9, None, None, *np.repeat(np.arange(100, 100 + padding), 2).tolist()])
    vocabulary = Vocabulary.from_json(Vocabulary.fit(values, min_count=2).to_json())
    for asked in (
        pa.array([8, 7, 9, None, 1]),
        pa.array([8.0, 7.0, 9.5, np.nan, 1]),
        pa.array(["8", "7", "07", None, ""]),
    ):
        assert vocabulary.encode(asked).tolist() == [2, 1, 0, 0, 0]
    assert vocabulary.extended(pa.array([9, 7])).encode(pa.array([7, 9])).tolist() == [1, 3 + padding]
