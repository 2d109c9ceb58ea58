"""Time to a validation loss.

Time to the same validation loss, on the simulated labels and the network of the supervised suite. All three validate on
the last tenth of the rows. A peer's time is that of its own best loss, with its validation off the clock: the textbook
recipe gets an epoch and a half, and pytorch-tabular's CategoryEmbeddingModel three epochs with batches of 1,024. Ours
is a whole `train` call, cut to the fewest epochs that reach that loss.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.bench_trainers_supervised import Trainings, workload
from benchmarks.harness import Figure, best_of, in_process


def run(scale: float) -> Iterator[Figure]:
    labels = workload(scale)
    with tempfile.TemporaryDirectory() as folder:
        labels.to_parquet(path := Path(folder, "labels.parquet"))
        train = Trainings(folder, labels)
        ours = np.array(train().info["curves"]["validation"])
        peers = [("textbook PyTorch", "textbook", len(labels) * 27 // 20 // 256), ("pytorch-tabular", "tabular", 3)]
        for name, peer, budget in peers:
            curve = in_process("benchmarks.trainer_peers", peer, path, budget, peers=peer == "tabular")["curve"]
            seconds, loss = min(curve, key=lambda point: point[1])
            note = f"its best loss is {loss:.4f} and its last {curve[-1][1]:.4f}; our best is {ours.min():.4f}"
            if ours.min() > loss:
                yield Figure(
                    f"supervised, loss above the best of {name}", ours.min() - loss, "log loss", limit=0, note=note
                )
                continue
            epochs = int(np.argmax(ours <= loss)) + 1
            took, _ = best_of(lambda epochs=epochs: train(epochs=epochs), 1)  # type: ignore[misc]
            yield Figure(
                "supervised, to the peer's best validation loss", took, "s", name, seconds, target=5, note=note
            )
