"""The report of a fit.

`data.py` has its fields, which are stored with the model. At the end of a fit `building.py` fills them in, from
`scoring.py` (the models' scores) and `embedding_lifts.py`. `report.py` is the `Report` that users get,
which `text.py` shows as tables, and `html.py` with `charts.py` as a page. `explanations.py` has the SHAP values.
"""
