"""A pipeline replaces only its own work, and moves no shared name to another space unasked."""

import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import embedbank as eb
from embedbank.catalog import ownership
from embedbank.cli import main
from embedbank.errors import ConflictError, PromotionRefused
from embedbank.pipeline import runner
from tests.pipelines.test_runner import made, pipeline  # noqa: F401
from tests.trainers.planted import day, planted

SMALL = """\
tables:
  events: {file: "events*.csv", ids: [user, item], time: time, description: Clicks}
embeddings:
  item: {events: events, key: item, context: user, dim: 4, every: 20d}
  user: {events: events, key: user, context: item, dim: 2}
"""
DATA = planted(800)[["user", "item", "time"]]


def small(folder, rows=DATA):
    folder.mkdir(exist_ok=True)
    rows.to_csv(folder / "events.csv", index=False)
    (folder / "p.yaml").write_text(SMALL)
    return folder / "p.yaml"


def test_later_files_add_only_their_cutoffs(tmp_path, store):
    path = small(tmp_path / "a", DATA[DATA.time < day(40)])
    eb.run(path, store)
    DATA[DATA.time >= day(40)].to_csv(path.with_name("events-2.csv"), index=False)  # It is read first.
    assert made(eb.run(path, store)) == ["events@2", "item@4", "user@2"]
    assert made(eb.run(path, store)) == []
    assert store.embedding("item", at=day(45)).version == 2


def test_a_description_or_owner_is_applied_and_nothing_is_made(pipeline, store):  # noqa: F811
    eb.run(pipeline, store)
    store.add_team("crm")
    steps = ("tables.orders", "embeddings.product", "models.big")
    notes = {f"{step}.{part}": text for step in steps for part, text in (("owner", "crm"), ("description", "orders"))}
    assert made(eb.run(pipeline, store, overrides=notes)) == []
    with store.catalog.read() as db:
        for table in ownership.OWNED.values():
            assert ("crm", "orders") in [(row.owner, row.description) for row in db.execute(table.select())]

    store.add_team("growth")
    store.set_owner("orders", "growth")
    assert "orders@2" in made(eb.run(pipeline, store, overrides=notes | {"tables.orders.delay": "1h"}))
    with store.catalog.read() as db:
        assert ownership.owners(db)["table", "orders"] == "growth"


def test_an_edit_does_not_move_a_granted_name_unless_forced(tmp_path, store):
    path = small(tmp_path / "a")
    eb.run(path, store)
    store.add_team("crm")
    store.grant("item", "crm")
    edit = {"embeddings.item.weighting": "count"}
    for _ in range(2):
        with pytest.raises(PromotionRefused, match=r"line 4.*item@8.*crm.*space: same.*--force"):
            eb.run(path, store, overrides=edit)
    command = ["run", str(path), "--store", str(store.root), "--set", "embeddings.item.weighting=count"]
    with pytest.raises(SystemExit, match="1"):
        main(command)
    assert (store.embedding("item").version, len(store.versions("item"))) == (4, 8)
    assert made(eb.run(path, store)) == []

    with pytest.raises(SystemExit, match="0"):
        main([*command, "--force"])
    assert store.embedding("item").version == 8
    assert made(eb.run(path, store, overrides=edit)) == []


def test_another_as_of_stays_in_the_space(tmp_path, store):
    path = small(tmp_path / "a")
    for end in (40, 60):
        eb.run(path, store, overrides={"embeddings.item.as_of": day(end).date()})
    assert [(version.space, version.promoted) for version in store.versions("item")] == [(1, True)] * 3


LABELS = pd.DataFrame({"user": range(200), "x": np.arange(200) % 7, "y": np.arange(200) % 2})
BY_HAND = {
    "profile": lambda store: store.add_features("profile", {"user": [1], "age": [9]}, key="user", mode="append"),
    "product": lambda store: store.publish("product", [1, 2], np.eye(2), key="item", space="new"),
    "model big": lambda store: store.fit("big", LABELS, target="y", models="baseline", preset="fast"),
    "set big": lambda store: store.training_set(LABELS, features=["other:v"], save="big"),
}


@pytest.mark.parametrize("what", BY_HAND)
def test_it_replaces_neither_what_it_did_not_make_nor_what_was_changed(pipeline, store, what):  # noqa: F811
    store.add_features("other", {"user": [1], "v": [1]}, key="user")
    BY_HAND[what](store)
    with pytest.raises(ConflictError, match=f"{what}@1 was not made by this pipeline"):
        eb.run(pipeline, store)
    assert "orders" not in [table.name for table in store.tables()]
    eb.run(pipeline, store, force=True)
    assert made(eb.run(pipeline, store)) == []
    BY_HAND[what](store)
    with pytest.raises(ConflictError, match=f"{what}@3 was changed outside"):
        eb.run(pipeline, store)


