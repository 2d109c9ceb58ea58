"""Creating, appending to and replacing tables."""
