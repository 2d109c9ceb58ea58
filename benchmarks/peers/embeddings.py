"""Learning vectors with scikit-learn, gensim and PyTorch, from data that is already in memory."""

import os
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import Job
from benchmarks.workloads.training import DIM, IDS, NUMBERS

HIDDEN = (128, 64)
"""The default layers of `supervised`."""


def svd(path: Path) -> Job:
    """TruncatedSVD of the matrix that `svd` starts from: log counts, weighted by rarity, in rows of unit length."""
    from scipy import sparse
    from sklearn.decomposition import TruncatedSVD
    from sklearn.preprocessing import normalize

    events = pd.read_parquet(path, columns=["item", "user"], dtype_backend="pyarrow")

    def job() -> tuple[np.ndarray, np.ndarray]:
        rows, items = pd.factorize(events["item"])
        columns, _ = pd.factorize(events["user"])
        matrix = sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, columns)))
        rarity = np.log1p(len(items) / np.bincount(matrix.indices)).astype(np.float32)
        matrix.data = np.log1p(matrix.data) * rarity[matrix.indices]
        return items.to_numpy(), TruncatedSVD(DIM, random_state=0).fit_transform(normalize(matrix))

    return job


def skipgram(path: Path) -> Job:
    """gensim on every core, with its sentences ready. Runs in the peers' environment."""
    from gensim.models import Word2Vec

    events = pd.read_parquet(path).sort_values("time", kind="stable")
    sentences = events["item"].astype(str).groupby(events["user"]).agg(list).tolist()
    cores = len(os.sched_getaffinity(0))

    def job() -> tuple[np.ndarray, np.ndarray]:
        same = {"vector_size": DIM, "window": 5, "negative": 5, "min_count": 1, "alpha": 0.1, "epochs": 5}
        model = Word2Vec(sentences, sg=1, workers=cores, **same)
        return np.array(model.wv.index_to_key), model.wv.vectors

    return job


def supervised(path: Path) -> Job:
    """Tuned PyTorch: sparse gradients, SparseAdam, and batches sliced from tensors.

    It validates five times an epoch on the last tenth of the rows, off the clock, until three in a row are worse or
    one is worse by a tenth. The job returns its best loss, and the seconds that it took to get there.
    """
    import torch
    from torch import nn

    labels = pd.read_parquet(path)
    training = labels[: len(labels) - len(labels) // 10]
    validation = labels[len(training) :]

    class Network(nn.Module):
        def __init__(self, vocabularies: list[pd.Index]) -> None:
            super().__init__()
            self.tables = nn.ModuleList(nn.Embedding(len(known) + 1, DIM, sparse=True) for known in vocabularies)
            for weights in self.tables.parameters():
                nn.init.normal_(weights, std=0.01)  # This learns far sooner than PyTorch's default of 1.
            self.layers = nn.Sequential()
            width = DIM * len(IDS) + len(NUMBERS)
            for units in HIDDEN:
                self.layers.extend([nn.Linear(width, units), nn.BatchNorm1d(units), nn.ReLU(), nn.Dropout(0.1)])
                width = units
            self.layers.append(nn.Linear(width, 1))

        def loss(self, codes: torch.Tensor, numbers: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
            vectors = [table(codes[:, column]) for column, table in enumerate(self.tables)]
            margins = self.layers(torch.cat([*vectors, numbers], 1))[:, 0]
            return nn.functional.binary_cross_entropy_with_logits(margins, y)

    def job() -> tuple[float, float]:
        start = time.perf_counter()
        torch.manual_seed(0)
        vocabularies = [pd.Index(training[name].unique()) for name in IDS]
        mean = training[NUMBERS].mean()
        spread = training[NUMBERS].std()

        def tensors(rows: pd.DataFrame) -> list[torch.Tensor]:
            codes = [known.get_indexer(rows[name]) + 1 for name, known in zip(IDS, vocabularies, strict=True)]
            numbers = ((rows[NUMBERS] - mean) / spread).to_numpy(np.float32)
            return [torch.tensor(part) for part in (np.column_stack(codes), numbers, rows["y"].to_numpy(np.float32))]

        dataset = torch.utils.data.TensorDataset(*tensors(training))
        held_out = tensors(validation)
        network = Network(vocabularies)
        optimisers = [
            torch.optim.SparseAdam(network.tables.parameters(), 1e-2),
            torch.optim.AdamW(network.layers.parameters(), 3e-3),
        ]
        batch_size = min(1024, len(dataset) // 20)
        curve: list[tuple[float, float]] = []
        while True:
            for fifth in torch.randperm(len(dataset)).chunk(5):
                for rows in fifth.chunk(len(fifth) // batch_size):
                    network.loss(*dataset[rows]).backward()
                    for optimiser in optimisers:
                        optimiser.step()
                        optimiser.zero_grad()
                paused = time.perf_counter()
                with torch.no_grad():
                    curve.append((network.eval().loss(*held_out).item(), paused - start))
                network.train()
                start += time.perf_counter() - paused
                best = min(curve)
                if best not in curve[-3:] or curve[-1][0] > 1.1 * best[0]:
                    return best

    return job
