"""Learning from free text. A text becomes a few columns of scores, as an ID becomes a target encoding.

1. `features/planning.py` finds the texts: columns of the labels or of tables, and each entity's recent events.
2. `corpus` joins them once for all labels, as `documents`, with their vectors if there is a pretrained encoder.
3. `representations` makes a sparse matrix of them, from their hashed terms or from those vectors.
4. `regression` fits a linear model to one such matrix, with out-of-fold scores for its own training rows.
5. `scores` weighs those models against each other, in each fold. A saved model keeps the last fold's.

`learners/text.py` reads the scores as margins, and the other learners start from those.
"""
