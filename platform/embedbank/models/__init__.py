"""Models that plan their own features, and reports that say what the embeddings added."""

from embedbank.models.fit import fit
from embedbank.models.model import Model, list_models, open_model
from embedbank.models.report.report import Report

__all__ = ["Model", "Report", "fit", "list_models", "open_model"]
