"""Nearest-neighbour search with FAISS. `Index` (index.py) chooses between exact.py and approximate.py."""
