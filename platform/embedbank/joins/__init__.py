"""Point-in-time joins: as-of lookup, windows, pooled history and training sets."""
