"""Free text as numbers, for both models and ticket embeddings."""
