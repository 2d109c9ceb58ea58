"""Growing, storing and explaining boosted trees, for the learners that are made of them.

`boosters.py` fits with XGBoost or LightGBM, and `symmetric_growth.py` grows symmetric trees. `forest.py` holds trees as
plain arrays and predicts from them, and `tree_shap.py` explains them.
"""
