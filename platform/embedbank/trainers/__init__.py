"""Ways of learning vectors, and the verb `train`, which runs any of them.

A new trainer is a module here with one dataclass: its fields are its options (`options.py`), and its `fit` turns the
rows known before a cut-off into vectors (`protocol.py`). Add it to `METHODS` in `methods.py`; `svd.py` is an example.
An encoder (`profile/`, `ticket/`) goes on reading tables, so `METHODS` has its `EncoderOptions`, which open them
from the call's `request.py` and then make the trainer.
`train.py` does the rest, with `sources.py` for reading the rows and `backfill/` for cut-offs, alignment and publishing.
"""
