"""Encoders: versions that hold fitted parameters, and compute a vector from what their tables knew at the time asked.

`reading.py` is what the rest of the package calls, and `saving.py` turns parameters into bytes. The one encoder so far
is the profile (`profile.py`). It joins a summary of each event table (`event_summary.py`, with its loop in
`event_kernel.py` and its shortcuts for long histories in `checkpoints.py`) and of each feature table
(`row_summary.py`). Both read values through `columns.py`.

A new kind of encoder follows `reading.Encoder` and is listed in `reading.ENCODERS`. Its trainer returns the parameters
as the attachment `ENCODER`, and their kind and columns as `info[ENCODER]`. `trainers/train.py` and `Method.continues`
know the profile by name, so extend those too.
"""
