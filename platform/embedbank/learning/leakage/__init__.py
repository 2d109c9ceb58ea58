"""Checks that keep a label from reaching the model that is scored on it."""
