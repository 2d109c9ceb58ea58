"""Nearest-neighbour search with FAISS, and `Embedding`, the object through which users read an embedding.

`Embedding` (embedding.py) passes a search to `Index` (index.py), which chooses between exact.py and approximate.py.
Filters and shown columns come from features.py. A new way to analyse an embedding is a method of `Embedding` that
calls a module of its own here.
"""
