"""The network that training starts from: new, continued from an earlier one, or seeded with published vectors."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from embedbank.embeddings.versions import Version
from embedbank.learning.labels import Labels
from embedbank.learning.preprocessing import Vocabulary
from embedbank.trainers.supervised.examples import offsets_of
from embedbank.trainers.supervised.inputs import Inputs
from embedbank.trainers.supervised.network import Embedded, Floats, Head, Network
from embedbank.trainers.supervised.settings import Settings, default_dimension

CATEGORY_DIM = 4
SEEDED_SIZE = 0.5
"""The root mean square that published vectors are scaled to, to the nearest power of two."""
SEEDED_EVIDENCE = 16.0


def new_network(
    labels: Labels,
    inputs: Inputs,
    ids: Sequence[str],
    settings: Settings,
    random: np.random.Generator,
    starts: dict[str, Version],
) -> Network:
    """An untrained network. A column in `starts` begins with that version's keys and vectors."""
    vocabularies, tables = dict(inputs.vocabularies), {}
    for name, vocabulary in inputs.vocabularies.items():
        if name in starts:
            vocabularies[name] = Vocabulary(starts[name].keys).extended(vocabulary.values)
            table = _seeded(starts[name], settings.freeze)
        else:
            asked = settings.dim if isinstance(settings.dim, int) else default_dimension(len(vocabulary))
            dim = asked if name in ids else CATEGORY_DIM if len(vocabulary) < 20 else default_dimension(len(vocabulary))
            table = Embedded(np.zeros((1, dim), np.float32), np.ones(1, np.float32))
        tables[name] = _grown(table, len(vocabularies[name]))

    widths = [sum(table.dim for table in tables.values()) + inputs.scaler.width, *settings.hidden]
    weights = {}
    for layer, (narrow, wide) in enumerate(pairwise(widths)):
        weights[f"linear{layer}"] = _uniform(random, wide, narrow)
        weights |= {f"{name}{layer}": np.ones(wide, np.float32) for name in ("gain", "variance")}
        weights |= {f"{name}{layer}": np.zeros(wide, np.float32) for name in ("shift", "mean")}
    heads = _heads(labels, settings)
    weights |= _output_layer(labels, heads, widths[-1], settings, random)
    return Network(replace(inputs, vocabularies=vocabularies), tables, weights, heads, settings.offset)


def can_continue(earlier: Network, labels: Labels, inputs: Inputs, settings: Settings) -> bool:
    """Whether an earlier network has the shape that these labels and settings ask for."""
    return (
        list(earlier.inputs.vocabularies) == list(inputs.vocabularies)
        and earlier.inputs.numeric == inputs.numeric
        and len(earlier.inputs.scaler.median) == len(inputs.scaler.median)
        and [head.name for head in earlier.heads] == [target.name for target in labels.targets]
        and (earlier.hidden, earlier.offset) == (tuple(settings.hidden), settings.offset)
    )


def continued_network(
    earlier: Network, labels: Labels, inputs: Inputs, settings: Settings, random: np.random.Generator
) -> Network:
    """An earlier network with room for new IDs and new classes."""
    inputs = inputs.continuing(earlier.inputs)
    tables = {name: _grown(table, len(inputs.vocabularies[name])) for name, table in earlier.tables.items()}
    heads = [
        old if (old.task, old.classes) == (new.task, new.classes) else new
        for old, new in zip(earlier.heads, _heads(labels, settings), strict=True)
    ]
    layer = _output_layer(labels, heads, earlier.weights["output"].shape[1], settings, random)
    before = _output_names(earlier.heads)
    for row, name in enumerate(_output_names(heads)):
        if name in before:
            for part, values in layer.items():
                values[row] = earlier.weights[part][before.index(name)]
    return Network(inputs, tables, earlier.weights | layer, heads, settings.offset)


def _heads(labels: Labels, settings: Settings) -> list[Head]:
    first, *others = labels.targets
    return [Head.of(first, offsets_of(labels, settings)), *(Head.of(target, None) for target in others)]


def _output_names(heads: list[Head]) -> list[tuple[object, ...]]:
    return [
        (head.name, head.task, value)
        for head in heads
        for value in (head.classes if head.task == "multiclass" else [tuple(head.classes)])
    ]


def _output_layer(
    labels: Labels, heads: list[Head], width: int, settings: Settings, random: np.random.Generator
) -> dict[str, Floats]:
    """Small weights, and biases that predict each target's base rate."""
    biases = []
    for index, (target, head) in enumerate(zip(labels.targets, heads, strict=True)):
        if head.task == "regression" or settings.class_weight == "balanced" or (settings.offset and index == 0):
            biases.append(np.zeros(head.width))
        else:
            logs = np.log(np.bincount(target.values, minlength=len(head.classes)) + 0.5)
            biases.append(logs - logs.mean() if head.task == "multiclass" else np.diff(logs))
    bias = np.concatenate(biases, dtype=np.float32)
    return {"output": _uniform(random, len(bias), width) / np.float32(4), "bias": bias}


def _uniform(random: np.random.Generator, outputs: int, inputs: int) -> Floats:
    return (random.uniform(-1, 1, (outputs, inputs)) / np.sqrt(inputs)).astype(np.float32)


def _seeded(version: Version, freeze: bool) -> Embedded:
    size = np.linalg.norm(version.vectors) / np.sqrt(version.vectors.size)
    scale = float(2.0 ** np.round(np.log2(size / SEEDED_SIZE))) if size else 1.0
    vectors = np.concatenate([version.fallback[None], version.vectors]) / np.float32(scale)
    evidence = np.full(len(vectors), np.inf if freeze else SEEDED_EVIDENCE, np.float32)
    evidence[0] = SEEDED_EVIDENCE
    return Embedded(vectors, evidence, scale)


def _grown(table: Embedded, rows: int) -> Embedded:
    more = rows - len(table.vectors)
    return replace(
        table, vectors=np.pad(table.vectors, ((0, more), (0, 0))), evidence=np.pad(table.evidence, (0, more))
    )
