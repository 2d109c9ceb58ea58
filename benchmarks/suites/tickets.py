"""Tickets.

Encoding is of banking77's real queries by all-MiniLM-L6-v2, with the model loaded. For Hadoop's bugs, a monthly
backfill learns from no pair, and each duplicate is searched for as of its own creation, by its title alone. On the
incident log, the 20 nearest tickets that closed before May vote on the closing code of each later one. Searches over
HTTP are sent one at a time, with texts that are not stored. Their tickets repeat banking77's 10,003 training queries,
each time with a simulated customer and channel.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import embedbank as eb
from benchmarks.peers import tickets as peers
from benchmarks.results import Figure
from benchmarks.servers import embedbank_server, load, post
from benchmarks.timing import Job, measure, stopwatch
from benchmarks.workloads.tickets import banking_queries, hadoop_bugs, help_desk, incidents

CASES = ["encoding", "duplicates", "votes", "search"]
SHARE = {"unit": "", "higher_is_better": True}
LEAST_COSINE = 0.99
PUBLISHED_RECALL = 0.74
"""The better peer's share in the data's own description. The peer that runs here raises the bar if it beats that."""
VOTERS = 20


def encode(folder: Path, texts: list[str]) -> Job:
    store = eb.Store.create(folder / "store")
    store.add_features("notes", {"id": [1], "text": ["The model is opened for this one."]}, key="id")
    store.train("meaning", method="text", table="notes", text="text", model=peers.MODEL)
    return partial(store.embedding("meaning").encode, texts)


def encoding(scale: float, folder: Path) -> Iterator[Figure]:
    texts = banking_queries().text.sample(max(50, int(2000 * scale)), random_state=0).tolist()
    ours = measure(encode, folder, texts, answer=np.asarray)
    theirs = measure(peers.encode_with_sentence_transformers, texts, answer=np.asarray)
    cosine = float((ours.answer * theirs.answer).sum(axis=1).min())
    yield Figure(
        f"Encoding {len(texts):,} texts",
        ours.seconds,
        "sentence-transformers",
        theirs.seconds,
        target=2,
        fell_short=cosine < LEAST_COSINE,
        note=f"least cosine {cosine:.4f}",
    )


def duplicates(scale: float, folder: Path) -> Iterator[Figure]:
    bugs, pairs = hadoop_bugs(max(150, int(2503 * scale)))
    store = eb.Store.create(folder / "store")
    store.add_events("bugs", bugs, ids="issue_id", time="created")

    def recall(name: str) -> float:
        hits = []
        for original, duplicate in pairs.itertuples(index=False):
            earlier = store.embedding(name, at=bugs.created[duplicate]).neighbours(bugs.issue_id[duplicate], k=10)
            hits.append(bugs.issue_id[original] in set(earlier.key))
        return float(np.mean(hits))

    similarities = peers.tf_idf_similarities(bugs.summary)
    ranks = [(similarities[later, :later] > similarities[later, first]).sum() for first, later in pairs.to_numpy()]
    theirs = float(np.mean(np.array(ranks) < 10))
    store.train("ticket", method="ticket", events="bugs", every="month")
    store.train("words", method="ticket", events="bugs", every="month", model=False)
    store.train("meaning", method="text", events="bugs", text="summary")
    case = f"Share of {len(pairs)} duplicates whose original is among the 10 nearest"
    limit = max(theirs, PUBLISHED_RECALL)
    yield Figure(case, recall("ticket"), "TF-IDF", theirs, limit=limit, headline=True, **SHARE)
    yield Figure(f"{case}, core install", recall("words"), "TF-IDF", theirs, **SHARE)
    yield Figure(f"{case}, by the model alone", recall("meaning"), "TF-IDF", theirs, **SHARE)


def votes(scale: float, folder: Path) -> Iterator[Figure]:
    closed, new, ids = incidents(step=min(25, round(1 / scale)))
    columns = new.columns.drop(["time", "y"]).tolist()
    store = eb.Store.create(folder / "store")
    store.add_events("tickets", closed[["ticket", "time", *columns]], ids=["ticket", *ids], time="time")

    def accuracy(nearest: np.ndarray) -> float:
        codes = pd.DataFrame(closed.y.to_numpy()[nearest.reshape(-1, VOTERS)])
        return float(np.mean(codes.mode(axis=1)[0].to_numpy() == new.y.to_numpy()))

    def trained(name: str, **labels: object) -> float:
        store.train(name, method="ticket", events="tickets", key="ticket", as_of=new.time.min(), **labels)
        return accuracy(store.embedding(name).search(new[columns], k=VOTERS).key.to_numpy())

    theirs = accuracy(peers.nearest_one_hot(closed[columns], new[columns], VOTERS))
    adapted = trained("adapted", labels=closed, target="y", time="time", known_at="known_at")
    case = f"Accuracy of a vote on {len(new):,} closing codes"
    yield Figure(case, adapted, "one-hot rows", theirs, target=1, **SHARE)
    yield Figure(f"{case}, learning from no label", trained("plain"), "one-hot rows", theirs, **SHARE)


def search(scale: float, folder: Path) -> Iterator[Figure]:
    queries = banking_queries()
    tickets = help_desk(max(200, int(100_000 * scale)), queries.text[queries.split == "train"])
    store = eb.Store.create(folder / "store")
    store.add_events("tickets", tickets, ids=["ticket", "customer"], time="opened")
    training, _ = stopwatch(partial(store.train, "ticket", method="ticket", events="tickets", key="ticket"))
    indexing, _ = stopwatch(store.embedding("ticket").warm)
    key = store.add_team("support")
    store.grant("ticket", "support")
    texts = queries.text[queries.split == "test"].sample(frac=1, random_state=0).tolist()

    embedding = store.embedding("ticket")
    found, best = (
        embedding.search(texts[:200], exact=exact).score.to_numpy().reshape(-1, 10) for exact in (False, True)
    )
    recall = float(np.mean(found >= best[:, -1:] - 1e-6))

    case = f"Searching {len(tickets):,} tickets by text over HTTP"
    with embedbank_server(store.root) as url:
        route = f"{url}/v1/embeddings/ticket/search"
        for exact in (False, True):
            bodies = [{"texts": [text], "k": 10, "exact": exact} for text in texts]
            assert len(post(route, key, bodies[0]).json()["neighbours"][0]) == 10
            p99 = load(route, key, bodies, connections=1, seconds=6 * scale).p99
            if exact:
                yield Figure(f"{case}, p99 with `exact`", p99)
            else:
                note = f"recall {recall:.3f}, after {training:.0f} s to train and {indexing:.0f} s to index"
                yield Figure(f"{case}, p99", p99, limit=0.05, fell_short=recall < 0.95, headline=True, note=note)


def run(case: str, scale: float, folder: Path) -> Iterator[Figure]:
    return {"encoding": encoding, "duplicates": duplicates, "votes": votes, "search": search}[case](scale, folder)
