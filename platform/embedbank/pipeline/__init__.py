"""Pipelines: one YAML file takes raw files to tables, embeddings, models and training sets.

`schema` says what a file may hold, and `loading` reads and checks it. `runner` decides which steps must run, from what
`provenance` logged. `steps` turns a step into a call of the store, with rows from `sources` and `labels`;
`tables` appends only a table's new files. `telecom` simulates the demo's data.
"""

from embedbank.pipeline.runner import Run, StepResult, run

__all__ = ["Run", "StepResult", "run"]
