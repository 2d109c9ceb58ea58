"""`Embedding`, the object through which users read an embedding, and the ways to analyse one.

`Embedding` (embedding.py) passes a search to neighbours/. Filters and shown columns come from features.py. A new way
to analyse an embedding is a method of `Embedding` that calls a module of its own here.
"""
