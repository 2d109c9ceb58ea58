"""Free text as numbers, for both models and ticket embeddings.

`detection.py` tells free text from categories, and `hashing.py` counts its words and characters. `pretrained.py` opens
a sentence-transformers model, with `model_files.py` to find and pin it, and `runners.py` and `bert.py` to run it.
"""
