"""The models that `fit` compares and stacks.

Each model of the report has a file: trees (for baseline, target_encoding and xgboost), text, symmetric_trees, id_trees,
network, mlp, linear and gbdt_lr. The rest serves them: boosting/ for the trees, ridge for the two linear models, and
cell_means for id_trees.

To add a learner, write a file with a `Predictor` class and a `LEARNER` (both are described in protocol.py, and
linear.py is an example), and list the two in registry.py. erasing.py and report/glossary.py need a line each.
"""
