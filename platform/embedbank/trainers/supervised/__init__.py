"""The method `supervised`: the ID embeddings of a network that predicts labels. `fit` uses the same network as a model.

Start at trainer.py. A fit goes through settings, inputs (rows as arrays), initialisation (the first weights), examples
(targets and weights) and epochs (the training loop), and ends as a `Network` (network.py), which needs only NumPy.
Only epochs, steps and modules import PyTorch, and they are imported when training starts.
"""
