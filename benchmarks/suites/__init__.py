"""One module for each section of docs/figures.md.

A suite's docstring is the section's title and method. Its `CASES` are sizes or tasks, and `run(case, scale, folder)`
yields the figures of one case. `scale` multiplies the number of rows, and `folder` is an empty temporary folder.
A suite may also have `summarise(figures)`, which gives one more figure from those of all its cases.
To add a suite, write such a module and list it here.
"""

import importlib
from types import ModuleType

SUITES = ["profiles", "joins", "windows", "streaming", "files", "training", "models"]
SUITES += ["text_models", "tickets", "monthly", "gate", "erasure"]
SUITES += ["predictions", "lookups", "teams", "neighbours", "analysis", "commands", "scale"]


def load_suite(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")
