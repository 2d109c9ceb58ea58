"""Training and asking the supervised network with tables, where the product hands it arrays."""

from dataclasses import replace

from embedbank.learning.columns import number_matrix
from embedbank.models.margins import to_predictions
from embedbank.trainers.supervised.inputs import Dataset, Inputs
from embedbank.trainers.supervised.settings import Settings
from embedbank.trainers.supervised.trainer import train_network


def fit_network(labels, ids, features=(), settings=None):
    settings = settings or Settings()
    return train_network(Dataset.from_labels(labels, ids, features, settings), settings)


def predict(network, rows, head=0):
    """The predictions of one head. Offsets belong to the first."""
    chosen = network.heads[head]
    first = sum(earlier.width for earlier in network.heads[:head])
    outputs = {name: network.weights[name][first : first + chosen.width] for name in ("output", "bias")}
    lone = replace(network, heads=[chosen], weights=network.weights | outputs)
    offsets = number_matrix(rows, [network.offset]) if network.offset and not head else None
    inputs = Inputs(
        {name: rows[name] for name in network.tables}, number_matrix(rows, network.encoder.numeric), offsets
    )
    return to_predictions(chosen.task, lone.margins(inputs))
