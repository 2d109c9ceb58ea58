"""Run benchmark suites, keep their figures, and write docs/figures.md from what is kept."""

import argparse
import importlib
import json
import platform
import re
import sys
import time
import traceback
from dataclasses import asdict
from pathlib import Path

from benchmarks.harness import PROJECT, Figure
from embedbank.kernels import CORES

HERE = Path(__file__).parent
RESULTS = HERE / "results"
FIRST = [
    "joins",
    "windows",
    "shapes",
    "scale",
    "writing",
    "models",
    "trainers",
    "lookup",
    "serving",
    "neighbours",
    "following",
]
SUITES = sorted(
    (path.stem.removeprefix("bench_") for path in HERE.glob("bench_*.py")),
    key=lambda suite: (next((at for at, area in enumerate(FIRST) if suite.startswith(area)), len(FIRST)), suite),
)
HEADER = "| Case | embedbank | Peer | Peer's figure | Ratio | Target |\n|---|---|---|---|---|---|"


def amount(value: float, unit: str) -> str:
    if unit == "s" and value < 0.1:
        value, unit = (value * 1e3, "ms") if value >= 1e-4 else (value * 1e6, "µs")
    digits = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}" if unit.endswith(("s", "B")) else f"{value:.4g}"
    return f"{digits} {unit}".strip()


def heap(size: float | None) -> str:
    return "" if size is None else f", {amount(size / 1e9, 'GB')}"


def row(figure: Figure) -> str:
    target = f"{figure.target:g}x" if figure.target else ""
    if figure.limit is not None:
        target = f"{'≥' if figure.higher_is_better else '≤'} {amount(figure.limit, figure.unit)}"
    cells = [
        figure.case + (f" ({figure.note})" if figure.note else ""),
        amount(figure.ours, figure.unit) + heap(figure.heap),
        figure.peer or "",
        "" if figure.theirs is None else amount(figure.theirs, figure.unit) + heap(figure.their_heap),
        "" if figure.ratio is None else f"{figure.ratio:,.{0 if figure.ratio >= 20 else 2}f}x",
        target if figure.met else f"{target}, **missed**",
    ]
    return f"| {' | '.join(cells)} |"


def run(suite: str, scale: float) -> bool:
    """Run one suite, and say whether it met its targets. Only full-size figures are kept."""
    print(f"\n## {suite}\n\n{HEADER}", flush=True)
    figures, start = [], time.perf_counter()
    try:
        for figure in importlib.import_module(f"benchmarks.bench_{suite}").run(scale):
            print(row(figure), flush=True)
            figures.append(figure)
    except Exception:  # The other suites are still worth running.
        traceback.print_exc()
        return False
    print(f"\n{suite} took {time.perf_counter() - start:.0f} s.", flush=True)
    if scale == 1 and figures:
        RESULTS.mkdir(exist_ok=True)
        (RESULTS / f"{suite}.json").write_text(json.dumps([asdict(figure) for figure in figures], default=float))
    return all(figure.met for figure in figures)


def write_page() -> None:
    """A suite that was not run here keeps the section that it has."""
    page = PROJECT / "docs" / "figures.md"
    sections = re.split(r"\n\n(?=## )", page.read_text().strip())
    parts = [
        "# Figures",
        f"`make bench` measures these and writes this page; `make bench SUITES=joins` runs one suite. Each peer runs "
        f"beside embedbank in its suite. The machine has {CORES} {platform.machine()} cores and Python "
        f"{platform.python_version()}, with the versions in `requirements.lock`. Ratios over 1 favour embedbank.",
    ]
    for suite in SUITES:
        if (kept := RESULTS / f"{suite}.json").exists():
            title, _, method = importlib.import_module(f"benchmarks.bench_{suite}").__doc__.strip().partition("\n")
            rows = [row(Figure(**figure)) for figure in json.loads(kept.read_text())]
            parts += [f"## {title.rstrip('.')}", f"Suite `{suite}`. {method.strip()}", "\n".join([HEADER, *rows])]
        else:
            parts += [section for section in sections if f"Suite `{suite}`." in section]
    page.write_text("\n\n".join(parts) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of: {', '.join(SUITES)} (default: all)")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of rows")
    parser.add_argument("--page", action="store_true", help="write docs/figures.md afterwards")
    options = parser.parse_args()
    met = [run(suite, options.scale) for suite in options.suites or SUITES]
    if options.page:
        write_page()
    sys.exit(0 if all(met) else "A target was missed, or a suite failed.")
