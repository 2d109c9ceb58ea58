"""Window aggregates and pooled history over each entity's earlier events.

`timeline.py` puts the label rows and the events of their keys side by side in order of time, and `filters.py` applies
`where`. `join.py` then runs the windows, and `pooling.py` pools vectors. `cached_keys.py` keeps the events of single
keys for both. The compiled loops are in `summary_tree.py`, `sweeps.py` and `distinct.py`.

A new window aggregate goes in `aggregates.py`, whose docstring says what to write.
"""
