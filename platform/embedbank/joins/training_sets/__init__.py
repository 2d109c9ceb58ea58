"""Building, returning and saving training sets and snapshots."""
