"""Pipelines: one YAML file takes raw files to tables, embeddings, models and training sets."""

from embedbank.pipeline.runner import Run, Step, run

__all__ = ["Run", "Step", "run"]
