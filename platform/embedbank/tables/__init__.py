"""Tables of features and events: their definitions, revisions and sorted segments, and the keys and times in them.

Data comes in through `reading/`, is stored by `writing/`, and goes out through `exporting/`. A `revisions.Table` is a
list of `segments`, each sorted by `sorting` and searched through a `key_index`.
"""
