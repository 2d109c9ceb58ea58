"""The SQL catalog: what a store holds and who uses it."""
