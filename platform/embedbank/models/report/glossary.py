"""One line on each model that a report can name, and on each other term of a saved model."""

MODELS = {
    "baseline": "Boosted trees on the ordinary features, without embeddings, text or IDs' past outcomes.",
    "target_encoding": "The baseline, plus the mean past outcome of each ID and of each value of a long category.",
    "text": "Linear models of the free text alone.",
    "xgboost": "The baseline's trees on every feature, embeddings included.",
    "symmetric_trees": "Boosted trees that ask the same question across each level, which guards against noise.",
    "id_trees": "Boosted trees on the mean outcome of each ID and pair of IDs, without history or embeddings.",
    "network": "A neural network that learns a vector for each ID, beside the other features.",
    "mlp": "A few small neural networks on the features, averaged.",
    "linear": "A weighted sum of the features, with an effect for each ID.",
    "gbdt_lr": "The linear model, plus an effect for each leaf of some shallow trees.",
    "stack": "A weighted sum of other models.",
}
OTHER_TERMS = {
    "constant": "Sets the overall level of the target, or of each class.",
    "seasons": "A linear fit to the columns that move with time, or to recent averages, which the models start from.",
    "level": "Follows a recent average of an event table, which moved with the target.",
}
