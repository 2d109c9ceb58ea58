"""Embeddings as the store keeps them.

A `Version` (`versions.py`) is an immutable table of vectors, or an encoder that computes them from tables
(`encoder_tables.py`). Versions whose vectors are comparable share a *space*. A `Release` (`releases.py`) is a list of
versions of one space, and an embedding's name points to a release. `publishing.py` stores versions and moves that
pointer, once the *gate* has found that the change harms none of the models and teams that read the name
(`consumers.py`). `alignment.py` rotates a version into another's space.
"""
