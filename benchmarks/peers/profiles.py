"""Other ways to one vector for each entity: hand-made aggregates in Polars, and the sequence encoder CoLES."""

import math
from itertools import chain, islice, repeat
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import Job

DAY = 86_400
HALF_LIFE_DAYS = (7, 30, 120)
COMMON_ITEMS = 100
COLES_STEPS = 1_500


def aggregates(folder: Path) -> Job:
    """Recency, gaps, decayed counts and sums, and counts of the 100 commonest items, for each label's user and time.

    The events are sorted by user and time already. A decayed sum is a running sum of weights that grow with time.
    """
    import polars as pl

    def job() -> np.ndarray:
        second = pl.col("time").dt.epoch("s")
        place = (pl.col("user_id") * 2**32 + second).alias("place")
        events = pl.read_parquet(folder / "events.parquet").with_columns(place, second=second).set_sorted("user_id")
        labels = pl.read_parquet(folder / "labels.parquet").select("user_id", place, second=second)
        labels = labels.with_row_index("row").sort("place")
        origin = events["second"].min()
        high = events["place"].search_sorted(labels["place"], side="left")
        low = events["place"].search_sorted(labels["user_id"] * 2**32, side="left")
        newest = (high.cast(pl.Int64) - 1).clip(0)
        seen = (high > low).cast(pl.Float64)

        new_day = ((pl.col("second") // DAY).diff() != 0) | (pl.col("user_id").diff() != 0)
        amounts = {"count": pl.lit(1.0), "days": new_day.fill_null(True).cast(pl.Float64), "cost": pl.col("cost")}
        rates = {days: math.log(2) / (days * DAY) for days in HALF_LIFE_DAYS} | {"all": 0.0}
        running = events.select(
            (amount * ((pl.col("second") - origin) * rate).exp()).cum_sum().over("user_id").alias(f"{name}_{days}")
            for name, amount in amounts.items()
            for days, rate in rates.items()
        )[newest]
        columns = {
            f"{name}_{days}": running[f"{name}_{days}"] * seen * ((origin - labels["second"]) * rate).exp()
            for name in amounts
            for days, rate in rates.items()
        }
        columns["recency"] = (labels["second"] - events["second"].gather(newest)) * seen / DAY
        columns["age"] = (labels["second"] - events["second"].gather(low.clip(0, len(events) - 1))) * seen / DAY
        columns["gap"] = columns["age"] / columns["days_all"]
        columns["mean_cost"] = columns["cost_all"] / columns["count_all"]

        # An item's count is how many of its events' row numbers lie between the user's first event and the label.
        common = events["item"].value_counts(sort=True)["item"][:COMMON_ITEMS]
        rows = events.with_row_index("at").filter(pl.col("item").is_in(common.implode())).select("item", "at")
        counts = pl.select(
            (pl.lit(part["at"]).search_sorted(high) - pl.lit(part["at"]).search_sorted(low)).alias(f"item_{item}")
            for (item,), part in rows.partition_by("item", as_dict=True).items()
        )
        result = pl.DataFrame(columns).hstack(counts).select(pl.all().cast(pl.Float32).log1p())
        return result[labels["row"].arg_sort()].to_numpy()

    return job


def coles(path: Path, key: str, ids: list[str], steps: int) -> Job:
    """pytorch-lifestream's CoLES with a GRU of 128, in a plain loop, with `torch.cdist` for its slow distances."""
    import torch
    from ptls.frames.coles import ColesDataset, CoLESModule
    from ptls.frames.coles.losses import ContrastiveLoss
    from ptls.frames.coles.sampling_strategies import hard_negative_pair_selector
    from ptls.frames.coles.split_strategy import SampleSlices
    from ptls.nn import RnnSeqEncoder, TrxEncoder

    hard_negative_pair_selector.outer_pairwise_distance = lambda vectors: torch.cdist(vectors, vectors)
    events = pd.read_parquet(path).sort_values([key, "time"])
    numbers = [name for name in events if name not in (key, "time", *ids)]
    columns = {name: torch.tensor(pd.factorize(events[name])[0] + 1) for name in ids}
    columns |= {name: torch.tensor(events[name].fillna(0).to_numpy(np.float32)) for name in numbers}
    columns["event_time"] = torch.tensor(events["time"].to_numpy("datetime64[s]").view(np.int64))
    sizes = events.groupby(key).size().tolist()
    parts = zip(*(column.split(sizes) for column in columns.values()), strict=True)
    sequences = [dict(zip(columns, part, strict=True)) for part in parts]

    def job() -> None:
        embeddings = {name: {"in": int(columns[name].max()) + 1, "out": 32} for name in ids}
        inputs = TrxEncoder(embeddings=embeddings, numeric_values=dict.fromkeys(numbers, "log"))
        model = CoLESModule(RnnSeqEncoder(trx_encoder=inputs, hidden_size=128, type="gru"))
        data = ColesDataset(sequences, SampleSlices(split_count=4, cnt_min=5, cnt_max=40))
        loader = torch.utils.data.DataLoader(data, 64, shuffle=True, drop_last=True, collate_fn=data.collate_fn)
        loss = ContrastiveLoss(0.5, hard_negative_pair_selector.HardNegativePairSelector(neg_count=5))
        optimiser = torch.optim.Adam(model.parameters(), 2e-3)
        for batch in islice(chain.from_iterable(repeat(loader)), steps):
            optimiser.zero_grad()
            loss(*model.shared_step(*batch)).backward()
            optimiser.step()

    return job
