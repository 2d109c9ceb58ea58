"""Writes docs/figures.md from the suites' results."""

import textwrap
from collections.abc import Iterable

from benchmarks.results import Figure, SuiteResult
from benchmarks.suites import load_suite

HEADER = "| Case | embedbank | Peer | Peer's figure | Ratio | Target |\n|---|---|---|---|---|---|"


def amount(value: float, unit: str) -> str:
    if not unit:
        return f"{value:.4f}"
    if unit == "s" and value < 1e-4:
        return amount(value * 1e6, "µs")
    if unit == "s" and value < 0.1:
        return amount(value * 1e3, "ms")
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def times(ratio: float | None) -> str:
    if ratio is None:
        return ""
    return f"{ratio:,.0f}x" if ratio >= 20 else f"{ratio:.2f}x"


def row(figure: Figure) -> str:
    target = f"{figure.target:g}x" if figure.target else ""
    if figure.limit is not None:
        target = f"{'≥' if figure.higher_is_better else '≤'} {amount(figure.limit, figure.unit)}"
    cells = [
        f"{figure.case} ({figure.note})" if figure.note else figure.case,
        amount(figure.ours, figure.unit),
        figure.peer,
        "" if figure.theirs is None else amount(figure.theirs, figure.unit),
        times(figure.ratio),
        f"{target}, **missed**" if figure.missed else target,
    ]
    return f"| {' | '.join(cells)} |"


def table(figures: Iterable[Figure]) -> str:
    return "\n".join([HEADER, *map(row, figures)])


def comparison(before: SuiteResult, after: SuiteResult) -> str:
    """A table of the cases that two runs of a suite share."""
    earlier = {figure.case: figure for figure in before.figures}
    lines = ["| Case | Before | After | Ratio before | Ratio after |", "|---|---|---|---|---|"]
    for new in after.figures:
        if old := earlier.get(new.case):
            amounts = f"{amount(old.ours, old.unit)} | {amount(new.ours, new.unit)}"
            lines.append(f"| {new.case} | {amounts} | {times(old.ratio)} | {times(new.ratio)} |")
    return "\n".join(lines)


def paragraph(text: str) -> str:
    return textwrap.fill(" ".join(text.split()), 120, break_on_hyphens=False)


def summary(results: dict[str, SuiteResult]) -> str:
    figures = [figure for result in results.values() for figure in result.figures]
    targets = sum(figure.has_target for figure in figures)
    missed = sum(figure.missed for figure in figures)
    failed = sum(len(result.failures) for result in results.values())
    minutes = sum(result.seconds for result in results.values()) / 60
    machines = " and ".join(sorted({result.machine for result in results.values()}))
    text = f"""
        `make bench` measures these figures and writes this page; `make bench SUITES=joins` measures one suite again.
        The run took {minutes:.0f} minutes on {machines}, with the versions in `requirements.lock`. Speeds are on
        simulated data unless a section names real data. Each peer runs beside embedbank in the same run, and a ratio
        over 1 favours embedbank. Unless a section says otherwise, a time is the best of two or three runs in a process
        of its own, without imports. **{missed} of {targets} targets are missed.**"""
    if failed:
        text += f" **Cases that did not finish: {failed}.**"
    headlines = table(figure for figure in figures if figure.headline)
    return f"# Figures\n\n{paragraph(text)}\n\n## Summary\n\n{headlines}"


def section(name: str, result: SuiteResult) -> str:
    title, _, method = (load_suite(name).__doc__ or "").partition("\n")
    parts = [f"## {title.rstrip('.')}", paragraph(f"Suite `{name}`. {method}"), table(result.figures)]
    parts += [f"**Did not finish:** {failure}" for failure in result.failures]
    return "\n\n".join(parts)


def render(results: dict[str, SuiteResult]) -> str:
    sections = [section(name, result) for name, result in results.items()]
    return "\n\n".join([summary(results), *sections]) + "\n"
