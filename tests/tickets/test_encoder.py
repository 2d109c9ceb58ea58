"""The method `ticket`: what a vector is made of, the time rules, and adapting."""

import numpy as np
import pandas as pd
import pytest

import embedbank as eb
from embedbank.errors import ConflictError, InputError, LeakageError
from tests.tickets.desk import add, day, tickets, train, vector_at

ROWS = tickets()
CLOSED = pd.DataFrame({"ticket": ROWS.ticket, "time": ROWS.opened, "closed": ROWS.opened + pd.Timedelta("2d")})
TIMES = {"time": "time", "known_at": "closed"}


def test_columns_get_their_roles_and_the_embedding_is_listed(store):
    add(store, ROWS.assign(serial=[f"s{n}" for n in range(200)], empty=None, urgent=ROWS.minutes > 50))
    version = train(store, ignore="minutes")
    roles = {"text": ["subject"], "categories": ["user", "queue", "channel", "urgent"], "numbers": [], "vectors": []}
    assert version.info["columns"] == roles
    assert version.info["left_out"] == ["minutes", "serial", "empty"]
    assert [release.name for release in store.embeddings()] == ["ticket"]
    assert np.allclose(np.linalg.norm(version.vectors, axis=1), 1)


@pytest.mark.parametrize("options", [{}, {"dim": 8}, {"target": "queue"}])
def test_a_row_has_one_vector_whether_stored_or_not_and_in_any_company(store, options):
    add(store, ROWS[:150])
    version = train(store, **options)
    unstored = store.embedding("ticket").encode(rows=ROWS)
    add(store, ROWS[150:], "append")
    embedding = eb.Store(store.root).embedding("ticket")
    one_by_one = np.vstack([embedding.lookup([key]).vectors for key in (3, 199)])
    assert one_by_one.tobytes() == unstored[[3, 199]].tobytes()
    assert embedding.lookup(range(200)).vectors.tobytes() == unstored.tobytes()
    assert version.vectors.tobytes() == unstored[:150].tobytes()
    assert embedding.lookup([999, None]).status.tolist() == ["fallback", "missing"]


def test_a_vector_is_that_of_the_newest_row_known_at_the_time(store):
    edited = ROWS[[n == 120 for n in range(200)]].assign(opened=day(130), subject="something else entirely")
    add(store, pd.concat([ROWS, edited]), delay="1h")
    train(store, as_of=day(100))
    first, second = store.embedding("ticket").encode(rows=pd.concat([ROWS[120:121], edited]))
    assert np.isnan(vector_at(store, "ticket", 5, day(99))).all()
    assert not vector_at(store, "ticket", 120, day(120) + pd.Timedelta("59min")).any()
    assert (vector_at(store, "ticket", 120, day(130)) == first).all()
    assert (vector_at(store, "ticket", 120, day(131)) == second).all()


