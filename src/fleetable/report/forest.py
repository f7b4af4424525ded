"""The forest plot: the paired differences of several studies, one under another."""

from collections import defaultdict
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fleetable.core.errors import InputError, shorten
from fleetable.core.files import write_whole
from fleetable.report import numbers
from fleetable.report.comparison import marked_verdict
from fleetable.report.drawing import GREY, STYLES, render
from fleetable.report.overview import Studies
from fleetable.report.plots import draw_point, label_axis
from fleetable.study.analysis.records import Comparison, Contrast

FORMATS = ("png", "svg", "pdf")
MAX_ROWS = 200
_ROW_INCHES = 0.24
_LABEL = 44


def write_forest(studies: Studies, path: Path) -> None:
    format = path.suffix.lower().removeprefix(".")
    if format not in FORMATS:
        raise InputError(f"a plot's name should end in one of: .{', .'.join(FORMATS)}.", path)
    write_whole(path, render(lambda: forest(studies), [format])[format])


def forest(studies: Studies) -> Figure:
    """Rates share one panel. Any other metric has a panel of its own, since its units are its own."""
    panels: defaultdict[str, dict[str, Comparison]] = defaultdict(dict)
    for name, found in studies.items():
        if _contrasts(found):
            panels["percentage points" if found.is_rate else found.metric][name] = found
    sizes = [sum(1 + len(_contrasts(found)) for found in panel.values()) for panel in panels.values()]
    if not sizes:
        raise InputError("There is no difference to plot, since no study has an arm beside its control.")
    if sum(sizes) > MAX_ROWS:
        raise InputError(f"The plot would have {sum(sizes):,} rows, past the limit of {MAX_ROWS}. Name fewer studies.")
    figure = Figure(figsize=(8, 0.4 + 0.6 * len(sizes) + _ROW_INCHES * sum(sizes)), layout="constrained")
    column = figure.subplots(len(sizes), 1, height_ratios=sizes, squeeze=False)[:, 0]
    for axes, (unit, panel) in zip(column, panels.items(), strict=True):
        _draw_panel(axes, panel, unit)
    note = "Lines are 95% intervals."
    if any(found.margin for found in studies.values()):
        note += " A band is its study's margin."
    figure.supxlabel(note, fontsize=7.5, color=GREY)
    return figure


def _contrasts(found: Comparison) -> dict[str, Contrast]:
    return {name: arm.vs_control for name, arm in found.arms.items() if arm.vs_control}


def _draw_panel(axes: Axes, studies: Studies, unit: str) -> None:
    labels: list[str] = []
    headings = []
    for study, found in studies.items():
        headings.append(len(labels))
        labels.append(shorten(study, _LABEL))
        _write_beside(
            axes, headings[-1], f"{shorten(found.metric, 28)}, {found.better} is better", GREY, style="italic"
        )
        for name, contrast in _contrasts(found).items():
            _draw_row(axes, len(labels), contrast, found)
            against = "" if contrast.baseline == "control" else f" vs {contrast.baseline}"
            labels.append(shorten(f"{name}{against}", _LABEL) + f" (n = {contrast.pairs:,})")
    axes.set_yticks(range(len(labels)), labels)
    for row in headings:
        axes.get_yticklabels()[row].set_fontweight("bold")
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.axvline(0, color="black", linewidth=0.7)
    axes.spines["left"].set_visible(False)
    axes.tick_params(left=False)
    label_axis(axes, f"paired difference ({unit})", next(iter(studies.values())).is_rate)


def _draw_row(axes: Axes, row: int, contrast: Contrast, found: Comparison) -> None:
    colour, marker = STYLES[contrast.verdict]
    if found.margin:
        axes.fill_between([-found.margin, found.margin], row - 0.5, row + 0.5, color=GREY, alpha=0.12, linewidth=0)
    draw_point(axes, row, contrast.diff, contrast, colour, marker, filled=contrast.verdict != "inconclusive")
    _write_beside(axes, row, f"{numbers.estimate(contrast, found.is_rate)}  {marked_verdict(contrast)}", colour)


def _write_beside(axes: Axes, row: int, text: str, colour: str, style: str = "normal") -> None:
    axes.annotate(
        text, (1.02, row), xycoords=("axes fraction", "data"), va="center", color=colour, fontsize=8, style=style
    )
