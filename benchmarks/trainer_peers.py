"""The trainers' peers, each a script of its own: `python -m benchmarks.trainer_peers JOB FILE`.

A job imports and reads what it needs, and returns the work to be timed, which gives arrays.
"""

import contextlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import best_of, watch_heap

Work = Callable[[], dict[str, Any]]

IDS = ["user", "ticket"]
NUMERIC = [f"x{index}" for index in range(10)]
DIM = 32
HIDDEN = (512, 256)
VALIDATION = 0.1
QUICK = 1.0
"""Work that takes less than this many seconds is run three times."""


def _svd(keys: pd.Series, contexts: pd.Series) -> dict[str, Any]:
    from scipy import sparse
    from sklearn.decomposition import TruncatedSVD
    from sklearn.preprocessing import normalize

    (rows, distinct), columns = pd.factorize(keys), pd.factorize(contexts)[0]
    matrix = sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, columns)))
    rarity = np.log1p(len(distinct) / np.bincount(matrix.indices)).astype(np.float32)
    matrix.data = np.log1p(matrix.data) * rarity[matrix.indices]
    vectors = TruncatedSVD(DIM, random_state=0).fit_transform(normalize(matrix))
    return {"keys": np.array(distinct.tolist()), "vectors": vectors}


def svd(path: str) -> Work:
    import sklearn.decomposition  # noqa: F401

    events = pd.read_parquet(path, columns=["item", "user"], dtype_backend="pyarrow")
    return lambda: _svd(events.item, events.user)


def gensim(path: str) -> Work:
    from gensim.models import Word2Vec

    events = pd.read_parquet(path).sort_values("time", kind="stable")
    sentences = events.item.astype(str).groupby(events.user).agg(list).tolist()

    def work() -> dict[str, Any]:
        shape = {"vector_size": DIM, "window": 5, "negative": 5, "min_count": 2}
        model = Word2Vec(sentences, sg=1, epochs=5, workers=len(os.sched_getaffinity(0)), **shape)
        return {"keys": model.wv.index_to_key, "vectors": model.wv.vectors}

    return work


def text(path: str) -> Work:
    from sentence_transformers import SentenceTransformer

    rows, model = pd.read_parquet(path), SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    codes, distinct = pd.factorize(rows.words)
    return lambda: {"vectors": model.encode(distinct.tolist(), normalize_embeddings=True)[codes]}


def leaves(path: str) -> Work:
    import xgboost
    from scipy import sparse
    from sklearn.decomposition import PCA

    rows = pd.read_parquet(path)

    def work() -> dict[str, Any]:
        matrix = xgboost.DMatrix(rows[NUMERIC].to_numpy(np.float32), rows.y)
        shape = {"max_depth": 4, "eta": 0.15, "colsample_bynode": 0.8, "max_bin": 64}
        booster = xgboost.train({"objective": "binary:logistic", **shape}, matrix, 40)
        nodes = (booster.predict(matrix, pred_leaf=True).astype(np.int32) + 32 * np.arange(40, dtype=np.int32)).ravel()
        flags = sparse.csr_matrix((np.ones(len(nodes), np.float32), nodes, 40 * np.arange(len(rows) + 1)))
        users, keys = pd.factorize(rows.user)
        shares = (1 / np.bincount(users)[users]).astype(np.float32)
        means = sparse.csr_matrix((shares, (users, np.arange(len(rows))))) @ flags
        dense = means[:, np.flatnonzero(means.getnnz(axis=0))].toarray()
        return {"keys": keys, "vectors": PCA(DIM, svd_solver="covariance_eigh").fit_transform(dense)}

    return work


def _split(rows: pd.DataFrame, share: float = VALIDATION) -> tuple[pd.DataFrame, pd.DataFrame]:
    cut = len(rows) - int(share * len(rows))
    return rows[:cut], rows[cut:]


