"""Creating, appending to and replacing tables.

In order: `adding` has the methods of `Store`, `loads` picks the files that are new, `incoming` types and sorts their
rows (with `casting` and `digest`), `repeats` drops rows that the table has, and `revision` commits the rest.
"""
