"""Encoders: versions that hold fitted parameters, and compute a vector from what their tables knew at the time asked.

`reading.py` is what the rest of the package calls, and `saving.py` turns parameters into bytes. There are two kinds.

The profile (`profile.py`) encodes an entity's history. It joins a summary of each event table (`event_summary.py`, with
its loop in `event_kernel.py` and its shortcuts for long histories in `checkpoints.py`) and of each feature table
(`row_summary.py`). Both read values through `columns.py`.

The ticket encoder (`ticket.py`) encodes one row, from the parts in `ticket_parts.py`. `ticket_cache.py` keeps what its
text model has computed.

A new kind follows `reading.Encoder` and is listed in `reading.ENCODERS`. Its options are an `EncoderOptions`, and its
trainer returns the parameters as the attachment `ENCODER`, and their kind and columns as `info[ENCODER]`.
"""
