"""Embeddings as the store keeps them.

A `Version` (`versions.py`) is an immutable table of vectors. A `Release` (`releases.py`) is a list of versions of one
space, and an embedding's name points to a release. `publishing.py` stores versions and moves that pointer, after asking
the gate about the name's `consumers.py`. `alignment.py` rotates a version into another's space.
"""
