"""Point-in-time joins: giving each label row what was known at its own time.

A request passes through three stages:

1. `features.py` has what a user asks for, such as a `Window`.
2. `resolve.py` checks each feature against the store, and turns it into a join of `resolved.py`.
3. A `Plan` (`plan.py`) runs the joins: `asof.py` for table columns, `vectors.py` for embeddings, `calendar.py`, and
   `windows/` for windows and pooled vectors. `saved_plans.py` turns a plan into JSON and back.

`training_sets/` has the verbs that users call, and `views.py` serves the same values to Feast. `untimed.py` refuses
rows that lack a time. `encoders/` computes the vectors of profiles.
A new window aggregate goes in `windows/aggregates.py`.
"""
