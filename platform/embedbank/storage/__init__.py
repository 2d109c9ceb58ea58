"""The folder of a store: immutable files, caches and the locks that guard them."""
