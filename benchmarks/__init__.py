"""Benchmarks of the jobs that users wait for. `python -m benchmarks --help` says how to run them.

They use only embedbank's documented API, commands and routes, so they also run against an earlier release: put its
`platform` folder on PYTHONPATH.
"""

from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
