"""`xgboost`: gradient-boosted trees on all features, embeddings included. `booster="lightgbm"` swaps the library."""

from embedbank.models.learners.protocol import Learner
from embedbank.models.learners.trees import grow_trees

LEARNER = Learner(grow=grow_trees, step_unit="rounds", patience=2, stack_prior=0.45, cost=6)
