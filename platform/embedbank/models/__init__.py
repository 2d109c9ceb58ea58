"""Fitting, saving and using prediction models.

Start at `fit.py`, which runs these steps in order:

1. `features/planning.py` proposes features from the tables and IDs, and `validation/splits.py` splits the labels into
   validation folds and a hold-out.
2. `features/` trains unsupervised embeddings to pool over each entity's events, and selects the useful features.
3. `validation/preparation.py` builds each fold's matrices, with target encodings, supervised embeddings and the
   scores of `text/`.
4. `ensemble/` fits each of the `learners/` on the validation folds, and chooses or stacks them.
5. `report/scoring.py` scores the hold-out, with models that were fitted and chosen without it.
6. `ensemble/` refits the choice on all labels. If the hold-out took most of them, selection and validation first run
   again on all labels. That changes the saved model, and no score.
7. `report/` writes the report, and `saving.py` checks that the model still works and stores it.

`model.py` is the saved model as users see it, and `stored.py` loads and runs its parts. `staleness.py` checks that its
event tables are up to date, and `entities.py` lists the rows of `predict_all`. `recording.py` keeps its predictions,
`inspection.py` tells monitoring about it, and `erasing.py` takes erased keys out of it. `following.py` tells the
promotion gate what new vectors would do to a model that reads an embedding's current release (`follow=True`).
`compare.py` is a verb of its own. To add a learner, see `learners/__init__.py` and `learners/registry.py`.
"""

from embedbank.models.fit import fit
from embedbank.models.model import Model, list_models, open_model
from embedbank.models.report.report import Report

__all__ = ["Model", "Report", "fit", "list_models", "open_model"]
