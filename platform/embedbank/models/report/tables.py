"""A report's tables, as text. `text.py` prints them, and `html.py` puts them on a page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from embedbank.models.report.data import METRIC_NAMES, WORTHWHILE, ReportData, Scores, number
from embedbank.models.report.glossary import MODELS
from embedbank.models.report.summary import choice, lift_text, score_text

CONFUSION_CLASSES = 8
"""The confusion table has the commonest classes, as many as fit on a printed page."""
TERMINAL_CLASSES = 20
_MAIN_METRICS = ("auc", "logloss", "pr_auc", "rmse", "mae")
_LIFT_NAMES = {"lift": "lift over baseline", "lift_over_encoding": "over target encoding"}


@dataclass(frozen=True)
class TextTable:
    """A table whose cells are formatted already.

    Each line of the `caption` is a paragraph. The columns in `word_columns` hold words, and the others numbers.
    """

    title: str
    header: list[str]
    rows: list[list[str]]
    caption: str = ""
    bold_row: int | None = None
    word_columns: tuple[int, ...] = (0,)


def tables(report: ReportData, *, brief: bool = False) -> Iterator[TextTable]:
    """The report's tables. If `brief`, only those that belong in a terminal."""
    metrics = [name for name in report.rows[0] if name in METRIC_NAMES]
    main = [name for name in metrics if name in _MAIN_METRICS or (name == "accuracy" and report.metric == "logloss")]
    others = [name for name in metrics if name not in main]
    lifts = [name for name in _LIFT_NAMES if name in report.rows[0]]
    chosen = [row["model"] for row in report.rows].index(report.chosen)

    yield _model_table(report, main, lifts, chosen)
    if report.embeddings:
        yield _embedding_table(report, lifts)
    if report.confusion and (report.kind == "multiclass" or not brief):
        yield _class_table(report, TERMINAL_CLASSES if brief else len(report.classes))
    if report.confusion and not brief:  # With long class names it is too wide for a terminal.
        yield _confusion_table(report)
    meanings = [[row["model"], MODELS[row["model"]]] for row in report.rows]
    yield TextTable("What the models are", ["model", "what it is"], meanings, bold_row=chosen, word_columns=(0, 1))
    yield _choice_table(report, chosen)
    if others and not brief:
        yield _more_metrics_table(report, others, chosen)
    if len(report.folds) > len(report.rows) and report.scored_on == "validation":
        yield _fold_table(report, chosen)
    if report.entities and (report.split != "time" or not brief):
        yield _entity_table(report, chosen)


def tuning_name(report: ReportData) -> str:
    """The name of the loss that chose each model's step. It is not the metric of that name in the other tables."""
    return "tuning RMSE" if report.kind == "regression" else "tuning log loss"


def _model_table(report: ReportData, metrics: list[str], lifts: list[str], chosen: int) -> TextTable:
    title = f"Models, on {'the hold-out' if report.scored_on == 'hold-out' else 'validation'}"
    header = ["model", *map(report.name_of, metrics), *(_LIFT_NAMES[name] for name in lifts)]
    rows = [
        [row["model"], *_metric_cells(report, row, metrics), *(lift_text(report, row, name) for name in lifts)]
        for row in _with_constant(report)
    ]
    unit = "gains in AUC" if report.metric == "auc" else f"the share by which {report.name_of(report.metric)} fell"
    caption = f"Lifts are {unit}, with 95% bootstrap intervals."
    if report.kind == "binary":
        caption += f" PR-AUC is for {report.reported_class!r}."
    if report.constant:
        guess = "mean" if report.kind == "regression" else "class shares"
        caption += f" The constant guess gives every row the scored rows' own {guess}."
    return TextTable(title, header, rows, caption, chosen)


def _more_metrics_table(report: ReportData, metrics: list[str], chosen: int) -> TextTable:
    rows = [[row["model"], *_metric_cells(report, row, metrics)] for row in _with_constant(report)]
    caption = "The calibration gap is the mean distance between predicted chances and what happened, in ten bins."
    if report.kind == "binary":
        caption = f"Precision and recall are for {report.reported_class!r}. {caption}"
    return TextTable("More metrics", ["model", *map(report.name_of, metrics)], rows, caption, chosen)


def _embedding_table(report: ReportData, lifts: list[str]) -> TextTable:
    encoded = "lift_over_encoding" in lifts
    rows = []
    for row in report.embeddings:
        redundant = encoded and row["verdict"] == "not worth its cost" and number(row, "lift") >= WORTHWHILE
        reason = ": target encoding does as well" if redundant else ""
        rows.append([row["embedding"], *(lift_text(report, row, name) for name in lifts), row["verdict"] + reason])
    bar = "half a point of AUC" if report.metric == "auc" else "0.5%"
    caption = (
        "An embedding is a learned list of numbers that describes an entity. Each is added alone to small trees on the "
        f"strongest columns, unless the models above measure it. Under {bar} over "
        f"{'target encoding' if encoded else 'the baseline'}, an embedding is not worth its cost here."
    )
    header = ["embedding", *(_LIFT_NAMES[name] for name in lifts), "verdict"]
    return TextTable("Embeddings", header, rows, caption, word_columns=(0, len(header) - 1))


