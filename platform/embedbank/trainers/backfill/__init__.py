"""Training a chain of versions, one for each cut-off, and adding to it later.

In the order that `train` uses them: `schedule` plans the cut-offs, `job` finds those left to do (with `resuming` and
`digests`), `chain` is the loop that fits them, and `publishing` stores them.
"""
