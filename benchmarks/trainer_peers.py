"""The trainers' peers, each run in a process of its own: `python -m benchmarks.trainer_peers NAME FILE ARGUMENT`."""

import contextlib
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

IDS = ["user", "ticket"]
DIM = 32
HIDDEN = (512, 256)
VALIDATION = 0.1


def _split(path: str) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    rows = pd.read_parquet(path).drop(columns="time")
    cut = len(rows) - int(VALIDATION * len(rows))
    return rows[:cut], rows[cut:], [name for name in rows.columns if name not in (*IDS, "y")]


def textbook(path: str, steps: str) -> dict[str, Any]:
    """A DataLoader, batches of 256 and dense AdamW. Validation, every 100 steps, is off the clock."""
    import torch
    from torch import nn

    torch.manual_seed(0)
    training, validation, numeric = _split(path)
    vocabularies = [pd.Index(training[name].unique()) for name in IDS]
    centre, spread = training[numeric].mean(), training[numeric].std()

    def tensors(rows: pd.DataFrame) -> list[torch.Tensor]:
        codes = np.column_stack(
            [known.get_indexer(rows[name]) + 1 for name, known in zip(IDS, vocabularies, strict=True)]
        )
        numbers = ((rows[numeric] - centre) / spread).to_numpy(np.float32)
        return [torch.tensor(codes), torch.tensor(numbers), torch.tensor(rows.y.to_numpy(np.float32))]

    tables = nn.ModuleList(nn.Embedding(len(known) + 1, DIM) for known in vocabularies)
    for weights in tables.parameters():
        nn.init.normal_(weights, std=0.01)  # learns far sooner than PyTorch's default of 1
    layers, width = nn.Sequential(), DIM * len(IDS) + len(numeric)
    for units in HIDDEN:
        layers.extend([nn.Linear(width, units), nn.BatchNorm1d(units), nn.ReLU(), nn.Dropout(0.1)])
        width = units
    layers.append(nn.Linear(width, 1))

    def loss(codes: torch.Tensor, numbers: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        vectors = [table(codes[:, column]) for column, table in enumerate(tables)]
        return nn.functional.binary_cross_entropy_with_logits(layers(torch.cat([*vectors, numbers], 1))[:, 0], y)

    optimiser = torch.optim.AdamW([*tables.parameters(), *layers.parameters()], lr=1e-3)
    dataset, held = torch.utils.data.TensorDataset(*tensors(training)), tensors(validation)
    loader = torch.utils.data.DataLoader(dataset, batch_size=256, shuffle=True, drop_last=True)
    curve, step, started = [], 0, time.perf_counter()
    while step < int(steps):
        for batch in loader:
            optimiser.zero_grad()
            loss(*batch).backward()
            optimiser.step()
            if (step := step + 1) % 100 == 0 or step == int(steps):
                paused = time.perf_counter()
                with torch.no_grad():
                    layers.eval()
                    curve.append((paused - started, loss(*held).item()))
                    layers.train()
                started += time.perf_counter() - paused
            if step == int(steps):
                break
    return {"curve": curve, "rows": 256 * step}


def tabular(path: str, epochs: str) -> dict[str, Any]:
    """CategoryEmbeddingModel with batches of 1,024, validated four times an epoch, off the clock."""
    from pytorch_lightning import Callback
    from pytorch_tabular import TabularModel
    from pytorch_tabular.config import DataConfig, OptimizerConfig, TrainerConfig
    from pytorch_tabular.models import CategoryEmbeddingModelConfig

    training, validation, numeric = _split(path)
    curve: list[tuple[float, float]] = []

    class Clock(Callback):
        def on_validation_start(self, trainer: Any, module: Any) -> None:
            self.paused = time.perf_counter()

        def on_validation_end(self, trainer: Any, module: Any) -> None:
            if not trainer.sanity_checking:
                curve.append((self.paused - self.started, float(trainer.callback_metrics["valid_loss"])))
            self.started += time.perf_counter() - self.paused

    model = TabularModel(
        data_config=DataConfig(target=["y"], continuous_cols=numeric, categorical_cols=IDS),
        model_config=CategoryEmbeddingModelConfig(
            task="classification",
            layers="-".join(map(str, HIDDEN)),
            use_batch_norm=True,
            dropout=0.1,
            embedding_dims=[[training[name].nunique() + 1, DIM] for name in IDS],
        ),
        optimizer_config=OptimizerConfig(optimizer="AdamW"),
        trainer_config=TrainerConfig(
            batch_size=1024,
            max_epochs=int(epochs),
            accelerator="cpu",
            progress_bar="none",
            early_stopping=None,
            checkpoints=None,
            load_best=False,
            trainer_kwargs={"val_check_interval": 0.25, "enable_model_summary": False},
        ),
        verbose=False,
    )
    clock = Clock()
    clock.started = time.perf_counter()
    model.fit(training, validation, callbacks=[clock])
    return {"curve": curve}


def gensim(path: str, workers: str) -> dict[str, Any]:
    """Word2Vec from sentences that are already in memory as lists of text, which is off the clock."""
    from gensim.models import Word2Vec

    events = pd.read_parquet(path).sort_values("time", kind="stable")
    sentences = events.item.astype(str).groupby(events.user).agg(list).tolist()
    started = time.perf_counter()
    model = Word2Vec(
        sentences, vector_size=DIM, sg=1, window=5, negative=5, epochs=5, min_count=2, workers=int(workers)
    )
    seconds = time.perf_counter() - started
    np.savez(Path(path).with_suffix(".npz"), keys=model.wv.index_to_key, vectors=model.wv.vectors)
    return {"seconds": seconds}


if __name__ == "__main__":
    peer = {"textbook": textbook, "tabular": tabular, "gensim": gensim}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):  # pytorch-tabular leaves files behind
        print(json.dumps(peer(*sys.argv[2:])))
