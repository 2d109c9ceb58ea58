"""Neighbours of real products.

Whether products' neighbours make sense, on the Online Retail data (Chen, Sain and Guo, 2012). Vectors are learned from
which invoices the products are on, with default options, and never see a description. The figure is the share of each
product's 10 nearest neighbours whose description shares a word of three or more letters with its own. The peer is the
same share for random pairs of products.
"""

import re
import tempfile
from collections.abc import Iterator

import numpy as np
import pandas as pd

import embedbank as eb
from benchmarks.bench_trainers_events import nearest
from benchmarks.harness import SHARED, Figure


def _sharing(words: list[set[str]], pairs: np.ndarray) -> float:
    return 100 * float(np.mean([bool(words[row[0]] & words[other]) for row in pairs for other in row[1:]]))


def run(scale: float) -> Iterator[Figure]:
    lines = pd.read_parquet(SHARED / "raw" / "online_retail.parquet").query("Quantity > 0 and UnitPrice > 0")
    lines = lines[: int(len(lines) * scale)]
    descriptions = lines.groupby("StockCode").Description.first()
    with tempfile.TemporaryDirectory() as folder:
        store = eb.Store.create(folder)
        store.add_events("purchases", lines, ids=["StockCode", "InvoiceNo"], time="InvoiceDate")
        for method in ("svd", "skipgram"):
            version = store.train(method, method=method, events="purchases", key="StockCode", context="InvoiceNo")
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
