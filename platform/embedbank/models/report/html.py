"""The report as HTML. Names come from users' data, so all text is escaped."""

from collections.abc import Iterator
from html import escape
from pathlib import Path

from embedbank.models.learners.registry import LEARNERS
from embedbank.models.report import charts, text
from embedbank.models.report.data import Lines, ReportData
from embedbank.models.report.explanations import Explanation

_UNITS = {
    "binary": "log-odds",
    "multiclass": "the logit of each row's likeliest class",
    "regression": "the target's units",
}


def page(model: str, report: ReportData, explanation: Explanation) -> str:
    """The whole page: tables, score curves, SHAP values and training curves."""
    body = (
        f"{summary_and_tables(report, 'h2')}"
        f'<h2>Curves</h2><div class="charts">{"".join(_score_charts(report))}</div>'
        f"<h2>What drives the predictions</h2>{paragraph(_shap_caption(report, explanation), 'caption')}"
        f'<div class="sheet">{charts.beeswarm(explanation)}</div>'
        f"<h2>Training</h2>{paragraph(' '.join(_training_caption(report)), 'caption')}"
        f'<div class="charts">{"".join(_training_charts(report))}</div>'
    )
    return document(f"Model {model}", body)


def document(title: str, body: str) -> str:
    """A page in the report's style, around a body that is HTML already."""
    style = Path(__file__).with_name("page.css").read_text(encoding="utf-8")
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{style}</style></head><body><h1>{escape(title)}</h1>{body}</body></html>"
    )


def summary_and_tables(report: ReportData, heading: str) -> str:
    """The summary, notes and tables, with titles in the tag `heading`. In a notebook they take the notebook's style."""
    notes = "".join(paragraph(note, "note") for note in report.notes)
    return (
        paragraph(text.summary(report)) + notes + "".join(titled_table(table, heading) for table in text.tables(report))
    )


def paragraph(words: str, css_class: str = "") -> str:
    return f'<p class="{css_class}">{escape(words)}</p>' if words else ""


def titled_table(table: text.TextTable, heading: str) -> str:
    rows = ["".join(f'<th scope="col">{escape(name)}</th>' for name in table.header)]
    for place, row in enumerate(table.rows):
        tags = "<td><strong>{}</strong></td>" if place == table.bold_row else "<td>{}</td>"
        rows.append("".join(tags.format(escape(cell)) for cell in row))
    body = f'<div class="sheet"><table>{"".join(f"<tr>{row}</tr>" for row in rows)}</table></div>'
    return f"<{heading}>{escape(table.title)}</{heading}>{body}{paragraph(table.caption, 'caption')}"


def _score_charts(report: ReportData) -> Iterator[str]:
    yield charts.line_chart("ROC", report.curves["roc"], "false positive rate", "true positive rate", diagonal=True)
    yield charts.line_chart("Precision and recall", report.curves["pr"], "recall", "precision")
    axes = ("confidence", "accuracy") if report.kind == "multiclass" else ("predicted", "observed")
    yield charts.line_chart("Calibration", report.curves["calibration"], *axes, diagonal=True)


def _training_charts(report: ReportData) -> Iterator[str]:
    loss = "validation RMSE" if report.metric == "rmse" else "validation log loss"
    for title, setting in (("Trees", "rounds"), ("Linear models", "ridge penalty")):
        lines = {name: line for name, line in report.curves["training"].items() if LEARNERS[name].step_unit == setting}
        yield charts.line_chart(title, lines, setting, loss, log_x=True)
    epochs = report.curves["embedding"]
    if epochs:
        sides: Lines = {side: list(zip(epochs["epoch"], epochs[side], strict=True)) for side in ("train", "validation")}
        yield charts.line_chart("Embeddings, first version", sides, "epoch", "loss")


def _shap_caption(report: ReportData, explanation: Explanation) -> str:
    parts = [f"{weight:.2f} of {name} ({LEARNERS[name].shap})" for name, weight in report.weights.items()]
    if any(row["model"] == "text" for row in report.rows):
        parts.append("the texts' scores, for those models that start from them (exact)")
    if report.seasonal:
        parts.append(f"{sum(report.weights.values()):.2f} of the linear fit that they start from (exact)")
    return (
        f"These explain the saved model on {len(explanation.values):,} of its latest labels, in "
        f"{_UNITS[report.kind]}. Its margin is the overall level plus {'; '.join(parts)}. Each contribution "
        "is the same weighted sum, and an embedding's dimensions count as one, or as one for each named group. "
        "Red dots are high values of a feature and blue ones low; grey ones are gaps, categories, texts or vectors."
    )


def _training_caption(report: ReportData) -> Iterator[str]:
    if report.levelled:
        yield "Each period's level was taken out in training, and so were features that mostly tell the time."
    if report.seasonal:
        yield f"Every model starts from a linear fit to the columns that move with time: {', '.join(report.seasonal)}."
    if report.dropped_groups:
        yield f"Validation dropped these groups of features: {', '.join(report.dropped_groups)}."
    searched = f", the best of {len(report.trials)} trials" if report.trials else ""
    options = ", ".join(f"{name} {value:.3g}" for name, value in report.params.items()) or "their default options"
    yield f"The trees are {report.booster}'s, with {options}{searched}."
