"""A report in sentences: what is predicted, how well, against what, and why this model was saved."""

from collections.abc import Iterator
from datetime import datetime
from math import isnan

from embedbank.models.report.data import Lifts, ReportData, number
from embedbank.models.report.glossary import MODELS
from embedbank.models.report.numbers import format_like, format_score

NAMED_EMBEDDINGS = 4
"""The summary names this many embeddings at most. Their table has all."""
_VERDICTS = {
    "worth it": "is worth it",
    "may be chance": "seems to help, but that may be chance",
    "worth it together": "is worth it only together with the others",
    "not worth its cost": "is not worth its cost",
}


def summary(report: ReportData) -> list[str]:
    """The short paragraphs that a report starts with."""
    parts = [_purpose, _quality, _against_baseline, _embeddings]
    return [" ".join(part(report)) for part in parts]


def choice(report: ReportData) -> Iterator[str]:
    """Why the chosen model was saved, and what to make of a model that scored better."""
    if report.chosen == "stack":
        yield (
            "The stack is saved whenever it is among the models, without a contest, because a blend is usually "
            "steadier on new rows than the winner of one comparison."
        )
    elif len(report.candidates) > 1:
        yield f"{report.chosen} was saved because it had the lowest tuning loss among {', '.join(report.candidates)}."
    elif report.candidates:
        yield f"{report.chosen} was saved because it was the only candidate. Any other model is here for comparison."
    if report.rival:
        name = report.rival["model"]
        yield f"{name} scored better here, by {lift_text(report, report.rival)}."
        if number(report.rival, "lift_low") > 0:
            yield f"That is beyond chance. To save it instead, fit again with models={name!r}."
        else:
            yield "That may be chance."
    if report.scored_on == "hold-out":
        yield "The hold-out does not choose the model, since the best of several scores would flatter it."
    yield f"The saved model was refitted on all {report.labels:,} labels."


def score_text(report: ReportData, metric: str, value: float) -> str:
    """A metric in the report's format. All that are in the target's units follow the chosen model's score."""
    return format_score(metric, value, like=report.score)


def lift_text(report: ReportData, row: Lifts, name: str = "lift") -> str:
    """A lift with its interval. That of a model over itself is empty."""
    parts = [number(row, name + bound) for bound in ("", "_low", "_high")]
    value, low, high = (format(part, "+.4f" if report.metric == "auc" else "+.1%") for part in parts)
    return "" if any(map(isnan, parts)) or not any(parts) else f"{value} ({low} to {high})"


def _purpose(report: ReportData) -> Iterator[str]:
    if report.kind == "binary":
        other = report.classes[0 if report.about else 1]
        yield f"This model predicts whether {report.target!r} is {report.reported_class!r} rather than {other!r}."
    elif report.kind == "multiclass":
        yield f"This model predicts which of {len(report.classes):,} classes {report.target!r} is."
    else:
        yield f"This model predicts the value of {report.target!r}."
    if report.scored_on == "validation":
        yield (
            f"It was tested on {report.scored:,} validation rows ({report.split} split). Those also guided the fit's "
            "choices, so the scores may be a little too good."
        )
    else:
        start = report.holdout_start
        since = f" from {datetime.fromisoformat(start):%Y-%m-%d %H:%M} UTC on" if start else ""
        yield f"It was tested on a hold-out of {report.scored:,} rows{since}, which it had not learned from."


def _quality(report: ReportData) -> Iterator[str]:
    """The chosen model's scores in everyday terms, each beside its base rate if the report has that."""
    row = report[report.chosen]
    constant = report.constant
    if report.kind == "regression":
        yield f"Its predictions are off by {format_like(row['mae'], report.score)} on average" + (
            f", against {format_like(constant['mae'], report.score)} for always guessing the mean." if constant else "."
        )
        return
    if report.kind == "binary":
        sought = repr(report.reported_class)
        base_rate = f", against {constant['top_precision']:.1%} of all rows" if constant else ""
        yield (
            f"Of the {100 * report.top:g}% of rows that it ranks highest, {row['top_precision']:.1%} are {sought}"
            f"{base_rate}. They hold {row['top_recall']:.1%} of all that are {sought}."
        )
    against = ""
    if constant:
        commonest = max(report.per_class, key=lambda one: one["rows"])["value"]
        against = f", against {constant['accuracy']:.1%} for always answering {commonest!r}"
    yield f"Its likeliest class is right for {row['accuracy']:.1%} of rows{against}."


def _against_baseline(report: ReportData) -> Iterator[str]:
    metric = report.metric
    scale = "0.5 is chance and 1 is perfect" if metric == "auc" else "lower is better"
    score = score_text(report, metric, report.score)
    meaning = MODELS[report.chosen]
    yield f"The chosen model is {report.chosen}: {meaning[0].lower()}{meaning[1:]}"
    yield f"It has {report.name_of(metric)} {score}, where {scale}."
    row = report[report.chosen]
    if not lift_text(report, row):
        yield "It is no different from the baseline, which other models are measured against."
        return
    if number(row, "lift_low") > 0:
        verdict = "better, by more than chance would explain"
    elif number(row, "lift_high") < 0:
        verdict = "worse, by more than chance would explain"
    else:
        verdict = "not clearly better or worse"
    baseline = score_text(report, metric, number(report["baseline"], metric))
    yield f"The baseline, boosted trees on the ordinary features, has {baseline}. The chosen model is {verdict}."


def _embeddings(report: ReportData) -> Iterator[str]:
    if not report.embeddings:
        yield "No embedding was among the features."
        return
    against = "IDs' mean past outcomes (target encoding)" if "lift_over_encoding" in report.rows[0] else "the baseline"
    ranked = sorted(report.embeddings, key=lambda row: -row["lift_over_encoding"])
    named = [row for row in ranked if row["verdict"] != "not worth its cost"] or ranked[:1]
    for row in named[:NAMED_EMBEDDINGS]:
        lift = row["lift_over_encoding"]
        size = f"{abs(lift):.4f}" if report.metric == "auc" else f"{abs(lift):.1%}"
        direction = "raises" if (lift >= 0) == (report.metric == "auc") else "lowers"
        effect = f"by itself it {direction} {report.name_of(report.metric)} by {size}, compared with {against}"
        yield f"The embedding {row['embedding']!r} {_VERDICTS[row['verdict']]}: {effect}."
    if len(named) > NAMED_EMBEDDINGS:
        yield f"The table of embeddings judges all {len(ranked)}."
    elif len(ranked) > len(named):
        yield f"No other of the {len(ranked)} embeddings is worth its cost."
