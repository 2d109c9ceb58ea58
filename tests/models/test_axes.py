import numpy as np
import pandas as pd
import pytest

import embedbank as eb
from tests.models.worlds import QUICK

GROUPS = ["purchases: recency", "purchases: spend", "purchases: recency", "taste"]
AXES = [{"name": f"axis {place}", "group": group} for place, group in enumerate(GROUPS)]
VECTORS = np.random.default_rng(0).normal(size=(300, 4))


class Named:
    rotate = False

    def __init__(self, axes):
        self.axes = axes

    def fit(self, data, start):
        return eb.Learned(np.arange(300), VECTORS, info={"axes": self.axes})


def fit(store, axes, feature, **options):
    """The label is the sum of the two recency axes of one customer, who is named in three ways."""
    ids = np.arange(300)
    store.add_events(
        "visits", pd.DataFrame({"shop": ids, "id": ids, "time": "2024-01-01"}), ids=["shop", "id"], time="time"
    )
    store.train("customer", events="visits", key="id", method=Named(axes), as_of="2024-01-02")
    labels = pd.DataFrame({"id": ids, "shop": ids, "basket": ids[:, None].tolist(), "y": VECTORS[:, 0] + VECTORS[:, 2]})
    labels["time"] = pd.date_range("2024-02-01", periods=300, freq="h")
    ignore = [name for name in ("id", "shop", "basket") if name not in repr(feature)]
    timed = {"time": "time", "horizon": "1h"}
    return store.fit("m", labels, target="y", features=[feature], ignore=ignore, **timed, **QUICK, **options), labels


@pytest.mark.parametrize(
    ("feature", "learner"),
    [
        (eb.Vectors("customer", key="id"), "xgboost"),
        (eb.Pool("basket", embedding="customer", name="customer"), "linear"),
        (eb.History("visits", by="shop", embedding="customer", name="customer"), "gbdt_lr"),
    ],
)
def test_an_embedding_with_named_axes_is_explained_by_group(store, feature, learner):
    model, labels = fit(store, AXES, feature, models=learner)
    frame = model.explain(labels, allow_stale=True)
    assert frame.columns[0] == "customer: purchases: recency"
    assert set(frame.columns) == {*(f"customer: {group}" for group in GROUPS), "base", "margin"}
    predicted = model.predict(labels, allow_stale=True)
    assert frame.drop(columns="margin").sum(axis=1).to_numpy() == pytest.approx(predicted, abs=1e-4)
    assert np.corrcoef(frame["customer: purchases: recency"], labels["y"])[0, 1] > 0.9
    assert "customer: purchases: recency" in model.report.to_html()
    assert model.features == [row["embedding"] for row in model.report.embeddings] == ["customer"]


@pytest.mark.parametrize("axes", ["rotated", ["a", "b", "c", "d"], AXES[:3]])
def test_other_info_under_that_name_leaves_the_embedding_whole(store, axes):
    model, _ = fit(store, axes, eb.Vectors("customer", key="id"), models="linear")
    assert model.explanation().features == ["customer"]
