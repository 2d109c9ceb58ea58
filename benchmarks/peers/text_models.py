"""The peers of `fit` on text: scikit-learn's logistic regression, on TF-IDF or on sentence-transformers' vectors."""

import numpy as np
import pandas as pd

from benchmarks.timing import Job

C = 30
MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def tf_idf(train: pd.DataFrame, test: pd.DataFrame) -> Job:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline, make_union

    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    pipeline = make_pipeline(make_union(words, characters), LogisticRegression(C=C, max_iter=1000))
    return lambda: pipeline.fit(train["text"], train["category"]).predict(test["text"])


def sentence_vectors(train: pd.DataFrame, test: pd.DataFrame) -> Job:
    from sentence_transformers import SentenceTransformer
    from sklearn.linear_model import LogisticRegression

    encoder = SentenceTransformer(MODEL, device="cpu")

    def job() -> np.ndarray:
        regression = LogisticRegression(C=C, max_iter=1000).fit(encoder.encode(list(train["text"])), train["category"])
        return regression.predict(encoder.encode(list(test["text"])))

    return job
