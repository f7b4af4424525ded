"""The result of a study, with the ways to show it."""

import base64
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from fleetable.core.errors import InputError, suggest
from fleetable.core.extras import require
from fleetable.report import latex, markdown
from fleetable.report.comparison import other_warnings, verdicts
from fleetable.report.tables import tables
from fleetable.study.analysis import records

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

PLOT_WIDTH = 700
"""The pixels that a plot takes in a notebook."""
_OF_A_CONTRAST = {
    "baseline": "baseline",
    "pairs": "pairs",
    "diff": "diff",
    "diff_se": "se",
    "diff_low": "low",
    "diff_high": "high",
    "p": "p",
    "p_adjusted": "p_adjusted",
    "verdict": "verdict",
}
"""The frame's columns that come from an arm's `vs_control`, each with its key there."""
_FIGURES = ("mean", "low", "high", "diff", "diff_se", "diff_low", "diff_high", "p", "p_adjusted", "usd")


class Comparison(records.Comparison):
    """What `compare --json` prints, as a dictionary whose keys are also typed attributes.

    As text, it is the verdicts and the warnings. A notebook shows it as tables and a plot.
    """

    @classmethod
    def of(cls, found: records.Comparison) -> Self:
        comparison = cls.__new__(cls)
        comparison.update(found)
        return comparison

    def frame(self, scorer: str | None = None) -> "pandas.DataFrame":
        """A row for each arm, with its mean and its difference on a scorer, by default the metric."""
        rows = [
            {"arm": name, "trials": arm.trials, **_cells(self._estimate(arm, scorer))}
            | {"tokens": arm.tokens.total, "usd": arm.usd}
            for name, arm in self.arms.items()
        ]
        return _frame(rows).astype({"tokens": "Int64"})

    def groups(self) -> "pandas.DataFrame":
        """A row for each subgroup and arm of `compare(by=…)`."""
        if not self.by:
            raise InputError('This comparison has no subgroups. Ask for them with `study.compare(by="column")`.')
        groups = self.by.groups.items()
        return _frame(
            [{"group": group, "arm": name, **_cells(one)} for group, arms in groups for name, one in arms.items()]
        )

    def plot(self) -> "Figure":
        """Each arm's mean, beside its paired difference, as a matplotlib figure to change or to save."""
        from fleetable.report import drawing, plots

        with drawing.style():
            figure = plots.effect(self)
        # A notebook shows a bare figure only once pyplot is in use, and this is how any object offers it a picture.
        vars(figure)["_repr_png_"] = lambda: (drawing.render(lambda: figure, ["png"])["png"], {"width": PLOT_WIDTH})
        return figure

    def latex(self) -> str:
        """What `compare --format latex` prints: the tables of scores, which need booktabs and graphicx."""
        return latex.comparison(self)

    def markdown(self) -> str:
        """What `compare --format markdown` prints."""
        return markdown.comparison(self)

    def _estimate(self, arm: records.ArmComparison, scorer: str | None) -> records.Estimate:
        if scorer is None:
            return arm
        if scorer not in arm.scores:
            raise InputError(f"`scorer`: there is no scorer `{scorer}`. {suggest(str(scorer), arm.scores)}")
        return arm.scores[scorer]

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        from fleetable.report import drawing, plots
        from fleetable.report.writer import load_template

        plot = drawing.render(partial(plots.effect, self), ["png"])["png"]
        return load_template("notebook.html").render(
            question=self.question,
            width=PLOT_WIDTH,
            verdicts=verdicts(self),
            warnings=other_warnings(self),
            tables=list(tables(self)),
            plot=base64.b64encode(plot).decode(),
        )


def _cells(estimate: records.Estimate) -> dict[str, Any]:
    contrast = estimate.vs_control
    cells = {key: estimate[key] for key in ("scored", "mean", "low", "high")}
    cells |= {column: contrast[key] if contrast else None for column, key in _OF_A_CONTRAST.items()}
    return cells | {"threats": ", ".join(threat.code for threat in contrast.threats) if contrast else None}


def _frame(rows: list[dict[str, Any]]) -> "pandas.DataFrame":
    """A column of figures has a numeric type even if none of them is defined."""
    frame = require("pandas", "pandas").DataFrame(rows)
    return frame.astype({column: "float64" for column in _FIGURES if column in frame} | {"pairs": "Int64"})
