"""The report as HTML. Names come from users' data, so all text is escaped."""

import re
from collections.abc import Iterator
from html import escape
from pathlib import Path

from embedbank.models.learners.registry import LEARNERS
from embedbank.models.report import charts
from embedbank.models.report.data import Lines, ReportData
from embedbank.models.report.explanations import Explanation
from embedbank.models.report.glossary import OTHER_TERMS
from embedbank.models.report.numbers import format_like
from embedbank.models.report.summary import summary
from embedbank.models.report.tables import TextTable, tables, tuning_name

_INTERVAL = re.compile(r"\([-+\d.%]+ to [-+\d.%]+\)")
_TRAINING_CHARTS = {"rounds": "Trees", "batches": "Small networks", "ridge penalty": "Linear models"}
"""The title of the chart for each of the learners' `step_unit`s that has one."""


def page(model: str, report: ReportData, explanation: Explanation) -> str:
    """The whole page: the summary, tables, score curves, SHAP values and training curves."""
    shap_chart = charts.shap_chart(explanation, _margin_size(report))
    body = (
        summary_and_tables(report, "h2")
        + _section("Curves", _curves_caption(report), _chart_grid(_score_charts(report)))
        + _section("What drives the predictions", _shap_caption(report, explanation), shap_chart)
        + titled_table(_term_table(report, explanation), "h2")
        + _section("Training", " ".join(_training_caption(report)), _chart_grid(_training_charts(report)))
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
    lead = "".join(paragraph(words, "lead") for words in summary(report))
    notes = "".join(paragraph(note, "note") for note in report.notes)
    return lead + notes + "".join(titled_table(table, heading) for table in tables(report))


def paragraph(words: str, css_class: str = "") -> str:
    return f'<p class="{css_class}">{escape(words)}</p>' if words else ""


def titled_table(table: TextTable, heading: str) -> str:
    styles = [' class="words"' * (place in table.word_columns) for place in range(len(table.header))]
    head = "".join(
        f'<th scope="col"{style}>{escape(name)}</th>' for name, style in zip(table.header, styles, strict=True)
    )
    rows = []
    for place, row in enumerate(table.rows):
        tags = "<td{}><strong>{}</strong></td>" if place == table.bold_row else "<td{}>{}</td>"
        cells = "".join(tags.format(style, _cell(cell)) for cell, style in zip(row, styles, strict=True))
        rows.append(f"<tr>{cells}</tr>")
    body = f'<div class="sheet"><table><thead><tr>{head}</tr></thead><tbody>{"".join(rows)}</tbody></table></div>'
    caption = "".join(paragraph(line, "caption") for line in table.caption.splitlines())
    return f"<section><{heading}>{escape(table.title)}</{heading}>{body}{caption}</section>"


def _cell(text: str) -> str:
    """Escape a cell. An interval stays on one line, so a narrow column wraps before it."""
    return _INTERVAL.sub(r'<span class="interval">\g<0></span>', escape(text))


def _section(title: str, caption: str, body: str) -> str:
    return f"<section><h2>{escape(title)}</h2>{paragraph(caption, 'caption')}{body}</section>"


def _chart_grid(figures: Iterator[str]) -> str:
    return f'<div class="charts">{"".join(figures)}</div>'


def _score_charts(report: ReportData) -> Iterator[str]:
    yield charts.line_chart("ROC", report.curves["roc"], "false positive rate", "true positive rate", diagonal=True)
    yield charts.line_chart("Precision and recall", report.curves["pr"], "recall", "precision")
    axes = ("confidence", "accuracy") if report.kind == "multiclass" else ("predicted", "observed")
    yield charts.line_chart(
        "Calibration", report.curves["calibration"], *axes, diagonal=True, like=_margin_size(report)
    )


def _curves_caption(report: ReportData) -> str:
    about = f"These curves are for {report.reported_class!r}. " if report.kind == "binary" else ""
    return f"{about}A model is well calibrated if its line in the calibration chart follows the dashed one."


def _training_charts(report: ReportData) -> Iterator[str]:
    for unit, title in _TRAINING_CHARTS.items():
        lines = {name: line for name, line in report.curves["training"].items() if LEARNERS[name].step_unit == unit}
        yield charts.line_chart(title, lines, unit, tuning_name(report), log_x=True, like=_margin_size(report))
    epochs = report.curves["embedding"]
    if epochs:
        sides: Lines = {side: list(zip(epochs["epoch"], epochs[side], strict=True)) for side in ("train", "validation")}
        yield charts.line_chart("Embeddings, first version", sides, "epoch", "loss of their own network")


def _margin_size(report: ReportData) -> float:
    """The number whose format the charts and terms follow. For a regression it is the one that the tables follow."""
    return report.score if report.kind == "regression" else 1.0


def _margin_name(report: ReportData) -> str:
    """What the SHAP values add up to."""
    if report.kind == "regression":
        return f"the predicted {report.target!r}"
    if report.about is None:
        return "the logit of each row's likeliest class"
    return f"the {'log-odds' if report.kind == 'binary' else 'logit'} of {report.reported_class!r}"


def _shap_caption(report: ReportData, explanation: Explanation) -> str:
    shown = min(charts.SHAP_FEATURES, len(explanation.features))
    caption = (
        f"SHAP values of the saved model on {len(explanation.values):,} of its labels, for {shown} of its "
        f"{len(explanation.features):,} features. Each dot is a row. To the right of the dashed line, the feature "
        f"raised {_margin_name(report)}, and to the left it lowered it."
    )
    if explanation.embeddings:
        sizes = {row["feature"]: row["importance"] for row in explanation.importance()}
        share = sum(sizes[name] for name in explanation.embeddings) / (sum(sizes.values()) or 1)
        caption += (
            f" Embeddings make up {share:.1%} of all features' mean sizes. An embedding's dimensions count as one "
            "feature, or as one for each named group."
        )
    if report.kind == "multiclass" and report.about is None:
        caption += " Rows of different classes are mixed here. For directions, choose one class for the report."
    if report.kind == "binary" and report.about == 0:
        caption += f" Note that predict returns the chance of the other class, {report.classes[1]!r}."
    return caption


def _term_table(report: ReportData, explanation: Explanation) -> TextTable:
    """Every term of the saved model. They come from the model itself, so none can be left out."""
    terms = explanation.terms | {"total": explanation.margin}
    like = _margin_size(report)
    rows = []
    for name, values in terms.items():
        meaning = f"Its SHAP values are {LEARNERS[name].shap}." if name in LEARNERS else OTHER_TERMS.get(name, "")
        rows.append([name, format_like(values.mean(), like), format_like(values.std(), like), meaning])
    caption = (
        f"The terms add up to {_margin_name(report)}. They include their weights, and are for the same rows as above."
    )
    header = ["term", "mean", "standard deviation", "note"]
    return TextTable("What a prediction is made of", header, rows, caption, len(rows) - 1, word_columns=(0, 3))


def _training_caption(report: ReportData) -> Iterator[str]:
    yield (
        f"The {tuning_name(report)} is measured on validation with each fold's average error taken out, so it is not "
        "the figure in the table of models."
    )
    if report.levelled:
        yield "Each period's level was taken out in training, and so were features that mostly tell the time."
    if report.seasonal:
        yield f"Every model starts from a linear fit to the columns that move with time: {', '.join(report.seasonal)}."
    if report.dropped_groups:
        yield f"Validation dropped these groups of features: {', '.join(report.dropped_groups)}."
    searched = f", the best of {len(report.trials)} trials" if report.trials else ""
    options = ", ".join(f"{name} {value:.3g}" for name, value in report.params.items()) or "their default options"
    yield f"The baseline's trees are {report.booster}'s, with {options}{searched}."
