"""Temporary: old names, until their users have moved."""

# ruff: noqa
from embedbank.models.learners.cell_means import CellMeans, Grid  # noqa
from embedbank.learning.target_encoding import PRIOR_ROWS  # noqa