def _network(rows: pd.DataFrame, hidden: tuple[int, ...], *, tuned: bool) -> dict[str, Any]:
    """The textbook recipe, or a `tuned` one.

    It validates five times an epoch, off the clock, until three in a row are worse or one is worse by a tenth.
    """
    import torch
    from torch import nn

    started = time.perf_counter()
    torch.manual_seed(0)
    training, validation = _split(rows)
    vocabularies = [pd.Index(training[name].unique()) for name in IDS]
    centre, spread = training[NUMERIC].mean(), training[NUMERIC].std()

    def tensors(rows: pd.DataFrame) -> list[torch.Tensor]:
        codes = [known.get_indexer(rows[name]) + 1 for name, known in zip(IDS, vocabularies, strict=True)]
        numbers = ((rows[NUMERIC] - centre) / spread).to_numpy(np.float32)
        return [torch.tensor(part) for part in (np.column_stack(codes), numbers, rows.y.to_numpy(np.float32))]

    tables = nn.ModuleList(nn.Embedding(len(known) + 1, DIM, sparse=tuned) for known in vocabularies)
    for weights in tables.parameters():
        nn.init.normal_(weights, std=0.01)  # learns far sooner than PyTorch's default of 1
    layers, width = nn.Sequential(), DIM * len(IDS) + len(NUMERIC)
    for units in hidden:
        layers.extend([nn.Linear(width, units), nn.BatchNorm1d(units), nn.ReLU(), nn.Dropout(0.1)])
        width = units
    layers.append(nn.Linear(width, 1))

    def loss(codes: torch.Tensor, numbers: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        vectors = [table(codes[:, column]) for column, table in enumerate(tables)]
        return nn.functional.binary_cross_entropy_with_logits(layers(torch.cat([*vectors, numbers], 1))[:, 0], y)

    dataset, held = torch.utils.data.TensorDataset(*tensors(training)), tensors(validation)
    size = min(1024 if tuned else 256, len(training) // 20)
    optimisers: list[torch.optim.Optimizer]
    if tuned:
        optimisers = [torch.optim.SparseAdam(tables.parameters(), 1e-2), torch.optim.AdamW(layers.parameters(), 3e-3)]
    else:
        optimisers = [torch.optim.AdamW([*tables.parameters(), *layers.parameters()], 1e-3)]

    def batches() -> Any:
        while True:
            if tuned:
                yield from (dataset[part] for part in torch.randperm(len(dataset)).split(size) if len(part) == size)
            else:
                yield from torch.utils.data.DataLoader(dataset, size, shuffle=True, drop_last=True)

    curve: list[tuple[float, float, int]] = []
    for step, batch in enumerate(batches(), 1):
        loss(*batch).backward()
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()
        if step % (len(training) // size // 5) == 0:
            paused = time.perf_counter()
            with torch.no_grad():
                layers.eval()
                curve.append((paused - started, loss(*held).item(), step * size))
                layers.train()
            if not (stale := len(curve) - 1 - np.argmin([point[1] for point in curve])):
                vectors = tables[0].weight.detach().numpy().copy()
            started += time.perf_counter() - paused
            if stale == 3 or curve[-1][1] > 1.1 * curve[-1 - stale][1]:
                break
    return {"curve": curve, "keys": vocabularies[0], "vectors": vectors[1:]}


def pytorch(path: str, *, tuned: bool) -> Work:
    import torch

    torch.optim.AdamW([torch.zeros(1)])  # imports PyTorch's compiler
    return partial(_network, pd.read_parquet(path), HIDDEN, tuned=tuned)


def tabular(path: str) -> Work:
    """CategoryEmbeddingModel for three epochs with batches of 1,024, validated four times an epoch, off the clock."""
    from pytorch_lightning import Callback
    from pytorch_tabular import TabularModel
    from pytorch_tabular.config import DataConfig, OptimizerConfig, TrainerConfig
    from pytorch_tabular.models import CategoryEmbeddingModelConfig

    training, validation = _split(pd.read_parquet(path).drop(columns="time"))

    class Clock(Callback):
        def __init__(self) -> None:
            self.started, self.curve = time.perf_counter(), list[tuple[float, float]]()

        def on_validation_start(self, trainer: Any, module: Any) -> None:
            self.paused = time.perf_counter()

        def on_validation_end(self, trainer: Any, module: Any) -> None:
            if not trainer.sanity_checking:
                self.curve.append((self.paused - self.started, float(trainer.callback_metrics["valid_loss"])))
            self.started += time.perf_counter() - self.paused

    def work() -> dict[str, Any]:
        model = TabularModel(
            data_config=DataConfig(target=["y"], continuous_cols=NUMERIC, categorical_cols=IDS),
            model_config=CategoryEmbeddingModelConfig(
                task="classification",
                layers="-".join(map(str, HIDDEN)),
                use_batch_norm=True,
                dropout=0.1,
                embedding_dims=[[training[name].nunique() + 1, DIM] for name in IDS],
            ),
            optimizer_config=OptimizerConfig(optimizer="AdamW"),
            trainer_config=TrainerConfig(
                batch_size=min(1024, len(training) // 20),
                max_epochs=3,
                accelerator="cpu",
                progress_bar="none",
                early_stopping=None,
                checkpoints=None,
                load_best=False,
                trainer_kwargs={"val_check_interval": 0.25, "enable_model_summary": False},
            ),
            verbose=False,
        )
        model.fit(training, validation, callbacks=[clock := Clock()])
        return {"curve": clock.curve}

    return work


def compare(path: str) -> Work:
    """XGBoost without the user, and with it as one-hot, SVD and learned vectors. It gives no intervals."""
    import xgboost
    from scipy import sparse
    from sklearn.metrics import roc_auc_score
    from sklearn.preprocessing import OneHotEncoder

    pytorch(path, tuned=True)
    rows = pd.read_parquet(path)

    def work() -> dict[str, Any]:
        rest, test = _split(rows, 0.2)
        training, validation = _split(rest, 0.2)

        def one_hot(column: str) -> Any:
            encoder = OneHotEncoder(min_frequency=2, handle_unknown="infrequent_if_exist", dtype=np.float32)
            return encoder.fit(training[[column]]).transform(rows[[column]])

        def looked_up(found: dict[str, Any]) -> Any:
            vectors = np.vstack([found["vectors"], found["vectors"].mean(axis=0)])
            return vectors[pd.Index(found["keys"]).get_indexer(rows.user)]

        shared, scores = [sparse.csr_matrix(rows[NUMERIC].to_numpy(np.float32)), one_hot("ticket")], []
        learned = [_svd(training.user, training.ticket), _network(training, (128, 64), tuned=True)]
        for blocks in ([], [one_hot("user")], *([looked_up(found)] for found in learned)):
            matrix = sparse.hstack([*shared, *blocks], format="csr")
            fit, tune, score = (xgboost.DMatrix(matrix[part.index], part.y) for part in (training, validation, test))
            shape = {"objective": "binary:logistic", "eta": 0.1, "max_depth": 5, "max_bin": 64}
            booster = xgboost.train(shape, fit, 500, evals=[(tune, "tune")], early_stopping_rounds=20, verbose_eval=0)
            scores.append(roc_auc_score(test.y, booster[: booster.best_iteration + 1].predict(score)))
        return {"auc": scores}

    return work


def diff(path: str) -> Work:
    """Drift after a rotation, and the overlap of 500 keys' 10 nearest. Each half of the file is a version."""
    import faiss
    import pyarrow.parquet as pq
    from scipy.linalg import orthogonal_procrustes

    rows = pq.read_table(path)
    keys = np.split(rows["key"].to_numpy(), 2)
    vectors = np.split(rows["vector"].combine_chunks().flatten().to_numpy().reshape(len(rows), -1), 2)

    def work() -> dict[str, Any]:
        places = pd.Index(keys[0]).get_indexer(keys[1])
        old, new = vectors[0][places[places >= 0]], vectors[1][places >= 0]
        new = new @ orthogonal_procrustes(new, old)[0]
        old, new = (side / np.linalg.norm(side, axis=1, keepdims=True) for side in (old, new))
        drifts, asked = 1 - np.einsum("nd,nd->n", old, new), np.random.default_rng(0).choice(len(old), 500)
        near = []
        for side in (old, new):
            index = faiss.IndexFlatIP(side.shape[1])
            index.add(side)
            near.append(index.search(side[asked], 11)[1][:, 1:])
        overlap = (near[0][:, :, None] == near[1][:, None]).sum() / near[0].size
        return {"drift": drifts.mean(), "moved": np.argpartition(-drifts, 10)[:10], "overlap": overlap}

    return work


JOBS: dict[str, Callable[[str], Work]] = {
    job.__name__: job for job in (svd, gensim, text, leaves, tabular, compare, diff)
}
JOBS |= {"textbook": partial(pytorch, tuned=False), "tuned": partial(pytorch, tuned=True)}

if __name__ == "__main__":
    heap, (name, path) = watch_heap(), sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):  # pytorch-tabular leaves files behind
        seconds, result = best_of(work := JOBS[name](path), 1)
        told = {"ended": time.time(), "heap": heap()}
        if seconds < QUICK:
            again, result = best_of(work, 2)
            seconds = min(seconds, again)
    np.savez(Path(path).with_suffix(".npz"), **result)
    print(json.dumps(told | {"seconds": seconds}))