def _class_table(report: ReportData, most: int) -> TextTable:
    per_class = report.per_class
    rows = []
    for place in _commonest_classes(report, most):
        scores = per_class[place]
        mistakes = {other: count for other, count in enumerate(report.confusion[place]) if count and other != place}
        usual = max(mistakes, key=lambda other: mistakes[other], default=None)
        mistake = "" if usual is None else f"{report.classes[usual]} ({mistakes[usual]:,})"
        shares = [scores["rows"] / report.scored, scores["precision"], scores["recall"]]
        cells = ["" if share is None else f"{share:.1%}" for share in shares]
        rows.append([str(scores["value"]), f"{scores['rows']:,}", *cells, mistake])
    caption = (
        f"Each row is given the class that {report.chosen} finds likeliest. Precision is the share of the rows given a "
        "class that are of it, and recall the share of its rows that were given it."
    )
    if len(rows) < len(per_class):
        caption += f" These are the {len(rows)} commonest of {len(per_class):,} classes. The HTML report has all."
    header = ["class", "rows", "share", "precision", "recall", "most often taken for"]
    return TextTable("Classes", header, rows, caption, word_columns=(0, 5))


def _confusion_table(report: ReportData) -> TextTable:
    shown = _commonest_classes(report, CONFUSION_CLASSES)
    is_cut = len(shown) < len(report.classes)
    rows = []
    for actual in shown:
        counts = [report.confusion[actual][given] for given in shown]
        rest = [sum(report.confusion[actual]) - sum(counts)] if is_cut else []
        rows.append([str(report.classes[actual]), *(f"{count:,}" for count in [*counts, *rest])])
    header = ["actual class", *(row[0] for row in rows), *["any other"] * is_cut]
    caption = "Each line has the rows of one class, and each column those that were predicted to be of one."
    if is_cut:
        caption += f" These are the {len(shown)} commonest of {len(report.classes):,} classes."
    return TextTable("Confusion", header, rows, caption)


def _commonest_classes(report: ReportData, most: int) -> list[int]:
    return sorted(range(len(report.classes)), key=lambda place: -sum(report.confusion[place]))[:most]


def _choice_table(report: ReportData, chosen: int) -> TextTable:
    """What validation said of each model, and the weights of a stack."""
    names = {}
    if report.scored_on == "hold-out":
        names["validation"] = f"validation {report.name_of(report.metric)}"
    if "tuning" in report.rows[0]:
        names["tuning"] = tuning_name(report)
    header = ["model", *names.values()]
    rows = [
        [row["model"], *(score_text(report, report.metric, number(row, key)) for key in names)] for row in report.rows
    ]
    paragraphs = [" ".join(choice(report))]
    if report.chosen == "stack":
        for title, stacks in (("weight when scored", report.scored_weights), ("weight as saved", [report.weights])):
            if stacks:
                header.append(title)
                for row in rows:
                    row.append(_weight_cell(row[0], stacks))
        paragraphs.append(" ".join(_about_weights(report)))
    if "tuning" in names:
        paragraphs.append(
            f"The {names['tuning']} sets each model's size, and is what the training charts show. It is measured on "
            "validation with each fold's average error taken out, so it differs from the other tables' figures."
        )
    return TextTable("How the model was chosen", header, rows, "\n".join(paragraphs), chosen)


def _weight_cell(model: str, stacks: Sequence[dict[str, float]]) -> str:
    """A member's weight, or the stack's total. Of several stacks, the mean and the range."""
    weights = [sum(stack.values()) if model == "stack" else stack.get(model, 0.0) for stack in stacks]
    spread = f" ({min(weights):.2f} to {max(weights):.2f})" if len(weights) > 1 else ""
    total = "sum " if model == "stack" else ""
    return f"{total}{sum(weights) / len(weights):.2f}{spread}" if any(weights) else ""


def _about_weights(report: ReportData) -> Iterator[str]:
    if not report.scored_weights:
        yield "The stack that was scored had other weights, which were not recorded."
    elif len(report.scored_weights) > 1:
        yield "Each fold was scored with weights from the other folds, shown as a mean and a range."
    elif report.scored_on == "hold-out":
        yield "The scores come from weights fitted before the hold-out. The saved ones draw on it too."
    yield (
        "Weights are multipliers, not shares. They add up to over 1 where the members' average is too cautious, and "
        "to under 1 where it is too sure."
    )


def _fold_table(report: ReportData, chosen: int) -> TextTable:
    metrics = [name for name in (report.metric, "accuracy") if name in report.folds[0]]
    rows = [[row["model"]] for row in report.rows]
    for row in rows:
        for name in metrics:
            scores = [number(fold, name) for fold in report.folds if fold["model"] == row[0]]
            best = max(scores) if name in ("auc", "accuracy") else min(scores)
            row += [score_text(report, name, score) for score in (sum(scores) / len(scores), best)]
    header = [f"{which} {report.name_of(name)}" for name in metrics for which in ("mean", "best-fold")]
    caption = "Each fold is scored by itself here, whereas the first table pools their rows."
    return TextTable(f"Across {len(report.folds) // len(rows)} folds", ["model", *header], rows, caption, chosen)


def _entity_table(report: ReportData, chosen: int) -> TextTable:
    counts = {row["entities"]: row["rows"] for row in report.entities}
    cells = {(row["model"], row["entities"]): _metric_cells(report, row, [report.metric])[0] for row in report.entities}
    header = [f"{report.name_of(report.metric)}, {side} ({count:,} rows)" for side, count in counts.items()]
    rows = [[row["model"], *(cells[row["model"], side] for side in counts)] for row in report.rows]
    caption = "An entity is a value of the first ID column, or else of a join key. It is seen if training had it too."
    return TextTable("Seen and unseen entities", ["model", *header], rows, caption, chosen)


def _with_constant(report: ReportData) -> list[Scores]:
    return [*report.rows, report.constant] if report.constant else report.rows


def _metric_cells(report: ReportData, row: Scores, names: Sequence[str]) -> list[str]:
    return [score_text(report, name, number(row, name)) for name in names]
