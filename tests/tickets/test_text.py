"""The pretrained model, all-MiniLM-L6-v2: its vectors, its pin, and the cache of what it computed."""

import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import embedbank as eb
from embedbank.embeddings.versions import to_vector_column
from embedbank.errors import ConflictError, InputError
from embedbank.joins.plan import Plan
from embedbank.tables.definition import Definition
from embedbank.tables.writing.revision import write
from embedbank.text import pretrained
from embedbank.text.model_files import find_folder
from tests.tickets.desk import TEXTS, add, day, tickets, train, vector_at

ROWS = tickets(32).assign(subject=TEXTS)
TEXT = {"name": "meaning", "method": "text", "text": "subject", "model": None}
needs_model = pytest.mark.skipif(not pretrained.is_installed(), reason="needs embedbank[text]")


@pytest.fixture
def encoded(monkeypatch):
    """Every text that a model is given."""
    texts = []
    encode = pretrained.TextModel.encode
    monkeypatch.setattr(
        pretrained.TextModel, "encode", lambda model, new: texts.extend(new.to_pylist()) or encode(model, new)
    )
    return texts


@needs_model
def test_the_vectors_are_close_to_those_of_sentence_transformers():
    from sentence_transformers import SentenceTransformer

    texts = [*TEXTS, "hi", "?", "12345", "我的卡还没到", "NPE in o.a.h.fs.s3a"]
    expected = SentenceTransformer(pretrained.DEFAULT_MODEL, device="cpu").encode(texts)
    found = pretrained.open_model().encode(texts)
    assert (found * expected).sum(axis=1).min() > 0.99
    assert pretrained.open_model().encode(texts[-1:]).tobytes() == found[-1:].tobytes()
    long = [" ".join(TEXTS * 3)]
    by_pytorch = pretrained.open_model(device="cpu:0").encode([*texts, *long])
    assert np.allclose(by_pytorch[:-1], expected, atol=1e-5)
    assert by_pytorch[-1] @ pretrained.open_model().encode(long)[0] > 0.99


@needs_model
def test_a_column_after_a_long_text_still_counts(store):
    log = "INFO worker heartbeat received. " * 60
    add(store, ROWS[:4].assign(log=log, body=[f"{text}. " * 30 for text in TEXTS[:4]]))
    train(store, **TEXT | {"text": ["log", "body"]})
    found = store.embedding("meaning").search(
        ["billing mistake", "network outage", "login trouble", "missing parcel"], k=1
    )
    assert found.key.tolist() == [0, 1, 2, 3]


@needs_model
def test_a_text_vector_is_known_when_its_row_is(store):
    add(store, ROWS[:8], delay="1h")
    assert store.train("meaning", events="tickets", key="ticket", text="subject").as_of is None
    add(store, ROWS[8:11].assign(subject=[TEXTS[8], " ", None]), "append")
    assert not vector_at(store, "meaning", 8, day(8) + pd.Timedelta("59min")).any()
    expected = pretrained.open_model().encode(TEXTS[:9])
    for ticket in (0, 8):
        assert np.allclose(vector_at(store, "meaning", ticket, day(ticket) + pd.Timedelta("1h")), expected[ticket])
    assert store.embedding("meaning").lookup([9, 10]).status.tolist() == ["fallback"] * 2
    assert len(store.embedding("meaning").search("a bill", k=99)) == 9


@needs_model
def test_each_text_is_encoded_once_across_appends_merges_retrains_and_processes(store, encoded):
    add(store, ROWS[:4])
    train(store, **TEXT)
    for first in range(4, 32, 4):
        add(store, ROWS[first : first + 4], "append")
        eb.Store(store.root).embedding("meaning").neighbours([first])
    add(store, ROWS[::-1], "replace")
    train(eb.Store(store.root), model=None, text="subject")
    assert sorted(encoded) == sorted(TEXTS)


@needs_model
def test_a_changed_or_lost_model_is_an_error_and_loses_no_row(store, tmp_path):
    folder = shutil.copytree(find_folder(pretrained.DEFAULT_MODEL), tmp_path / "model")
    add(store, ROWS[:4])
    before = train(store, **TEXT | {"model": str(folder)}).vectors
    pretrained._open_pinned.cache_clear()  # as in the next process
    add(store, ROWS[4:6], "append")
    embedding = store.embedding("meaning")

    weights = folder / "model.safetensors"
    original = weights.read_bytes()
    weights.write_bytes(original[:-4] + bytes(4))
    with pytest.raises(ConflictError, match="has changed since"):
        embedding.lookup([5])
    weights.write_bytes(original[:100])
    with pytest.raises(InputError, match="cannot be loaded"):
        train(store, **TEXT | {"model": str(folder)})
    weights.unlink()
    with pytest.raises(InputError, match="cannot be loaded.*holds no weights"):
        embedding.search("a new bill")
    assert (embedding.lookup(range(4)).vectors == before).all()
    weights.write_bytes(original)
    assert embedding.lookup(range(6)).status.tolist() == ["found"] * 6


def test_the_core_install_reads_words_unless_a_model_is_named(store, monkeypatch):
    monkeypatch.setattr(pretrained, "_LIBRARIES", ("not_installed",))
    add(store, ROWS)
    assert train(store, **TEXT).info["model"] is None
    add(store, ROWS[:1].assign(ticket=99, subject="one more"), "append")
    assert train(store, **TEXT).number == 1
    assert store.embedding("meaning", at=day(5)).search("Forgot passwort", k=1).key[0] == TEXTS.index(
        "I forgot my password"
    )
    with pytest.raises(eb.EmbedbankError, match="'text' extra"):
        train(store, **TEXT | {"model": pretrained.DEFAULT_MODEL})


@pytest.fixture
def earlier(store):
    """Text vectors as formats 1 and 2 keep them: a table that records what it was made from."""
    store.add_features("tickets", ROWS[["ticket", "subject"]][:2], key="ticket")
    origin = {"method": "text", "source": "tickets", "text": ["subject"], "model": "m", "lineage": "tickets@1"}
    rows = pa.table({"ticket": [0, 1], "meaning": to_vector_column(np.eye(2, dtype="f4"))})
    store.add_team("ads"), store.add_team("hr")
    with store.writing():
        write(store, "meaning", Definition("features", ("ticket",), origin=origin), [rows], "replace", "hr", "Notes")
    return store


def test_an_earlier_table_of_vectors_is_read_until_its_source_moves_on(earlier):
    saved = Plan.resolve(earlier, ["meaning"]).to_json()
    assert earlier.embedding("meaning").lookup([1]).vectors.tolist() == [[0, 1]]
    earlier.add_features("tickets", ROWS[["ticket", "subject"]][2:4], key="ticket", mode="append")
    for read in (lambda: Plan.from_json(earlier, saved), lambda: earlier.embedding("meaning")):
        with pytest.raises(ConflictError, match="lacks the later rows of 'tickets'"):
            read()
    assert earlier.embedding("meaning@1").lookup([1]).vectors.tolist() == [[0, 1]]


def test_a_train_replaces_an_earlier_table_and_keeps_its_owner_and_grants(earlier):
    earlier.grant("meaning", "ads")
    with pytest.raises(eb.PromotionRefused, match="'ads'"):
        train(earlier, **TEXT | {"model": False})
    assert train(earlier, **TEXT | {"model": False, "force": True}).is_encoder
    lineage = earlier.lineage("meaning")
    assert (lineage["owner"], lineage["description"]) == ("hr", "Notes")
    assert earlier.revoke("meaning", "ads").kind == "embedding"
