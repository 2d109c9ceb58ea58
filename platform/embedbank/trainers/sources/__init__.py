"""What `train` learns from: labels, or a stored table.

A new kind of source is a module here with a class that follows `Source`, and a branch in `train` that opens it.
"""

from embedbank.trainers.sources.labels import LabelSource, known_labels, label_data, with_features
from embedbank.trainers.sources.protocol import Prepared, Source
from embedbank.trainers.sources.table import TableSource, table_data

__all__ = [
    "LabelSource",
    "Prepared",
    "Source",
    "TableSource",
    "known_labels",
    "label_data",
    "table_data",
    "with_features",
]
