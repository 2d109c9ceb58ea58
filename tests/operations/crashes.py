"""Interrupt write operations at seeded points, and check that each leaves the old state or the new.

    python -m tests.operations.crashes --rounds 200 [--catalog URL]
    unshare -rm python -m tests.operations.crashes --rounds 60 --full-disk

Each operation first runs to its end on a copy of the store. That shows the new state, and counts its steps: writes to
the file system and SQL statements. On the store itself it is then killed at one of those steps, or up to 2 ms later,
which lands inside SQLite and Parquet too. With --full-disk, the store's own small file system fills up instead.
"""

# ruff: noqa: E402, T201
import argparse
import errno
import itertools
import json
import logging
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import traceback
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

# Forked children cannot use the thread pools of OpenMP, so nothing here may start one.
os.sched_setaffinity(0, {random.choice(sorted(os.sched_getaffinity(0)))})

import numpy as np
import sqlalchemy as sa

import embedbank as eb
from embedbank.catalog import schema
from embedbank.feast_registry import database, settings, unused_folders, views
from embedbank.feast_registry.messages import message
from embedbank.lifecycle.erasure import erase as erasing
from embedbank.lifecycle.inventory import needed_files, read_inventory

USERS = 300
DISK_EVENTS = {"os.rename", "os.link", "os.remove", "os.rmdir", "os.mkdir", "fcntl.flock"}


def events(seed, rows=4000):
    rng = np.random.default_rng(seed)
    times = np.datetime64("2024-01-01", "s") + rng.integers(0, 90 * 86400, rows)
    return {"user": rng.integers(0, USERS, rows), "item": rng.integers(0, 40, rows), "at": times, "x": rng.random(rows)}


def add(store, seed):
    store.add_events("clicks", events(seed), ids=["user", "item"], time="at", mode="append" if seed % 4 else "replace")


def publish(store, seed):
    vectors = np.random.default_rng(seed).normal(size=(USERS, 64))
    store.publish("outside", np.arange(USERS), vectors, key="user", as_of="2024-01-01", space="same")


def train(store, seed):
    options = {"events": "clicks", "key": "item", "context": "user", "dim": 4, "every": "30d", "seed": seed}
    store.train("item", method="svd", space="new", **options)


def promote(store, seed):
    earlier = [version for version in store.versions("outside") if not version.promoted]
    store.promote(earlier[seed % len(earlier)].ref)


def fit(store, seed):
    rng = np.random.default_rng(seed)
    users = rng.integers(0, 30, 300)
    labels = {"user": users, "x": rng.random(300), "y": users % 2 ^ (rng.random(300) < 0.1)}
    store.fit("churn", labels, target="y", ids=["user"], preset="fast", folds=2)


def gc(store, seed):
    store.gc(older_than=0, keep_releases=1)


def erase(store, seed):
    """The model knows the first 30 users. Ten of them stay, so that it can be fitted again."""
    store.erase("user", [10 + seed % 20, 30 + seed % (USERS - 30)])


OPERATIONS = {operation.__name__: operation for operation in (add, publish, train, promote, fit, gc, erase)}


def state(store):
    """All that a user can read, and nothing that depends on the clock."""
    with store.catalog.read() as db:
        revisions = db.execute(sa.select(schema.revisions).where(schema.revisions.c.content.is_not(None))).all()
        names = db.scalars(sa.select(schema.embeddings.c.name)).all()
    found = {"current": store.table("clicks").ref}
    for ref in (f"{row.name}@{row.number}" for row in revisions):
        found[ref] = store.table(ref).scan(["x"]).rows["x"].to_numpy().tobytes()
    for version in (version for name in names for version in store.versions(name)):
        found[version.ref] = version.promoted, version.keys.to_pylist(), version.vectors.tobytes()
    if models := store.models():
        found["models"] = (
            len(models),
            store.model("churn").predict({"user": [1, 2, 99], "x": [0.1, 0.5, 0.9]}).tobytes(),
        )
    return found


