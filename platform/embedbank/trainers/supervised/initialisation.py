"""The network that training starts from: new, seeded with published vectors, or continued from an earlier network."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from embedbank.aliases import Float32s
from embedbank.embeddings.versions import Version
from embedbank.learning.vocabulary import Vocabulary
from embedbank.trainers.options import default_dimension
from embedbank.trainers.supervised.inputs import Dataset, InputEncoder
from embedbank.trainers.supervised.network import EmbeddingTable, Head, Network
from embedbank.trainers.supervised.settings import Settings

SMALL_CATEGORY_DIM = 4
"""The dimension of a categorical feature with under 20 values."""
SEEDED_SIZE = 0.5
"""The root mean square that published vectors are scaled to, to the nearest power of two."""
SEEDED_EVIDENCE = 16.0
"""The AdaGrad accumulator that published vectors start with, so that the first steps do not undo them."""


def new_network(
    dataset: Dataset, encoder: InputEncoder, settings: Settings, random: Generator, starts: Mapping[str, Version]
) -> Network:
    """An untrained network. A column in `starts` begins with that version's keys and vectors."""
    vocabularies = dict(encoder.vocabularies)
    tables = {}
    for name, vocabulary in encoder.vocabularies.items():
        if name in starts:
            vocabularies[name] = Vocabulary(starts[name].keys).extended(vocabulary.values)
            table = _seeded(starts[name], settings.freeze)
        else:
            dim = _dimension(len(vocabulary), name in dataset.categories, settings)
            table = EmbeddingTable(np.zeros((1, dim), np.float32), np.ones(1, np.float32))
        tables[name] = _grown(table, len(vocabularies[name]))

    widths = [sum(table.dim for table in tables.values()) + encoder.scaler.width, *settings.hidden]
    weights = {}
    for layer, (inputs, outputs) in enumerate(pairwise(widths)):
        weights[f"linear{layer}"] = _uniform(random, outputs, inputs)
        weights |= {f"{name}{layer}": np.ones(outputs, np.float32) for name in ("gain", "variance")}
        weights |= {f"{name}{layer}": np.zeros(outputs, np.float32) for name in ("shift", "mean")}
    heads = _heads(dataset)
    weights |= _output_layer(dataset, heads, widths[-1], settings, random)
    return Network(replace(encoder, vocabularies=vocabularies), tables, weights, heads, settings.offset)


def can_continue(earlier: Network, dataset: Dataset, encoder: InputEncoder, settings: Settings) -> bool:
    """Whether an earlier network has the shape that this dataset and these settings ask for."""
    return (
        list(earlier.encoder.vocabularies) == list(encoder.vocabularies)
        and earlier.encoder.numeric == encoder.numeric
        and len(earlier.encoder.scaler.median) == len(encoder.scaler.median)
        and [head.name for head in earlier.heads] == [target.name for target in dataset.targets]
        and (earlier.hidden, earlier.offset) == (tuple(settings.hidden), settings.offset)
    )


def continued_network(
    earlier: Network, dataset: Dataset, encoder: InputEncoder, settings: Settings, random: Generator
) -> Network:
    """An earlier network with room for new IDs and new classes."""
    encoder = encoder.continuing(earlier.encoder)
    tables = {name: _grown(table, len(encoder.vocabularies[name])) for name, table in earlier.tables.items()}
    heads = [
        old if (old.task, old.classes) == (new.task, new.classes) else new
        for old, new in zip(earlier.heads, _heads(dataset), strict=True)
    ]
    layer = _output_layer(dataset, heads, earlier.weights["output"].shape[1], settings, random)
    earlier_outputs = _output_names(earlier.heads)
    for row, name in enumerate(_output_names(heads)):
        if name in earlier_outputs:
            for part, values in layer.items():
                values[row] = earlier.weights[part][earlier_outputs.index(name)]
    return Network(encoder, tables, earlier.weights | layer, heads, settings.offset)


def _dimension(codes: int, is_category: bool, settings: Settings) -> int:
    if is_category:
        return SMALL_CATEGORY_DIM if codes < 20 else default_dimension(codes)
    return settings.dim if isinstance(settings.dim, int) else default_dimension(codes)


def _heads(dataset: Dataset) -> list[Head]:
    first, *others = dataset.targets
    return [Head.fit(first, dataset.inputs.offsets), *(Head.fit(target, None) for target in others)]


def _output_names(heads: list[Head]) -> list[tuple[object, ...]]:
    """What each output stands for, so that it can be matched across networks."""
    return [
        (head.name, head.task, value)
        for head in heads
        for value in (head.classes if head.task == "multiclass" else [tuple(head.classes)])
    ]


def _output_layer(
    dataset: Dataset, heads: list[Head], width: int, settings: Settings, random: Generator
) -> dict[str, Float32s]:
    """Small weights, and biases that predict each target's base rate."""
    biases = []
    for place, (target, head) in enumerate(zip(dataset.targets, heads, strict=True)):
        has_offsets = place == 0 and dataset.inputs.offsets is not None
        if head.task == "regression" or settings.class_weight == "balanced" or has_offsets:
            biases.append(np.zeros(head.width))
        else:
            logs = np.log(np.bincount(target.values, minlength=len(head.classes)) + 0.5)
            biases.append(logs - logs.mean() if head.task == "multiclass" else np.diff(logs))
    bias = np.concatenate(biases, dtype=np.float32)
    return {"output": _uniform(random, len(bias), width) / np.float32(4), "bias": bias}


def _uniform(random: Generator, outputs: int, inputs: int) -> Float32s:
    """The initial weights of `torch.nn.Linear`, but from this fit's own generator."""
    return (random.uniform(-1, 1, (outputs, inputs)) / np.sqrt(inputs)).astype(np.float32)


def _seeded(version: Version, freeze: bool) -> EmbeddingTable:
    size = np.linalg.norm(version.vectors) / np.sqrt(version.vectors.size)
    scale = float(2.0 ** np.round(np.log2(size / SEEDED_SIZE))) if size else 1.0
    vectors = np.concatenate([version.fallback[None], version.vectors]) / np.float32(scale)
    evidence = np.full(len(vectors), np.inf if freeze else SEEDED_EVIDENCE, np.float32)
    evidence[0] = SEEDED_EVIDENCE
    return EmbeddingTable(vectors, evidence, scale)


def _grown(table: EmbeddingTable, rows: int) -> EmbeddingTable:
    """The table with untrained rows added, up to this number."""
    vectors = np.zeros((rows, table.dim), np.float32)  # Unlike `np.pad`, this leaves the new rows' memory untouched.
    vectors[: len(table.vectors)] = table.vectors
    return EmbeddingTable(vectors, np.pad(table.evidence, (0, rows - len(table.vectors))), table.scale)
