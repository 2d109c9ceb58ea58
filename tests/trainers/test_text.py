"""`text`, with all-MiniLM-L6-v2."""

import itertools

import numpy as np
import pandas as pd
import pytest

import embedbank as eb
from embedbank.errors import ConflictError, InputError
from tests.trainers.planted import day, purity

sentence_transformers = pytest.importorskip("sentence_transformers", reason="needs embedbank[text]")

TOPICS = [
    ["my invoice is wrong", "I was charged twice", "the bill is too high", "refund my last payment"],
    ["the wifi keeps dropping", "no internet connection", "the router is offline", "broadband is very slow"],
    ["I forgot my password", "cannot log in", "my account is locked", "reset my sign-in details"],
    ["the parcel never arrived", "delivery is late", "where is my package", "the courier lost my shipment"],
]
TEXTS = [f"{topic[n]}{end}" for end, n, topic in itertools.product(["", " again today"], range(4), TOPICS)]
TICKETS = pd.DataFrame({"ticket": range(32), "user": 1, "subject": TEXTS, "opened": [day(n) for n in range(32)]})
TRAIN = {"method": "text", "events": "tickets", "key": "ticket", "text": "subject"}


def add(store, rows, mode=None):
    store.add_events("tickets", rows, ids=["ticket", "user"], time="opened", delay="1h", mode=mode)


def vector_at(store, ticket, time):
    rows = pd.DataFrame({"ticket": [ticket], "time": [time]})
    return store.training_set(rows, time="time", features=["meaning"]).to_arrow()["meaning"][0].as_py()


@pytest.fixture(scope="module")
def encoder():
    return sentence_transformers.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")


def test_the_vectors_are_the_models_own_and_recover_topics(store, encoder):
    add(store, TICKETS)
    version = store.train("meaning", **TRAIN | {"method": None, "batch_size": 5})
    assert np.allclose(version.lookup(range(32)).vectors, encoder.encode(TEXTS), atol=1e-5)
    assert purity(version) > 0.85
    assert set(store.embedding("meaning").neighbours([1], k=3).key % 4) == {1}


def test_a_new_ticket_has_its_vector_as_soon_as_its_text_is_known(store, encoder):
    add(store, TICKETS[:8])
    store.train("meaning", **TRAIN)
    add(eb.Store(store.root), TICKETS[8:11].assign(subject=[TEXTS[8], " ", None]), "append")
    assert vector_at(store, 8, day(8) + pd.Timedelta("59min")) is None
    assert np.allclose(vector_at(store, 8, day(8) + pd.Timedelta("1h")), encoder.encode(TEXTS[8]), atol=1e-5)
    assert vector_at(store, 9, day(20)) is vector_at(store, 10, day(20)) is None
    assert list(store.embedding("meaning:meaning").lookup([8]).status) == ["found"]

    add(store, TICKETS[:11].assign(subject="something else"), "replace")
    assert store.table("meaning").rows == 11
    assert np.allclose(vector_at(store, 0, day(20)), encoder.encode("something else"), atol=1e-5)


@pytest.mark.parametrize("dim", [None, 6])
def test_texts_known_after_as_of_change_nothing(tmp_path, dim):
    found = []
    for name, later in (("a", TICKETS[20:22]), ("b", TICKETS[20:].assign(subject="long " * 50))):
        store = eb.Store.create(tmp_path / name)
        add(store, pd.concat([later, TICKETS[:20]]))
        found.append(store.train("meaning", **TRAIN, as_of=day(20), dim=dim))
    assert found[0].keys.to_pylist() == found[1].keys.to_pylist() == list(range(20))
    assert found[0].dim == (dim or 384)
    assert found[0].vectors.tobytes() == found[1].vectors.tobytes()
    assert (vector_at(store, 0, day(19)) is None) == bool(dim)  # the PCA did not exist yet


def test_a_model_in_a_folder_and_one_that_is_gone(store, encoder, tmp_path):
    encoder.save(str(tmp_path / "model"))
    add(store, TICKETS[:4])
    assert store.train("meaning", **TRAIN, model=str(tmp_path / "model")).dim == 384
    (tmp_path / "model").rename(tmp_path / "moved")
    eb.trainers.text.encoder._encoder.cache_clear()
    with pytest.warns(UserWarning, match="'meaning' has no vectors for it yet"):
        add(store, TICKETS[4:6], "append")
    (tmp_path / "moved").rename(tmp_path / "model")
    add(store, TICKETS[6:8], "append")
    assert store.embedding("meaning").lookup(range(8)).status.tolist() == ["found"] * 8


def test_mistakes_are_refused(store):
    add(store, TICKETS[:4])
    with pytest.raises(ConflictError, match="does not hold text vectors"):
        store.train("tickets", **TRAIN)
    with pytest.raises(InputError, match="Did you mean 'subject'"):
        store.train("meaning", **TRAIN | {"text": "subjects"})
    with pytest.raises(InputError, match="every does not apply"):
        store.train("meaning", **TRAIN, every="1d")
    with pytest.raises(InputError, match="too many for 4 texts"):
        store.train("meaning", **TRAIN, dim=8)
    assert [table.name for table in store.tables()] == ["tickets"]
