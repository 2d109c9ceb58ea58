"""Text as TF-IDF or as sentence-transformers' vectors, and rows as one-hot vectors."""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks.timing import Job

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def encode_with_sentence_transformers(texts: list[str]) -> Job:
    from sentence_transformers import SentenceTransformer

    return partial(SentenceTransformer(MODEL, device="cpu").encode, texts, normalize_embeddings=True)


def tf_idf_similarities(texts: pd.Series) -> np.ndarray:
    """Words and characters count equally. The weights are fitted on all the texts, later ones too."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_union

    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    matrix = make_union(words, characters).fit_transform(texts)
    return (matrix @ matrix.T).toarray()


def nearest_one_hot(stored: pd.DataFrame, queries: pd.DataFrame, k: int) -> np.ndarray:
    """The positions of each query's nearest rows by cosine. A missing value is a value of its own."""
    from sklearn.neighbors import NearestNeighbors
    from sklearn.preprocessing import OneHotEncoder

    encoder = OneHotEncoder(handle_unknown="ignore").fit(stored)
    index = NearestNeighbors(n_neighbors=k, metric="cosine").fit(encoder.transform(stored))
    return index.kneighbors(encoder.transform(queries), return_distance=False)
