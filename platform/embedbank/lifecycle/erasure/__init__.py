"""Erasure: the one operation that changes stored revisions, versions, training sets and models.

`erase.py` has the verbs and the order of the steps. A `Rewrite` (rewrite.py) stores new files without the keys, through
tables.py, versions.py and saved.py, and one transaction then puts them in place. leftovers.py and online.py remove
what that put out of use, and can be run again after a kill. `tables/erased.py` keeps the keys out of later writes.

Tables, and caches of a stored file, are covered whatever they hold. Any other kind of stored thing, such as a new
learner, model part or attachment, makes an erasure fail until it is handled here or in a file named erasing.py.
"""
