"""Versions, releases, lookup and alignment."""
