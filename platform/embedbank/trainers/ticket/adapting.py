"""Adapting a ticket's vector to labels or to known duplicates.

Both first learn how much each part should count, by neighbourhood components analysis (Goldberger and others, 2004):
a later ticket picks an earlier one with a probability that grows with their similarity, and should pick one with its
own label, or its duplicate. Labels then add a forecast, and duplicates damp the directions in which they differ.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from scipy.optimize import minimize
from scipy.special import softmax

from embedbank.aliases import Float32s, Float64s
from embedbank.joins.encoders.ticket import Damping, Forecast, Linear, TicketEncoder, part_values
from embedbank.joins.encoders.ticket_parts import hashed_values, random_codes
from embedbank.learning.labels import Target
from embedbank.tables.revisions import Table
from embedbank.text.pretrained import unit_length
from embedbank.trainers.decomposition import reduce

FORECAST_WIDTH = 64
"""Each class is a random code of this length, so any number of classes fit, and a new one changes no axis."""
_LATER_SHARE = 0.25
_QUERIES = 1000
_CANDIDATES = 3000
_MOST_SIMILARITIES = 30_000_000
"""With many parts there are fewer queries, so that their similarities stay within 120 MB."""
_SHARPNESS = 15
"""The weights start at this multiple of their defaults, a temperature of about 0.07 as in contrastive learning."""
_STRAY = 0.01
"""The chance that a query's label is noise, which bounds what one query can cost."""
_RIDGE = 1.0
_QUANTITY_CLASSES = 5
_DAMPED_DIRECTIONS = 128
_DAMPINGS = (0, 0.03, 0.1, 0.3, 1)


def adapt_to_labels(
    encoder: TicketEncoder, table: Table, rows: pa.Table, targets: Sequence[Target], random: np.random.Generator
) -> TicketEncoder:
    """Return the encoder with learned weights and a forecast. `rows` are the labelled tickets, earliest first."""
    split = int(len(rows) * (1 - _LATER_SHARE))
    candidates = random.permutation(split)[:_CANDIDATES]
    queries = split + random.permutation(len(rows) - split)[: _query_count(encoder)]
    classes = [_classes(target) for target in targets]
    codes = np.zeros((len(rows), FORECAST_WIDTH), np.float32)
    alike = np.zeros((len(queries), len(candidates)), np.float32)
    for target, column in zip(targets, classes, strict=True):
        hashes, numbers = hashed_values(column, target.name, FORECAST_WIDTH)
        codes += random_codes(hashes)[numbers]
        alike += (numbers[queries, None] == numbers[candidates]) / len(targets)
    encoder = _with_learned_weights(encoder, table, rows.take(queries), rows.take(candidates), alike)

    # As in use, the candidates' labels went into the forecast that is judged, and the queries' did not.
    vectors = encoder.vectors(table, rows)
    trial = _fit_ridge(vectors[:split], codes[:split])
    forecasts = [unit_length(trial.apply(vectors[side])) for side in (queries, candidates)]
    similarities = np.stack([vectors[queries] @ vectors[candidates].T, forecasts[0] @ forecasts[1].T])
    _, share = _learn_weights(similarities, alike, [0.75, 0.25])
    forecast = Forecast(_fit_ridge(vectors, codes), share)
    return replace(encoder, steps=[forecast], dim=encoder.dim + FORECAST_WIDTH)


