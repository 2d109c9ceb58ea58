"""Vectors in words: what sets a segment apart (segments.py), and what two entities share (why.py).

Both compare the `Traits` (traits.py) that the store's tables give for some entities.
"""
