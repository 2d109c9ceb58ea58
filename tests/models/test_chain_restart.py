import numpy as np
import pyarrow as pa

from embedbank.learning.labels import read_labels
from embedbank.trainers.supervised.inputs import Inputs
from embedbank.trainers.supervised.settings import Settings
from embedbank.trainers.supervised.trainer import supervised_chain


def test_vectors_keep_their_dimension_when_the_first_null_id_restarts_the_network():
    """By then there are so many IDs that a new network would choose a larger dimension."""
    shops = np.concatenate([np.arange(1000) % 25, np.arange(6000) % 600])
    rows = {"shop": pa.array(shops, mask=np.arange(7000) == 5000), "y": np.sin(shops)}
    rows["time"] = np.datetime64("2024-01-01T00") + np.arange(7000)
    labels = read_labels(
        rows | {"time": rows["time"].astype("datetime64[s]")}, target="y", time="time", horizon="1h", ids=["shop"]
    )
    inputs = Inputs({"shop": labels.rows["shop"]}, np.empty((7000, 0), np.float32))
    chain = supervised_chain(labels, inputs, labels.known[[999, -1]].tolist(), Settings(epochs=1), seed=0)
    assert [version.dim for version in chain.versions["shop"]] == [8, 8]
