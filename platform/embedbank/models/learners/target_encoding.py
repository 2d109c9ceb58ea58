"""`target_encoding`: the `xgboost` model with target encodings but no embeddings, to show what embeddings add."""

from dataclasses import replace

from embedbank.models.features.groups import EMBEDDINGS, LEARNED
from embedbank.models.learners import xgboost

LEARNER = replace(xgboost.LEARNER, excluded_groups=(LEARNED, EMBEDDINGS), cost=5)
