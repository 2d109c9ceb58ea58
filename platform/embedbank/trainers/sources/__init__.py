"""What `train` learns from: labels, or a stored table.

A new kind of source is a module here with a class that follows `protocol.Source`, and a branch in `train`
that opens it.
"""

from embedbank.trainers.sources.labels import known_labels, label_data, with_features
from embedbank.trainers.sources.table import table_data

__all__ = ["known_labels", "label_data", "table_data", "with_features"]