def in_child(root, operation, at_step=None, fault=None):
    """Run the operation in a process of its own. Returns its reply, or None if it died without one."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            store, steps = eb.Store(root), itertools.count(1)

            def step(*_):
                if next(steps) == at_step:
                    fault()

            def audit(event, arguments):
                if event in DISK_EVENTS or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
                    step()

            sys.addaudithook(audit)
            sa.event.listen(sa.Engine, "before_cursor_execute", step)
            sa.event.listen(sa.Engine, "commit", step)
            try:
                operation(store)
                reply = {"steps": next(steps) - 1}
            except eb.EmbedbankError as error:
                reply = {"refused": str(error)}
            os.write(writer, json.dumps(reply).encode())
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as pipe:
        reply = pipe.read()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) in (0, -signal.SIGKILL, -signal.SIGALRM)
    return json.loads(reply) if reply else None


def kill(delay):
    """Neither signal has a handler, so the process ends wherever it is."""
    signal.setitimer(signal.ITIMER_REAL, delay) if delay else os.kill(os.getpid(), signal.SIGKILL)


def fill(ballast):
    with ballast.open("wb", buffering=0) as file:
        try:
            while True:
                file.write(bytes(1 << 20))
        except OSError as error:
            assert error.errno == errno.ENOSPC


def check_round(root, twin, operation, rng, ballast):
    """One interruption. Returns what it left, "old" or "new", or None if it came too late to interrupt."""
    store = eb.Store(root)
    before = state(store)
    shutil.copytree(root, twin) if store.catalog.embedded else store.backup(twin)
    steps = in_child(twin, operation)["steps"]
    after = state(eb.Store(twin))
    shutil.rmtree(twin)
    assert after != before

    fault = partial(fill, ballast) if ballast else partial(kill, rng.choice([0, rng.uniform(1e-5, 2e-3)]))
    reply = in_child(root, operation, rng.randint(1, steps), fault)
    left = state(eb.Store(root))
    allowed = [before, after] if reply is None else [after] if "steps" in reply else [before]
    if operation.func in (gc, erase) and reply is not None:
        allowed.append(after)  # it may fail while it tidies up after its transaction
    assert left in allowed, (operation, reply)
    if ballast:
        assert "space" in reply.get("refused", "space") or "full" in reply["refused"], reply
        ballast.unlink(missing_ok=True)

    store = eb.Store(root)
    with database.connect(store) as db:
        mirrored = database.read(db, database.VIEWS, settings.project(store))
    for view, entry in (pair for name in views.heads(store) for pair in views.entries(store, name).items()):
        assert entry.fingerprint.encode() in mirrored[view]
        folder = Path(message("FeatureView").FromString(mirrored[view]).spec.batch_source.file_options.uri)
        assert folder.parent == views.views_folder(store)
        assert len(list(folder.iterdir())) >= max(1, len(entry.versions))
    if operation.func is erase and left == after:
        operation(store)
        assert {path.name for path in store.files.folder.iterdir()} == needed_files(read_inventory(store)).keys()
        assert not unused_folders(store) and state(store) == after
    found = store.verify()
    assert (found.problems, found.repairs) == ([], []), (operation, found)
    if left == before:
        operation(store)
        assert state(store) == after
    assert not list(store.state.glob("scratch/*"))
    return None if reply is not None and not ballast else "old" if left == before else "new"


def prepare(store, name, seed):
    """Give the operation something to do, and return the seed with which it has."""
    while name == "erase" and not store.erase("user", 30 + seed % (USERS - 30), dry_run=True).places:
        seed += 1
    if name in ("promote", "gc"):
        for later in (1, 2):
            publish(store, seed + later)
        add(store, seed + 1)
    return seed


def run(folder, rounds, seed, names, catalog, full_disk):
    rng, outcomes, disk = random.Random(seed), Counter(), folder / "disk"
    disk.mkdir()
    if full_disk:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=96m", "tmpfs", disk], check=True)
    try:
        store = eb.Store.create(disk / "store", catalog=catalog)
        needed = {*names, "publish", "fit"} if "erase" in names else names
        for name in ["add", *(name for name in ("publish", "train", "fit") if name in needed)]:
            OPERATIONS[name](store, 0)  # The children inherit what this imports and compiles.
        while outcomes.total() < rounds:
            name, seed = names[outcomes.total() % len(names)], rng.randrange(10**6)
            operation = partial(OPERATIONS[name], seed=prepare(store, name, seed))
            if left := check_round(store.root, folder / "twin", operation, rng, full_disk and disk / "ballast"):
                outcomes[f"{name} left the {left} state"] += 1
    finally:
        if full_disk:
            with suppress(subprocess.CalledProcessError):
                subprocess.run(["umount", "--lazy", disk], check=True)
    return dict(sorted(outcomes.items()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--operations", nargs="+", default=list(OPERATIONS), choices=OPERATIONS)
    parser.add_argument("--catalog", help="an empty PostgreSQL database")
    parser.add_argument("--full-disk", action="store_true")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    erasing.GRACE_SECONDS = 0
    with tempfile.TemporaryDirectory() as folder:
        found = run(Path(folder), options.rounds, options.seed, options.operations, options.catalog, options.full_disk)
    print(json.dumps(found))
