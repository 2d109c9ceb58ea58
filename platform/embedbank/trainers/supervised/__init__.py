"""The method `supervised`: the ID embeddings of a network that predicts labels."""
