"""Writing rows to files for other programs and for people."""
