"""Real products and their text.

On the Online Retail data (Chen, Sain and Guo, 2012). For `svd` and `skipgram`, vectors are learned from which invoices
the products are on, with default options, and never see a description. The figure is the share of each product's 10
nearest neighbours whose description shares a word of three or more letters with its own. The peer is the same share for
random pairs of products. `text` encodes the first four descriptions of each invoice with all-MiniLM-L6-v2 in float32,
and stores the vectors. Its peer is sentence-transformers' own `encode` of the distinct texts, with the model loaded. A
command is a new process, beside the peer's whole script, and shows each one's peak heap.
"""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from benchmarks.harness import SHARED, Figure
from benchmarks.trainer_races import nearest, peer, side_by_side, timed, track


def _sharing(words: list[set[str]], pairs: np.ndarray) -> float:
    return 100 * float(np.mean([bool(words[row[0]] & words[other]) for row in pairs for other in row[1:]]))


def _neighbours(lines: pd.DataFrame) -> Iterator[Figure]:
    descriptions = lines.groupby("StockCode").Description.first()
    with track(lines) as on:
        on.store.add_events("purchases", lines, ids=["StockCode", "InvoiceNo"], time="InvoiceDate")
        for method in ("svd", "skipgram"):
            version = on.train(method=method, events="purchases", key="StockCode", context="InvoiceNo")
            words = [set(re.findall("[A-Z]{3,}", text.upper())) for text in descriptions[version.keys.to_pylist()]]
            neighbours = nearest(version.vectors, version.rows)
            shuffled = np.random.default_rng(0).integers(version.rows, size=neighbours.shape)
            yield Figure(
                f"{method}, neighbours that share a description word",
                _sharing(words, neighbours),
                "%",
                "random pairs",
                _sharing(words, shuffled),
                higher_is_better=True,
                note=f"{version.rows:,} products, dimension {version.dim}",
            )


def _text(invoices: pd.DataFrame) -> Iterator[Figure]:
    options = {"method": "text", "table": "invoices", "text": "words"}
    with track(invoices) as on:
        on.store.add_features("invoices", invoices, key="InvoiceNo")
        seconds, version = timed(lambda: on.train(**options))
        other = peer("sentence-transformers", "text", on.path)
        gap = np.abs(version.lookup(invoices.InvoiceNo).vectors - other.result["vectors"]).max()
        assert gap < 1e-4, gap
        case, note = f"text, {len(invoices):,} invoices", f"values differ by {gap:.0e} at most"
        yield from side_by_side(case, seconds, on.train_command(**options), other, note)


def run(scale: float) -> Iterator[Figure]:
    lines = pd.read_parquet(SHARED / "raw" / "online_retail.parquet").query("Quantity > 0 and UnitPrice > 0")
    yield from _neighbours(lines[: int(len(lines) * scale)])
    words = lines.groupby("InvoiceNo").head(4).groupby("InvoiceNo").Description.agg(", ".join).str.strip()
    for rows in sorted({max(30, int(rows * scale)) for rows in (30, 200, 2000)}):
        yield from _text(words[:rows].reset_index(name="words"))
