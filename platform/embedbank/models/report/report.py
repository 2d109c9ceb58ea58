"""`Report`: a fit's scores, for code, terminals, notebooks and browsers."""

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, fields
from functools import cached_property
from pathlib import Path

from rich.console import Console, RenderableType

from embedbank.aliases import Json, PathLike
from embedbank.arguments import checked_methods
from embedbank.errors import InputError
from embedbank.learning.labels import ClassValue
from embedbank.models.report import html, text
from embedbank.models.report.classes import class_position
from embedbank.models.report.data import ReportData
from embedbank.models.report.explanations import Explanation
from embedbank.models.report.summary import summary
from embedbank.storage.objects import as_location
from embedbank.tables.exporting.files import replacing


@checked_methods
class Report(ReportData):
    """What a fit found. Print it to see its tables. `report["xgboost"]` is one model's row.

    A lift is a gain in AUC, or the share by which a loss fell. The keys that end in `_low` and `_high` bound its 95%
    interval. The rows of every list are plain dicts.

    Attributes:
        model: The model's name and version, such as "churn@2".
        chosen: Which of the compared models was saved.
        candidates: The models that could be saved, or go into the stack.
        weights: The weight of each member of the saved model.
        scored_weights: The weights behind the scores: one dict for a hold-out, and else one for each fold of a stack.
        rival: The model that scored best and its lift over the chosen one, or None if that did.
        classes, about: The model's classes, and the position of `reported_class` among them.
        confusion: For each actual class, how many scored rows the chosen model gave to each class.
        constant: The base rates: the metrics of giving every scored row their mean, or their classes' shares.
        metric: The headline metric: "auc", "logloss" or "rmse".
        scored_on: "hold-out", or "validation" if there was no hold-out.
        rows: Each model's metrics, and its lifts over the baseline and over target encoding.
        embeddings: Each embedding's lifts, and a verdict.
        folds: Each model's metrics on each validation fold.
        entities: Each model's metrics on entities that it had seen in training, and on the others.
        trials: The options and the loss of each trial of a search.
        notes: Warnings, such as a column that predicts the target almost perfectly.
        target, kind: The column that is predicted, and the task.
        labels, scored: The number of labels, and of the rows behind the scores.
        split, holdout_start: How the validation folds were cut, and when a hold-out by time begins.
        booster, params, top: The options of `fit` with these names. `params` includes what a search found.
        dropped_groups: The groups of features that validation dropped, in a model of format 1 or 2.
        levelled: Whether the labels were censored, so that each period's level was taken out in training.
        seasonal: The columns that move with time, whose linear fit every model starts from.
        curves: The points of the page's charts.
        other_class: The fields that differ for the other of two classes. `for_class` reads them.
    """

    def __init__(
        self, model: str, stored: Json, classes: Sequence[ClassValue], explain: Callable[..., Explanation]
    ) -> None:
        super().__init__(**stored)
        self.classes = list(classes)
        self.model = model
        self._explain = explain

    @cached_property
    def explanation(self) -> Explanation:
        """SHAP values of the saved model, on a sample of its labels, for `reported_class`. Computed on first use."""
        return self._explain(of=self.reported_class)

    def for_class(self, value: ClassValue) -> "Report":
        """Turn the report to another class. The model and its predictions stay as they are.

        Args:
            value: One of `classes`.

        Returns:
            A report whose SHAP values are for that class. With two classes, so are precision, recall and the curves.

        Raises:
            InputError: There is no such class, or the model was saved with the figures of only the other one.
        """
        about = class_position("The report's class", value, self.classes)
        stored = {field.name: getattr(self, field.name) for field in fields(self)}
        if self.kind == "binary" and about != self.about:
            if self.other_class is None:
                raise InputError(f"{self.model} was saved with figures for {self.reported_class!r} only. Fit it again.")
            stored |= self.other_class | {"other_class": {name: stored[name] for name in self.other_class}}
        return Report(self.model, stored | {"about": about}, self.classes, self._explain)

    def to_json(self) -> Json:
        """Convert the report to plain values.

        Returns:
            A dict of the model's name, `score`, `reported_class`, `per_class`, a `summary` in words, and every
            attribute but `curves` and `other_class`.
        """
        stored = {name: value for name, value in asdict(self).items() if name not in ("curves", "other_class")}
        derived = {"score": self.score, "reported_class": self.reported_class, "per_class": self.per_class}
        return {"model": self.model, "summary": " ".join(summary(self)), **derived, **stored}

    def to_html(self) -> str:
        """Render the report as a web page.

        Returns:
            One page with the tables, curves and SHAP values. The page loads nothing from elsewhere.
        """
        return html.page(self.model, self, self.explanation)

    def save(self, path: PathLike) -> Path | str:
        """Write the page of `to_html` to a file.

        Args:
            path: The file to write. An existing file is replaced.

        Returns:
            The file's path.

        Raises:
            EmbedbankError: The file cannot be written there.
        """
        page = self.to_html()
        target = as_location(path)
        with replacing(target) as temporary:
            temporary.write_text(page, encoding="utf-8")
        return target

    def __rich_console__(self, console: object, options: object) -> Iterator[RenderableType]:
        return text.for_terminal(self.model, self)

    def __repr__(self) -> str:
        printed = io.StringIO()
        Console(file=printed, width=120, color_system=None, force_jupyter=False).print(self)
        return printed.getvalue().rstrip()

    def _repr_html_(self) -> str:
        return html.summary_and_tables(self, "h4")
