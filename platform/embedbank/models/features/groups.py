"""The feature groups. Reports show these names, and models store them.

Selection keeps the strongest single columns. `COLUMNS`, `REQUESTED`, `EMBEDDINGS` and the groups that are computed in
each fold are exempt.
"""

# What the user supplied, and the time of the row.
COLUMNS = "label columns"
REQUESTED = "requested"
SNAPSHOTS = "snapshots"
CALENDAR = "calendar"

# Summaries of a table's past. List a new one in HISTORY too.
ACTIVITY = "activity"
RECENCY = "recency"
AVERAGES = "averages"
MIX = "category mix"
PAIRS = "ID pairs"
BACKLOG = "backlog"
WHOLE_TABLE = "whole table"
TRENDS = "trends"
CYCLES = "cycles"
HISTORY = (ACTIVITY, RECENCY, AVERAGES, MIX, PAIRS, BACKLOG, WHOLE_TABLE, TRENDS, CYCLES)

# Computed in each fold, from its training labels.
TARGET_ENCODING = "target encoding"
FREQUENCY = "frequency"
LEVEL = "level"
TEXT = "text"
LEARNED = "learned embeddings"

EMBEDDINGS = "embeddings"
"""All vectors other than the `LEARNED` ones, which a fit trains on its own labels."""
CODES = "codes"
"""Columns that hold category codes, not amounts."""
