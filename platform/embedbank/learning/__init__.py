"""The building blocks that `trainers/` and `models/` share.

No method of learning lives here: `trainers/` has those that learn vectors, and `models/learners/` those that predict.

- Labels: `labels` reads them, `splits` cuts them into folds, and `leakage/` keeps them from the model that they score.
- Columns as numbers: `columns`, `id_lists`, `vocabulary`, `target_encoding`, `scaling` and `precision`.
- Learning and scoring: `boosting` and `metrics`.
- What a model takes and gives, which the HTTP client needs too: `signature`, `input_types` and `predictions`.
"""
