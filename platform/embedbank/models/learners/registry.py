"""The learners by name. A new learner is registered here.

The docstring of `fit` and the help in cli/models.py list the names too.
"""

from embedbank.models.learners import gbdt_lr, id_trees, linear, mlp, network, symmetric_trees, text, trees
from embedbank.models.learners.boosting.boosters import Trees
from embedbank.models.learners.protocol import Learner, Predictor

LEARNERS: dict[str, Learner] = {
    "baseline": trees.BASELINE,
    "target_encoding": trees.WITHOUT_EMBEDDINGS,
    "text": text.LEARNER,
    "xgboost": trees.XGBOOST,
    "symmetric_trees": symmetric_trees.LEARNER,
    "id_trees": id_trees.LEARNER,
    "network": network.LEARNER,
    "mlp": mlp.LEARNER,
    "linear": linear.LEARNER,
    "gbdt_lr": gbdt_lr.LEARNER,
}
"""In the order of the report."""

TREES = ("baseline", "target_encoding", "xgboost")
"""The same boosted trees on ever more feature groups."""

PREDICTORS: dict[str, type[Predictor]] = {
    "trees": Trees,
    "linear": linear.Linear,
    "leaves": gbdt_lr.GbdtLr,
    "coded": id_trees.IdTrees,
    "network": network.NetworkEnsemble,
    "text": text.TextMargins,
    "symmetric_trees": symmetric_trees.SymmetricTrees,
    "mlp": mlp.Mlp,
}
"""The fitted models' classes, under the names that saved models record.

The names are stored data and must not change, which is why "leaves" and "coded" differ from their learners' names.
"""
