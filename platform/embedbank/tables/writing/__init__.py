"""Creating, appending to and replacing tables.

In order: `adding` has the methods of `Store`, and `loads` picks the files that are new. `incoming` digests and sorts
their rows, which `conforming` has typed (`casting`) and joined to other tables (`related`). `repeats` drops rows that
the table has, `versions` finds corrections, `merging` adds the new segments, and `revision` commits.
"""
