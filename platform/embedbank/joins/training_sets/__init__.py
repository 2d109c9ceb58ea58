"""The verbs that run a plan (`training_set`, `online`, `snapshot`), their result, and saved training sets."""
