"""What scikit-learn expects of a transformer."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from sklearn.compose import ColumnTransformer

import embedbank as eb
from embedbank.sklearn import EmbeddingTransformer

BIG = 2**53 + 1
COLUMNS = {"user_id": [BIG, None, 2], "age": [30, 40, 50]}
X = pd.DataFrame(COLUMNS, index=[7, 8, 9], dtype="Int64")
WANTED = [[30, 0.5, 1], [40, np.nan, np.nan], [50, 2, 0]]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = eb.Store.create(tmp_path_factory.mktemp("transformer") / "store")
    store.publish("user", [BIG, 2, BIG - 1], [[0.5, 1], [2, 0], [9, 9]], key="user_id")
    return store


@pytest.mark.parametrize("rows", [X, pl.DataFrame(COLUMNS), pa.table(COLUMNS)], ids=["pandas", "polars", "arrow"])
@pytest.mark.parametrize(("output", "kind"), [("default", pd), ("pandas", pd), ("polars", pl)])
def test_any_table_in_and_the_chosen_one_out(store, rows, output, kind):
    transformer = EmbeddingTransformer(store, "user").set_output(transform=output)
    with sklearn.config_context(transform_output=output):
        results = [
            transformer.fit_transform(rows, pl.Series([0, 1, 0])),
            EmbeddingTransformer(store, "user").fit_transform(rows),
        ]
    for result in results:
        assert isinstance(result, kind.DataFrame)
        assert list(result.columns) == ["age", "user_0", "user_1"]
        np.testing.assert_array_equal(result.to_numpy().astype(float), WANTED)
    assert (transformer.n_features_in_, list(transformer.feature_names_in_)) == (2, ["user_id", "age"])


def test_inside_a_column_transformer(store):
    both = ColumnTransformer([("ids", EmbeddingTransformer(store, "user"), ["user_id"])], remainder="passthrough")
    result = both.set_output(transform="pandas").fit_transform(X)
    assert (list(result), list(result.index)) == (["ids__user_0", "ids__user_1", "remainder__age"], [7, 8, 9])


def test_columns_that_clash_or_are_missing(store):
    with pytest.raises(eb.InputError, match="column 'user_0', and so"):
        EmbeddingTransformer(store, "user").fit(X.assign(user_0=1))
    fitted = EmbeddingTransformer(store, "user").fit(X)
    assert fitted.transform(X[["age", "user_id"]]).equals(fitted.transform(X))
    with pytest.raises(eb.InputError, match="no column 'age'"):
        fitted.transform(X[["user_id"]])
    with pytest.raises(ValueError, match="feature_names_in_"):
        fitted.get_feature_names_out(["a", "b"])
    with pytest.raises(eb.InputError, match="got ndarray"):
        fitted.transform(X.to_numpy())
