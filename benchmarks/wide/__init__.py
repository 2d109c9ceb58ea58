"""The wide suite: real prediction tasks from public packages, on which the defaults of `fit` are chosen.

`tasks.py` defines them, `data.py` downloads and splits them, and `contenders.py` fits them. A third of the tasks are
unseen: they are for reporting a finished change, never for choosing one. Run `python -m benchmarks.wide --help`.
"""
