"""Watching a model after its fit, period by period.

Start at `monitor.py`. `predictions.py` finds each period's predictions, and three checks then give figures and alerts:
`tables.py` for freshness and holes, `drift.py` for features, vectors, predictions and fallbacks, and `outcomes.py` for
the realised metric. `result.py` is what users get, and `page.py` shows it as text and HTML.
"""
