"""The learners by name. A new learner is registered here."""

from embedbank.models.learners import baseline, gbdt_lr, id_trees, linear, network, target_encoding, xgboost
from embedbank.models.learners.boosters import Trees
from embedbank.models.learners.protocol import Learner, Predictor

LEARNERS: dict[str, Learner] = {
    "baseline": baseline.LEARNER,
    "target_encoding": target_encoding.LEARNER,
    "xgboost": xgboost.LEARNER,
    "id_trees": id_trees.LEARNER,
    "network": network.LEARNER,
    "linear": linear.LEARNER,
    "gbdt_lr": gbdt_lr.LEARNER,
}
"""In the order of the report."""

TREES = ("baseline", "target_encoding", "xgboost")
"""The same boosted trees on ever more feature groups. In a stack they share one `stack_prior`."""

PREDICTORS: dict[str, type[Predictor]] = {
    "trees": Trees,
    "linear": linear.Linear,
    "leaves": gbdt_lr.GbdtLr,
    "coded": id_trees.IdTrees,
    "network": network.NetworkEnsemble,
}
"""The fitted models' classes, under the names that saved models record. Those names must not change."""
