"""Run benchmark suites, save each one's results, and write docs/figures.md from what is saved.

The exit status is 1 if a case failed or, at full size, if a target was missed.
"""

import argparse
import sys
from pathlib import Path

import embedbank
from benchmarks import PROJECT, page
from benchmarks.results import SuiteResult
from benchmarks.runner import run_suite
from benchmarks.suites import SUITES

TINY = 0.004


def write_page(folder: Path, path: Path) -> None:
    files = {suite: folder / f"{suite}.json" for suite in SUITES}
    if missing := [suite for suite, file in files.items() if not file.exists()]:
        print(f"\n{path} was left as it is, because these suites have no saved results: {' '.join(missing)}")
        return
    path.write_text(page.render({suite: SuiteResult.load(file) for suite, file in files.items()}))
    print(f"\nWrote {path}.")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of: {', '.join(SUITES)} (default: all)")
    parser.add_argument("--tiny", action="store_true", help="only prove that the suites run, on very little data")
    parser.add_argument("--results", type=Path, help="where results are saved (default: benchmarks/results)")
    parser.add_argument("--baseline", type=Path, help="the saved results of another run, to compare with")
    parser.add_argument("--page", action="store_true", help="write the page afterwards")
    parser.add_argument("--page-only", action="store_true", help="run nothing, and write the page from saved results")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")
    return options


def main() -> int:
    options = parse_options()
    folder = options.results or PROJECT / "benchmarks" / "results"
    page_path = PROJECT / "docs" / "figures.md"
    if options.tiny:  # Tiny figures mean nothing, so they never replace real ones.
        folder /= "tiny"
        page_path = folder / "figures.md"
    print(f"embedbank is {Path(embedbank.__file__).parent}, and results are in {folder}.")

    failures = 0
    missed = 0
    for suite in [] if options.page_only else options.suites or SUITES:
        result = run_suite(suite, TINY if options.tiny else 1)
        result.save(folder / f"{suite}.json")
        failures += len(result.failures)
        missed += 0 if options.tiny else sum(figure.missed for figure in result.figures)
        if options.baseline and (before := options.baseline / f"{suite}.json").exists():
            print(f"\n{page.comparison(SuiteResult.load(before), result)}")
    if options.page or options.page_only:
        write_page(folder, page_path)
    if failures or missed:
        print(f"\nFailed cases: {failures}. Missed targets: {missed}.")
    return 1 if failures or missed else 0


if __name__ == "__main__":
    sys.exit(main())
