"""Training a chain of versions, one for each cut-off, and adding to it later."""
