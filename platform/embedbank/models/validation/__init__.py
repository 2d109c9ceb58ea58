"""Cutting labels into folds and a hold-out, preparing each fold, and handling drift and censoring."""
