"""What entities did next. These outcomes take the place of labels: a profile learns to forecast them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from embedbank.aliases import Array, Float32s, Float64s, Int64s
from embedbank.joins.encoders.event_kernel import LARGEST_NUMBER
from embedbank.joins.encoders.event_summary import PERIODS, EventSummary
from embedbank.joins.encoders.profile import Summary
from embedbank.joins.windows.aggregates import as_floats
from embedbank.tables.times import format_duration
from embedbank.trainers.profile.history import EventHistory, Sample

PENALTY = 0.1
"""The ridge penalty for each row. Summaries' columns are much alike, and it spreads the weight among them."""
CUTOFFS = 8
ENTITIES_PER_CUTOFF = 6_000
WARM_UP = 0.25
"""The first cut-off waits for this share of the time, so that entities have some history."""


@dataclass(frozen=True)
class PastExamples:
    """Entities at past times, and what each did next: a column of `outcomes` for each of `names`."""

    keys: pa.Array
    times: Int64s
    outcomes: Float64s
    names: list[str]


def past_cutoffs(sample: Sample, horizon: int) -> list[int]:
    """Evenly spread times whose outcomes are complete."""
    last = sample.end - horizon
    length = max(0, last - sample.start)
    return [last - round(share * length) for share in np.linspace(0, 1 - WARM_UP, CUTOFFS)]


def draw_examples(
    sample: Sample, summaries: Sequence[Summary], cutoffs: Sequence[int], horizon: int, seed: int
) -> PastExamples:
    """At each cut-off, some of the entities that had an event before it."""
    random = np.random.default_rng(seed)
    of_events = [summary for summary in summaries if isinstance(summary, EventSummary)]
    entities, outcomes = [], []
    for cutoff in cutoffs:
        chosen = random.permutation(np.flatnonzero(sample.first_seen < cutoff))[:ENTITIES_PER_CUTOFF]
        found: dict[str, Float64s] = {}
        for summary, history in zip(of_events, sample.histories, strict=True):
            found |= _outcomes(summary, history, len(sample.keys), cutoff, horizon)
        entities.append(chosen)
        outcomes.append(np.column_stack([values[chosen] for values in found.values()]))
    times = np.repeat(cutoffs, [len(chosen) for chosen in entities])
    return PastExamples(sample.keys.take(np.concatenate(entities)), times, np.vstack(outcomes), list(found))


def _outcomes(
    summary: EventSummary, history: EventHistory, entities: int, start: int, horizon: int
) -> dict[str, Float64s]:
    """Each outcome in `[start, start + horizon)`, by name, for each sampled entity. NaN where it does not apply."""
    events = np.flatnonzero((history.times >= start) & (history.times < start + horizon))
    owners = history.entities[events]

    def total(values: Array | None = None) -> Float64s:
        return np.bincount(owners, values, entities).astype(np.float64)

    count = total()
    sooner = horizon // 3 // summary.period * summary.period or horizon // 3
    within = f"in the next {format_duration(horizon)}"
    found = {
        f"any event {within}": np.sign(count),
        f"any event in the next {format_duration(sooner)}": np.sign(total(history.times[events] < start + sooner)),
        f"active {PERIODS[summary.period]}s {within}": np.log1p(total(history.starts_visit(summary.period)[events])),
        f"events {within}": np.log1p(count),
    }
    for number in summary.numbers:
        values = as_floats(history.columns[number.name].take(events))
        filled = np.abs(values) <= LARGEST_NUMBER
        sums = total(np.where(filled, values, 0)) / number.unit
        scores = total(np.where(filled, np.interp(values, number.quantiles, number.scores), 0))
        found[f"sum of {number.name} {within}"] = np.sign(sums) * np.log1p(np.abs(sums))
        usual_sum = np.median(sums[count > 0]) if len(events) else 0
        found[f"a high sum of {number.name} {within}"] = (sums > usual_sum).astype(np.float64)
        found[f"a negative {number.name} {within}"] = np.sign(total(filled & (values < 0)))
        found[f"usual {number.name} {within}"] = scores / np.where(total(filled) > 0, total(filled), np.nan)
    return {f"{summary.table}: {name}": values for name, values in found.items()}


def fit_ridge(inputs: Float32s, targets: Float64s) -> Float64s:
    """Weights (inputs, targets) for standardised targets, each fitted on the rows where it is not NaN."""
    weights = np.zeros((inputs.shape[1], targets.shape[1]))
    groups: dict[bytes, list[int]] = {}
    for column, values in enumerate(targets.T):
        groups.setdefault(np.isnan(values).tobytes(), []).append(column)
    for columns in groups.values():
        rows = ~np.isnan(targets[:, columns[0]])
        if (count := np.count_nonzero(rows)) < 2:
            continue
        x = inputs[rows] - inputs[rows].mean(axis=0, dtype=np.float64)
        y = targets[rows][:, columns]
        y = (y - y.mean(axis=0)) / np.where(y.std(axis=0) > 0, y.std(axis=0), np.inf)
        weights[:, columns] = np.linalg.solve(x.T @ x / count + PENALTY * np.eye(x.shape[1]), x.T @ y / count)
    return weights
