"""A store's folder: immutable files, the disk caches derived from them, locks, and the one in-memory cache.

`Repository` (repository.py) ties these to the catalog, and is the first parameter of every function that `Store`
exposes as a method (a "verb").
"""
