"""`baseline`: the `xgboost` model without target encodings or embeddings, to show what those add."""

from dataclasses import replace

from embedbank.models.features.groups import EMBEDDINGS, LEARNED, TARGET_ENCODING
from embedbank.models.learners import xgboost

LEARNER = replace(xgboost.LEARNER, excluded_groups=(TARGET_ENCODING, LEARNED, EMBEDDINGS), cost=4)
