"""The report as HTML. Names come from users' data, so all text is escaped."""

from collections.abc import Iterator
from html import escape
from typing import TYPE_CHECKING

from embedbank.models.ensemble.candidates import TREES
from embedbank.models.report import charts

if TYPE_CHECKING:
    from embedbank.models.report.report import Report, Sheet

STYLE = """
:root { color-scheme: light dark; --ink: #1c2026; --soft: #5d6570; --rule: #e1e4e8; --paper: #fff; --mark: #fff4ec; }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e6e8eb; --soft: #a0a7b1; --rule: #343a42; --paper: #16191d; --mark: #33261d; }
}
body { margin: 0 auto; max-width: 1080px; padding: 32px 20px 64px; background: var(--paper); color: var(--ink);
  font: 15px/1.5 system-ui, sans-serif; }
h1 { margin: 0 0 8px; font-size: 28px; } h2 { margin: 36px 0 8px; font-size: 19px; }
p { margin: 8px 0; max-width: 820px; } .caption { color: var(--soft); font-size: 13.5px; }
.note { border-left: 3px solid #e69f00; padding-left: 12px; }
.sheet { overflow-x: auto; } table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 6px 14px; border-bottom: 1px solid var(--rule); text-align: right; white-space: nowrap; }
th { color: var(--soft); font-size: 13px; font-weight: 600; } th:first-child, td:first-child { text-align: left; }
tr:has(strong) { background: var(--mark); }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(300px, 1fr)); gap: 24px; }
figure { margin: 0; } figcaption { font-weight: 600; font-size: 14px; margin-left: 16%; }
svg { width: 100%; display: block; } .sheet svg { min-width: 800px; }
text { fill: var(--soft); font-size: 11px; } text.name { fill: var(--ink); font-size: 12px; }
polyline { fill: none; stroke-width: 1.6; stroke-linejoin: round; } .bar { fill: #0072b2; }
.grid { stroke: var(--rule); } .guide { stroke: var(--soft); stroke-dasharray: 3 3; }
.legend { display: flex; flex-wrap: wrap; gap: 0 12px; margin-left: 16%; font-size: 12px; color: var(--soft); }
.legend i { display: inline-block; width: 12px; height: 3px; margin: 0 4px 3px 0; }
"""
_EXPLAINED_BY = {
    "network": "estimated by sampling feature orders from a typical row",
    "linear": "exact, from its coefficients",
    "gbdt_lr": "exact, by TreeSHAP on its leaf coefficients plus its linear terms",
}
_UNITS = {
    "binary": "log-odds",
    "multiclass": "the logit of each row's likeliest class",
    "regression": "the target's units",
}


def _paragraph(text: str, style: str = "") -> str:
    return f'<p class="{style}">{escape(text)}</p>' if text else ""


def _table(sheet: "Sheet", heading: str) -> str:
    rows = ["".join(f'<th scope="col">{escape(name)}</th>' for name in sheet.header)]
    for place, row in enumerate(sheet.rows):
        cell = "<td><strong>{}</strong></td>" if place == sheet.marked else "<td>{}</td>"
        rows.append("".join(cell.format(escape(text)) for text in row))
    table = f'<div class="sheet"><table>{"".join(f"<tr>{row}</tr>" for row in rows)}</table></div>'
    return f"<{heading}>{escape(sheet.title)}</{heading}>{table}{_paragraph(sheet.caption, 'caption')}"


def tables(report: "Report", heading: str = "h4") -> str:
    """The summary, notes and tables. Without the page's style they take a notebook's."""
    notes = "".join(_paragraph(note, "note") for note in report.notes)
    return _paragraph(report.summary) + notes + "".join(_table(sheet, heading) for sheet in report.sheets())


def _score_charts(report: "Report") -> Iterator[str]:
    curves, kind = report.facts["curves"], report.facts["kind"]
    yield charts.lines("ROC", curves["roc"], "false positive rate", "true positive rate", diagonal=True)
    yield charts.lines("Precision and recall", curves["pr"], "recall", "precision")
    axes = ("confidence", "accuracy") if kind == "multiclass" else ("predicted", "observed")
    yield charts.lines("Calibration", curves["calibration"], *axes, diagonal=True)


def _training_charts(report: "Report") -> Iterator[str]:
    training, epochs = report.facts["curves"]["training"], report.facts["curves"]["embedding"]
    loss = "validation RMSE" if report.metric == "rmse" else "validation log loss"
    trees = {name: training[name] for name in (*TREES, "id_trees") if name in training}
    yield charts.lines("Trees", trees, "rounds", loss, log_x=True)
    linear = {name: training[name] for name in ("linear", "gbdt_lr") if name in training}
    yield charts.lines("Linear models", linear, "ridge penalty", loss, log_x=True)
    sides = {side: list(zip(epochs["epoch"], epochs[side], strict=True)) for side in ("train", "validation") if epochs}
    yield charts.lines("Embeddings, first version", sides, "epoch", "loss")


def _explained(report: "Report") -> str:
    """Exactly what the SHAP values are of."""
    parts = [
        f"{weight:.2f} of {name} ({_EXPLAINED_BY.get(name, 'exact, by TreeSHAP')})"
        for name, weight in report.weights.items()
    ]
    if report.facts.get("seasonal"):
        parts.append(f"{sum(report.weights.values()):.2f} of the linear fit that they start from (exact)")
    return (
        f"These explain the saved model on {len(report.explanation.values):,} of its latest labels, in "
        f"{_UNITS[report.facts['kind']]}. Its margin is the overall level plus {'; '.join(parts)}. Each contribution "
        "is the same weighted sum, and an embedding's dimensions count as one. Red dots are high values of a feature "
        "and blue ones low; grey ones are gaps, categories or vectors."
    )


def _choices(report: "Report") -> Iterator[str]:
    facts = report.facts
    if facts["levelled"]:
        yield "Each period's level was taken out in training, and so were features that mostly tell the time."
    if seasonal := facts.get("seasonal"):
        yield f"Every model starts from a linear fit to the columns that move with time: {', '.join(seasonal)}."
    if facts["dropped_groups"]:
        yield f"Validation dropped these groups of features: {', '.join(facts['dropped_groups'])}."
    searched = f", the best of {len(report.trials)} trials" if report.trials else ""
    options = ", ".join(f"{name} {value:.3g}" for name, value in facts["params"].items()) or "their default options"
    yield f"The trees are {facts['booster']}'s, with {options}{searched}."


def page(report: "Report") -> str:
    title = escape(f"Model {report.model}")
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{title}</title><style>{STYLE}</style></head><body><h1>{title}</h1>{tables(report, 'h2')}"
        f'<h2>Curves</h2><div class="charts">{"".join(_score_charts(report))}</div>'
        f"<h2>What drives the predictions</h2>{_paragraph(_explained(report), 'caption')}"
        f'<div class="sheet">{charts.swarm(report.explanation)}</div>'
        f"<h2>Training</h2>{_paragraph(' '.join(_choices(report)), 'caption')}"
        f'<div class="charts">{"".join(_training_charts(report))}</div></body></html>'
    )
