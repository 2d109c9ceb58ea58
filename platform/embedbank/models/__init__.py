"""Fitting, saving and using prediction models.

Start at `fit.py`, which runs these steps in order:

1. `validation/splits.py` splits the labels into validation folds and a hold-out.
2. `features/` plans candidate features from the tables and IDs, and selects the useful ones.
3. `validation/preparation.py` builds each fold's matrices, with target encodings and trained embeddings.
4. `ensemble/` fits each of the `learners/` on every fold, chooses or stacks them, and refits on all labels.
5. `report/` scores the hold-out and writes the report.
6. `saving.py` stores the model, once `readiness.py` has checked that the model still works.

`model.py` is the saved model, and `staleness.py` its check that the event tables are up to date. The promotion gate
uses `following.py` and `replay.py` to judge what new vectors would do to a saved model. `compare.py` is a verb of its
own. To add a learner, write a file in `learners/` and add a line to `learners/registry.py`.
"""

from embedbank.models.fit import fit
from embedbank.models.model import Model, list_models, open_model
from embedbank.models.report.report import Report

__all__ = ["Model", "Report", "fit", "list_models", "open_model"]
