"""The report of a fit.

`data.py` has its fields, which are stored with the model. At the end of a fit `building.py` fills them in, from
`scoring.py` (the models' scores), `embedding_lifts.py` and `classes.py`. `report.py` is the `Report` that users get.
`summary.py` puts it in sentences and `tables.py` in tables, with the formats of `numbers.py` and the words of
`glossary.py`. `text.py` prints those, and `html.py` puts them on a page with `charts.py`. `explanations.py` has the
SHAP values.
"""
