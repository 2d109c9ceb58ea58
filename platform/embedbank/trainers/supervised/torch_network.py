"""Temporary: old names, until their users have moved."""

# ruff: noqa
from embedbank.trainers.devices import choose_device  # noqa
