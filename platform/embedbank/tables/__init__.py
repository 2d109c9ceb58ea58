"""Reading files, keys, times, revisions and sorted segments."""
