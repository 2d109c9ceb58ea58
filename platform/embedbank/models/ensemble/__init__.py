"""Fitting the candidate models, tuning them, choosing among them and stacking them."""