@pytest.mark.parametrize(
    ("what", "verb"),
    [("profile", "add_features"), ("product", "train"), ("model big", "fit"), ("set big", "training_set")],
)
def test_a_write_by_someone_else_during_a_step_is_reported(pipeline, store, what, verb, monkeypatch):  # noqa: F811
    store.add_features("other", {"user": [1], "v": [1]}, key="user")
    real = getattr(eb.Store, verb)

    def overtaken(*arguments, **options):
        monkeypatch.undo()
        with ThreadPoolExecutor() as someone_else:
            someone_else.submit(BY_HAND[what], eb.Store(store.root)).result()
        return real(*arguments, **options)

    monkeypatch.setattr(eb.Store, verb, overtaken)
    name = what.split()[-1]
    with pytest.raises(ConflictError, match=f"Someone wrote {name}@1 while the pipeline was writing {name}@2"):
        eb.run(pipeline, store)


def test_a_rollback_and_a_new_holder_of_the_name_are_noticed(tmp_path, store):
    path = small(tmp_path / "a")
    eb.run(path, store)
    eb.run(path, store, overrides={"embeddings.user.dim": 3})
    store.rollback("user")
    with pytest.raises(ConflictError, match="user@1 was changed outside"):
        eb.run(path, store)
    store.delete("table", "events")
    store.add_events("events", DATA, ids=["user", "item"], time="time")
    with pytest.raises(ConflictError, match="events@2 was not made by"):
        eb.run(path, store)


def test_two_pipelines_keep_to_their_own_and_one_may_move(tmp_path, store):
    first, second = small(tmp_path / "a"), small(tmp_path / "b")
    eb.run(first, store)
    assert made(eb.run(second, store)) == []
    small(second.parent, DATA[:700])
    with pytest.raises(ConflictError, match=r"events@1 belongs to the pipeline .*a/p.yaml"):
        eb.run(second, store)
    shutil.rmtree(first.parent)
    assert made(eb.run(second, store, overrides={"name": "clicks"}))[0] == "events@2"
    assert made(eb.run(small(tmp_path / "c"), store, overrides={"name": "clicks"}))[0] == "events@3"


def test_a_run_that_dies_after_a_write_still_knows_its_work(tmp_path, store, monkeypatch):
    path = small(tmp_path / "a")
    with monkeypatch.context() as patched:
        patched.setattr(runner, "log_step", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            eb.run(path, store)
    assert made(eb.run(path, store)) == ["item@4", "user@1"]


def test_a_pipeline_that_ran_on_format_1_goes_on(tmp_path):
    """The archive is the store that the first release made of `SMALL`, from the rows before day 40."""
    zipfile.ZipFile(Path(__file__).with_name("ran-on-format-1.zip")).extractall(tmp_path)
    store = eb.Store(tmp_path / "store")
    assert made(eb.run(tmp_path / "p.yaml", store, overrides={"embeddings.item.description": "Items"})) == []
    DATA[DATA.time >= day(40)].to_csv(tmp_path / "events-2.csv", index=False)
    assert made(eb.run(tmp_path / "p.yaml", store)) == ["events@2", "item@4", "user@2"]
    assert {version.space for name in ("item", "user") for version in store.versions(name)} == {1}


def test_text_vectors_follow_their_table_without_counting_as_changed(tmp_path, store):
    path = tmp_path / "p.yaml"
    meaning = "{table: notes, text: body, model: false}"
    path.write_text(f"tables: {{notes: {{file: notes.csv, key: id}}}}\nembeddings: {{meaning: {meaning}}}")
    for rows, expected in (("1,a", ["notes@1", "meaning@1"]), ("1,a\n2,bcd", ["notes@2"]), ("1,a\n2,bcd", [])):
        (tmp_path / "notes.csv").write_text(f"id,body\n{rows}\n")
        assert made(eb.run(path, store)) == expected
    assert store.embedding("meaning").search(["bcd"], k=1)["key"].tolist() == [2]
    store.train("meaning", table="notes", text=["body", "id"], model=False)
    with pytest.raises(ConflictError, match="changed outside"):
        eb.run(path, store)
