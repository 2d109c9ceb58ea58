"""Temporary: old names, until their users have moved."""

# ruff: noqa
from embedbank.models.learners.network import NetworkEnsemble as Neural, grow_network  # noqa

VALUES, OFFSET = "_eb_values", "_eb_offset"
