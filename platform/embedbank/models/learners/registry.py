"""The learners by name. A new learner is registered here."""

from embedbank.models.features.history import HISTORY
from embedbank.models.features.matrix import EMBEDDINGS, LEARNED, TARGET_ENCODING
from embedbank.models.learners.boosters import Trees
from embedbank.models.learners.coded import CodedTrees, common_values, grow_coded_trees
from embedbank.models.learners.linear import LeafLinear, Linear, grow_leaf_linear, grow_linear
from embedbank.models.learners.neural import Neural, grow_network
from embedbank.models.learners.protocol import Learner, Predictor
from embedbank.models.learners.trees import grow_trees

_T = {"grow": grow_trees, "setting": "rounds", "patience": 2, "stack_prior": 0.45}
LEARNERS: dict[str, Learner] = {
    "baseline": Learner(hidden=(TARGET_ENCODING, LEARNED, EMBEDDINGS), cost=4, **_T),
    "target_encoding": Learner(hidden=(LEARNED, EMBEDDINGS), cost=5, **_T),
    "xgboost": Learner(cost=6, **_T),
    "id_trees": Learner(
        grow=grow_coded_trees,
        setting="rounds",
        hidden=(TARGET_ENCODING, LEARNED, EMBEDDINGS, *HISTORY),
        patience=2,
        stack_prior=0.22,
        cost=3,
        applies=lambda design, ids: bool(ids & common_values(design).keys()),
    ),
    "network": Learner(
        grow=grow_network,
        setting="networks",
        hidden=(TARGET_ENCODING, LEARNED),
        stack_prior=0.15,
        cost=7,
        fast=False,
        applies=lambda design, ids: bool(ids),
    ),
    "linear": Learner(
        grow=grow_linear, setting="ridge penalty", hidden=(TARGET_ENCODING, LEARNED), stack_prior=0.1, cost=1
    ),
    "gbdt_lr": Learner(
        grow=grow_leaf_linear, setting="ridge penalty", hidden=(LEARNED,), stack_prior=0.1, cost=2, fast=False
    ),
}
TREES = ("baseline", "target_encoding", "xgboost")
PREDICTORS: dict[str, type[Predictor]] = {
    "trees": Trees,
    "linear": Linear,
    "leaves": LeafLinear,
    "coded": CodedTrees,
    "network": Neural,
}
