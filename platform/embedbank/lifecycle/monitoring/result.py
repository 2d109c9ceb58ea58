"""`Monitoring`: what `monitor` found, for code, schedulers, terminals, notebooks and browsers."""

import io
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from rich.console import Console, RenderableType

from embedbank.aliases import Json, PathLike
from embedbank.arguments import checked_methods
from embedbank.lifecycle.monitoring import page
from embedbank.lifecycle.monitoring.periods import Alert
from embedbank.tables.exporting.files import replacing

if TYPE_CHECKING:
    import pandas as pd


@checked_methods
@dataclass(frozen=True, repr=False)
class Monitoring:
    """A model's figures and alerts, period by period. Print it to see its tables.

    Attributes:
        model: The model's name and version, such as "churn@2".
        metric, fitted_score: The headline metric, and its value in the fit's report.
        at: The time that was looked from.
        periods: A dict of figures for each period, oldest first. docs/monitoring.md lists them.
        alerts: What went wrong, in order of period. Each has a `period`, `kind`, `subject`, `message` and `open`.
    """

    model: str
    metric: str
    fitted_score: float
    at: datetime
    periods: list[Json]
    alerts: list[Alert]

    @property
    def ok(self) -> bool:
        """Whether no alert is open. A file that came late and has since arrived is not a reason to wake anyone."""
        return not any(alert.open for alert in self.alerts)

    def to_json(self) -> Json:
        """Convert to plain values.

        Returns:
            A dict of `ok` and every attribute.
        """
        return {"ok": self.ok, **asdict(self)}

    def to_pandas(self) -> "pd.DataFrame":
        """Convert the periods to pandas.

        Returns:
            A row for each period, with columns such as "auc", "tables.orders.age_days" and "alerts".
        """
        import pandas as pd

        alerts = [[alert.message for alert in self.alerts if alert.period == one["period"]] for one in self.periods]
        return pd.json_normalize(self.periods).assign(alerts=alerts).set_index("period")

    def to_html(self) -> str:
        """Render as a web page.

        Returns:
            One page with the alerts, tables and charts. The page loads nothing from elsewhere.
        """
        return page.document(self)

    def save(self, path: PathLike) -> None:
        """Write the page of `to_html` to a file.

        Args:
            path: The file to write. An existing file is replaced.

        Raises:
            EmbedbankError: The file cannot be written there.
        """
        with replacing(path) as temporary:
            temporary.write_text(self.to_html(), encoding="utf-8")

    def __rich_console__(self, console: object, options: object) -> Iterator[RenderableType]:
        return page.for_terminal(self)

    def __repr__(self) -> str:
        printed = io.StringIO()
        Console(file=printed, width=120, color_system=None, force_jupyter=False).print(self)
        return printed.getvalue().rstrip()

    def _repr_html_(self) -> str:
        return page.summary_and_tables(self, "h4")
