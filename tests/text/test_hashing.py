import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from sklearn.feature_extraction.text import TfidfTransformer

from embedbank.kernels import one_off
from embedbank.text import hashing
from embedbank.text.hashing import BUCKETS, TermWeights, term_counts

COLUMNS = [200573, 396383, 659007, 823387, 860284, 1065952, 1137472]
COLUMNS += [1193729, 1567366, 1627909, 1797999, 1940334, 1997935, 2036601, 2083037]
TEXTS = [
    "My card, my CARD!",
    "cards declined twice",
    "Lost my card",
    "a",
    "",
    None,
    "...",
    "信用卡丢了 ok",
    "Ça déraille",
]


def naive_terms(text, nearby):
    words = re.findall(r"[\u4e00-\u9fff]|[^\W\u4e00-\u9fff]+", (text or "").lower())
    spaced = f" {' '.join(words)} " if words else ""
    terms = [*words, *zip(["", *words], words, strict=False)]
    terms += [frozenset([a[:4], b[:4]]) for at, a in enumerate(words) for b in words[max(0, at - nearby) : at]]
    return Counter(
        [*terms, *(("run", spaced[at : at + n], n) for n in range(2, 6) for at in range(len(spaced) - n + 1))]
    )


@pytest.mark.parametrize("nearby", [0, 2])
def test_texts_share_as_many_terms_as_a_naive_count_says(nearby, monkeypatch):
    monkeypatch.setattr(hashing, "BLOCK_TEXTS", 4)
    counts = term_counts(pa.chunked_array([TEXTS[:3], TEXTS[3:]]), nearby)
    naive = [naive_terms(text, nearby) for text in TEXTS]
    expected = [[sum(one[term] * other[term] for term in one) for other in naive] for one in naive]
    assert (counts @ counts.T).toarray().tolist() == expected


def test_a_term_keeps_its_column_since_saved_models_hold_it():
    with one_off():
        uncompiled = term_counts(pa.array(["a b"]), 1)
    assert uncompiled.indices.tolist() == term_counts(pa.array(["Ａ, b"]), 1).indices.tolist() == COLUMNS


def test_weights_are_those_of_scikit_learn_for_words_and_for_characters():
    counts = term_counts(pa.array(TEXTS))
    ours = TermWeights.fit(counts).weigh(counts)
    for part in (slice(BUCKETS), slice(BUCKETS, None)):
        theirs = TfidfTransformer(sublinear_tf=True).fit_transform(counts[:, part])
        assert abs(ours[:, part] * np.sqrt(2) - theirs).max() < 1e-6
