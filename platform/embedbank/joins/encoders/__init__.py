"""Encoders: versions that hold fitted parameters, and compute a vector from what their tables knew at the time asked.

`reading.py` is what the rest of the package calls. The one encoder so far is the profile (`profile.py`), which joins
a summary of each event table (`event_summary.py`) and of each feature table (`row_summary.py`). A new kind of encoder
follows `reading.Encoder`, is listed in `reading.ENCODERS`, and gets a trainer in `trainers/`.
"""
