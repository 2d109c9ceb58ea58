"""Model selection: fitting the candidate models on the folds, and choosing or stacking them.

`model_selection.py` decides which of `learners/registry.py` to fit, and runs the process. `early_stopping.py` grows one
of them on one fold, `tuning.py` searches the trees' options, and `stacking.py` weighs the models and holds the ensemble
that is saved. The constants in this folder are heuristics, with no measurement of each on record: judge a change with
`python -m benchmarks.validation`.
"""
