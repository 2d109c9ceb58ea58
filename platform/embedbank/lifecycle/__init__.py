"""Looking after a store: the promotion gate, comparisons, access, clean-up and backups."""
