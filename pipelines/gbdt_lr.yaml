description: Trees, a linear model, and a linear model on the trees' leaves, on scikit-learn's breast cancer data.

# The data is the Breast Cancer Wisconsin (Diagnostic) set of Wolberg, Street and Mangasarian, which comes with
# scikit-learn. It has no time column, so the models are compared on 5 shuffled, stratified folds.

labels:
  diagnosis: {sklearn: breast_cancer, target: target}

models:
  diagnosis:
    labels: diagnosis
    models: [xgboost, linear, gbdt_lr]
    params: {rounds: 10, max_depth: 3}
    folds: 5
    report: reports/diagnosis.html
