"""Validation: how the labels are split, and what the learners get of each fold.

`splits.py` cuts the validation folds and the hold-out. `preparation.py` builds each fold's feature matrices, and
`fold.py` holds them with the fold's targets. `drift.py` keeps the passage of time from misleading a model. The shares
and row limits in this folder are heuristics, with no measurement of each on record: judge a change with
`python -m benchmarks.validation`.
"""
