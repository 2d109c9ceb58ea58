"""The methods `ticket` and `text`, which fit a `joins.encoders.ticket.TicketEncoder`.

`options.py` has their options, and `source.py` opens the table and the labels. At each cut-off, `trainer.py` fits the
parts of the vector (`parts.py`), and adapts them to labels or known duplicates (`adapting.py`). `upgrading.py`
serves stores that kept text vectors as a table.
"""
