"""Taking erased keys out of a trained network."""

from dataclasses import replace

import numpy as np

from embedbank.learning.vocabulary import Vocabulary
from embedbank.tables.buffers import flags
from embedbank.tables.erased import ErasedKeys
from embedbank.trainers.supervised.network import Network


def network_without(network: Network, erased: ErasedKeys) -> tuple[Network, int]:
    """Return the network without the vectors of erased IDs, which become unknown ones, and how many it had."""
    vocabularies = {}
    tables = {}
    count = 0
    for name, vocabulary in network.encoder.vocabularies.items():
        marks = erased[name].marks(vocabulary.values)
        count += int(marks.sum())
        vocabularies[name] = Vocabulary(vocabulary.values.filter(flags(~marks)))
        kept = np.append(True, ~marks)  # Row 0 is that of unknown IDs.
        table = network.tables[name]
        tables[name] = replace(table, vectors=table.vectors[kept], evidence=table.evidence[kept])
    count += sum(value in erased[head.name] for head in network.heads for value in head.classes)
    heads = [replace(head, classes=erased[head.name].masked(head.classes)) for head in network.heads]
    encoder = replace(network.encoder, vocabularies=vocabularies)
    return replace(network, encoder=encoder, tables=tables, heads=heads), count
