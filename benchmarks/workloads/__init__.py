"""The data that the suites run on: simulated with fixed seeds, except for the public tasks."""