@pytest.mark.parametrize("teacher", ["none", "labels", "duplicates"])
def test_what_was_known_after_as_of_changes_nothing(tmp_path, teacher):
    found = []
    for seed in (1, 2):
        store = eb.Store.create(tmp_path / str(seed))
        rows = pd.concat([ROWS[:100], tickets(seed=seed)[100:]])
        add(store, rows)
        unknown = CLOSED.closed >= day(100)
        labels = CLOSED.assign(
            code=ROWS.queue.mask(unknown, f"new {seed}"), same=(ROWS.ticket // 2).mask(unknown, seed)
        )
        options = {
            "labels": {"labels": labels, "target": "code", **TIMES},
            "duplicates": {"labels": labels, "duplicates": "same", "known_at": "closed"},
        }
        found.append(train(store, as_of=day(100), **options.get(teacher, {})))
    assert found[0].keys.to_pylist() == list(range(100))
    assert found[0].vectors.tobytes() == found[1].vectors.tobytes()


def vote_accuracy(store, name, rows, answers):
    found = store.embedding(name).search(rows.drop(columns=["ticket", "opened"]), k=3)
    return np.mean(answers[found.key] == answers[rows.ticket].repeat(3))


def test_labels_teach_which_columns_matter(store):
    add(store, ROWS[:150])
    train(store, "plain")
    version = train(store, labels=CLOSED.assign(code=ROWS.channel)[:150], target="code", **TIMES)
    channels = ROWS.channel.to_numpy()
    assert (
        vote_accuracy(store, "plain", ROWS[150:], channels)
        < 0.6
        < 0.95
        < vote_accuracy(store, "ticket", ROWS[150:], channels)
    )
    assert max(version.info["weights"], key=version.info["weights"].get) == "channel"


def test_duplicates_teach_which_columns_matter(store):
    originals = ROWS[:100].assign(device=[f"d{n}" for n in range(100)])
    repeats = ROWS[100:].assign(device=originals.device.to_numpy())
    add(store, pd.concat([originals, repeats[:60]]))
    pairs = {"ticket": range(100, 160), "original": range(60), "found": repeats.opened[:60]}
    train(store, "plain")
    train(store, labels=pairs, duplicates="original", known_at="found")
    found = {name: store.embedding(name).search(repeats[60:], k=1).key for name in ("plain", "ticket")}
    assert np.mean(found["plain"] == range(60, 100)) < 0.2
    assert np.mean(found["ticket"] == range(60, 100)) > 0.9


def test_vectors_are_never_scored_on_the_labels_that_they_learned(store):
    store.add_features("tickets", ROWS.drop(columns="opened"), key="ticket")
    train(store, target="queue")
    with pytest.raises(LeakageError, match="learned from these labels"):
        store.fit("m", ROWS[["ticket", "queue"]], target="queue", features=["ticket"])


def test_the_embedding_of_an_id_brings_its_neighbours_near(store):
    add(store, ROWS[["ticket", "user", "opened"]])
    groups = np.eye(2)[np.arange(40) % 2]
    store.publish("people", range(40), groups, key="person", as_of=day(50))
    people = eb.Vectors("people", key="user")
    with pytest.raises(InputError, match="'people' is as of 2024-02-20"):
        train(store, features=[people], as_of=day(40))
    train(store, features=[people])
    found = store.embedding("ticket").search({"user": 31}, k=50, show=["user"])  # This user has no ticket yet.
    assert set(found.user % 2) == {1}


def test_a_static_table_inherits_the_history_of_its_ids_embedding(store):
    add(store, ROWS)
    store.train("taste", events="tickets", key="user", context="queue", dim=2)
    store.add_features("notes", ROWS[["ticket", "user"]], key="ticket")
    train(store, "note", events="notes", features=["taste"])
    with pytest.raises(LeakageError, match="learned from timed rows"):
        store.training_set({"ticket": [1]}, features=["note"])


def test_a_backfill_keeps_its_space_and_a_repeat_adds_nothing(store):
    add(store, ROWS)
    options = {"labels": CLOSED.assign(code=ROWS.queue), "target": "code", "every": "70d", **TIMES}
    assert train(store, **options).number == train(store, **options).number == 3
    assert {version.space for version in store.versions("ticket")} == {1}
    store.add_team("ads"), store.grant("ticket", "ads")
    with pytest.warns(UserWarning, match="ads"):
        assert not train(store, ignore="channel").promoted


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"text": "subjects"}, InputError, "Did you mean 'subject'"),
        ({"ignore": "chanel"}, InputError, "Did you mean 'channel'"),
        ({"key": None}, InputError, "one of ticket, user"),
        ({"dim": 500}, InputError, "too many for 200"),
        ({"features": ["tickets:queue"]}, InputError, "several IDs|embeddings of its IDs"),
        ({"labels": ROWS, "target": "queue"}, LeakageError, "changes with time"),
        ({"labels": ROWS, "duplicates": "user"}, LeakageError, "when each duplicate was found"),
        ({"labels": ROWS[:5], "duplicates": "user", "at": "now"}, InputError, "at least 10"),
        ({"labels": CLOSED.assign(ticket=-1, y=ROWS.queue), "target": "y", **TIMES}, InputError, "No label has a row"),
        ({"method": "text", "text": "subject", "target": "queue"}, InputError, "method 'ticket' takes it"),
        ({"name": "tickets"}, ConflictError, "table"),
    ],
)
def test_mistakes_are_refused(store, options, error, message):
    add(store, ROWS)
    with pytest.raises(error, match=message):
        train(store, **options)
    assert not store.embeddings()