def adapt_to_duplicates(
    encoder: TicketEncoder, table: Table, firsts: pa.Table, seconds: pa.Table, others: pa.Table
) -> TicketEncoder:
    """Return the encoder with learned weights and damping.

    Row `i` of `firsts` duplicates row `i` of `seconds`, earliest pair first. `others` are tickets that are in no pair.
    """
    recent = slice(-_query_count(encoder), None)
    candidates = pa.concat_tables([seconds[recent], others[:_CANDIDATES]])
    alike = np.eye(len(firsts[recent]), len(candidates), dtype=np.float32)
    encoder = _with_learned_weights(encoder, table, firsts[recent], candidates, alike)

    first, second, other = (encoder.vectors(table, rows) for rows in (firsts, seconds, others[:_CANDIDATES]))
    split = max(int(len(first) * (1 - _LATER_SHARE)), len(first) - _QUERIES)
    trial = _principal_differences(first[:split] - second[:split])

    def mean_reciprocal_rank(strength: float) -> float:
        damping = _damping(*trial, strength)
        queries = damping.apply(first[split:])
        scores = queries @ unit_length(damping.apply(np.vstack([second[split:], other]))).T
        return float(np.mean(1 / (scores >= scores.diagonal()[:, None]).sum(axis=1)))

    strength = max(_DAMPINGS, key=mean_reciprocal_rank)
    return replace(encoder, steps=[_damping(*_principal_differences(first - second), strength)] if strength else [])


def _query_count(encoder: TicketEncoder) -> int:
    return max(100, min(_QUERIES, _MOST_SIMILARITIES // (_CANDIDATES * len(encoder.parts))))


def _classes(target: Target) -> pa.Array:
    """Each label's class. That of a quantity is its quantile, such as the top fifth."""
    if target.task != "regression":
        return pa.array(list(map(str, target.classes))).take(target.values)
    edges = np.quantile(target.values, np.arange(1, _QUANTITY_CLASSES) / _QUANTITY_CLASSES)
    return pa.array(edges.searchsorted(target.values))


def _with_learned_weights(
    encoder: TicketEncoder, table: Table, queries: pa.Table, candidates: pa.Table, alike: Float32s
) -> TicketEncoder:
    similarities = [
        part_values(part, table, queries) @ part_values(part, table, candidates).T for part in encoder.parts
    ]
    return replace(encoder, weights=_learn_weights(np.stack(similarities), alike, encoder.weights))


def _learn_weights(similarities: Float32s, alike: Float32s, defaults: list[float]) -> list[float]:
    """Return the shares of `similarities` (parts, queries, candidates) with which queries most often pick an `alike`.

    The logarithm of each weight has a standard normal prior around its default, so a few labels change little.
    """
    flat = similarities.reshape(len(similarities), -1)
    start = _SHARPNESS * np.array(defaults)

    def loss_and_gradient(changes: Float64s) -> tuple[float, Float64s]:
        weights = start * np.exp(changes)
        picks = softmax((weights.astype(np.float32) @ flat).reshape(alike.shape), axis=1)
        right = np.einsum("qc,qc->q", picks, alike)[:, None]
        slopes = picks * (right - alike) / (right + _STRAY)
        loss = changes @ changes / 2 - np.log(right + _STRAY).sum(dtype=np.float64)
        return loss, changes + weights * (flat @ slopes.ravel())

    limits = [(-5, 5)] * len(start)
    best = minimize(loss_and_gradient, np.zeros(len(start)), jac=True, bounds=limits, options={"maxiter": 25})
    weights = start * np.exp(best.x)
    return list(map(float, weights / weights.sum()))


def _fit_ridge(vectors: Float32s, codes: Float32s) -> Linear:
    centre = vectors.mean(axis=0)
    centred = vectors - centre
    gram = (centred.T @ centred).astype(np.float64) + _RIDGE * np.eye(len(centre))
    return Linear(centre, np.linalg.solve(gram, centred.T @ codes).astype(np.float32))


def _principal_differences(differences: Float32s) -> tuple[Float32s, Float32s]:
    """Return the main directions of the differences, and their variances as multiples of the mean over all axes."""
    count = min(_DAMPED_DIRECTIONS, *differences.shape)
    reduced = reduce(differences, count, np.random.default_rng(0), centre=False)
    mean_variance = max(float(np.square(differences).sum(axis=0).mean()), 1e-12)
    return reduced.directions(differences), np.square(reduced.vectors).sum(axis=0) / mean_variance


def _damping(directions: Float32s, variances: Float32s, strength: float) -> Damping:
    """Partly whiten the differences within pairs (within-class covariance normalisation). Strength 0 does nothing."""
    return Damping(directions, (1 - 1 / np.sqrt(1 + strength * variances)).astype(np.float32))
