"""The method `profile`: one vector for each entity at any time, learned from its events without labels.

`source.py` checks the tables. `trainer.py` samples entities (`history.py`) and calls `fitting.py`, which fits a summary
of each table (`summaries.py`, `topics.py`) and forecasts of what entities did next (`outcomes.py`). `validation.py`
scores the result. The fitted profile is an encoder, which `joins/encoders/` runs.
"""
