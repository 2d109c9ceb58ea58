"""From labels and table names to the matrix that the learners take.

1. `planning` proposes every feature that might help. `history` has those that summarise a table's past, as `formulas`
   over the windows of a `table_history`.
2. `selection` keeps the features that do help.
3. `encodings` and `embeddings` add the features that learn from labels, in each fold. (`embeddings` also has the pooled
   vectors, which use no label and are trained once.) `level_tracking` follows the target's mean in an event table.
4. `pipeline` joins and computes the features for any rows, and gives a `matrix`. A saved model keeps its pipeline.

A new feature group gets a name in `groups`, and then:

- If it summarises an event table, list it in `groups.HISTORY`, the groups that the `id_trees` learner leaves out. Write
  a function in `history` that takes a `TableHistory` and a key and yields `Summary`s, and call it in `event_features`.
  Its formulas come from `table.window`, which reads only the events known before each row.
- If it is fitted on labels, follow `encodings.LabelStatistics`: fit it on each fold's training labels in
  `validation/preparation.py`, store it in `saving.py`, and apply it to new rows in `stored.py`.
- Otherwise write a method of `FeaturePlanner`, and call it in `propose`.
"""
