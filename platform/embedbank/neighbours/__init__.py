"""Nearest neighbours with FAISS, and the handle through which an embedding is read."""
