"""From labels and table names to the matrix that the learners take.

1. `planning` proposes every feature that might help. `history` has those that summarise a table's past, as `formulas`
   over the windows of a `table_history`.
2. `selection` keeps the features that do help.
3. `embeddings`, `encodings` and `level_tracking` add the features that learn from labels, in each fold.
4. `pipeline` joins and computes the features for any rows, and gives a `matrix`. A saved model keeps its pipeline.

A new feature group gets a name in `groups`. If it summarises an event table, write a function in `history` and call it
from `event_features`. Otherwise write a method of `FeaturePlanner` and call it from `propose`.
"""
