"""This module works out the geometry of the charts. Templates draw them as SVG, so that they take the theme and hold links."""

from collections.abc import Iterable
from typing import NamedTuple

from matplotlib.ticker import MaxNLocator

from fleetable.report import numbers
from fleetable.report.drawing import render
from fleetable.report.study import study_plots
from fleetable.study.analysis.evidence import Evidence
from fleetable.study.analysis.records import Comparison

_DRAWN_HERE = ("effect", "cost")
_LABEL_HEIGHT = 8
_LABEL_WIDTH = 25
"""A label's height and width are in percent of the plot."""


class Axis:
    """An axis has round ticks that span the given values."""

    def __init__(self, values: Iterable[float | None], ticks: int = 5) -> None:
        known = [value for value in values if value is not None] or [0]
        low, high = min(known), max(known)
        if low == high:
            low, high = low - (abs(low) or 1) / 10, high + (abs(high) or 1) / 10
        self.ticks = [
            round(float(tick), 12) + 0 for tick in MaxNLocator(ticks, steps=[1, 2, 5, 10]).tick_values(low, high)
        ]

    def share(self, value: float) -> float:
        """Say how far along the axis a value lies, in percent."""
        return round(100 * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 2)


class Dot(NamedTuple):
    name: str
    x: float
    y: float
    low: float | None
    high: float | None
    label_y: float
    tone: str
    title: str


class Scatter(NamedTuple):
    unit: str
    across: Axis
    up: Axis
    dots: list[Dot]


def report_plots(evidence: Evidence, comparison: Comparison) -> dict[str, bytes]:
    """Draw, as SVG, each of the report's plots that has something to show and that no template draws."""
    plots = study_plots(evidence, comparison)
    drawn = {name: render(draw, ["svg"]) for name, draw in plots.items() if name not in _DRAWN_HERE}
    return {name: files["svg"] for name, files in drawn.items() if files}


def difference_axis(comparison: Comparison) -> Axis:
    contrasts = [arm.vs_control for arm in comparison.arms.values() if arm.vs_control]
    margin = comparison.margin or 0
    return Axis([-margin, margin, *(value for one in contrasts for value in (one.diff, one.low, one.high))])


def score_against_cost(comparison: Comparison) -> Scatter | None:
    """Plot scores against money, or against tokens where all arms are free or a price is unknown."""
    means = {name: arm.mean for name, arm in comparison.arms.items() if arm.mean is not None}
    arms = [comparison.arms[name] for name in means]
    costs = {unit: [arm.per_trial[unit].mean for arm in arms] for unit in ("usd", "tokens")}
    unit = next((unit for unit, own in costs.items() if any(own) and None not in own), None)
    if len(arms) < 2 or unit is None:
        return None
    across = Axis([0, 1.1 * max(filter(None, costs[unit]))])
    up = Axis((value for arm in arms for value in (arm.mean, arm.low, arm.high)), 4)
    dots: list[Dot] = []
    for name in sorted(means, key=lambda name: -means[name]):
        arm = comparison.arms[name]
        cost = arm.per_trial[unit].mean or 0
        x, y = across.share(cost), 100 - up.share(means[name])
        label_y = max([y, *(dot.label_y + _LABEL_HEIGHT for dot in dots if abs(dot.x - x) < _LABEL_WIDTH)])
        low, high = (None if end is None else 100 - up.share(end) for end in (arm.low, arm.high))
        spent = numbers.money(cost) if unit == "usd" else f"{numbers.number(cost)} tokens"
        title = f"{name}: {numbers.estimate(arm, comparison.is_rate)} at {spent} a trial"
        dots.append(Dot(name, x, y, low, high, label_y, arm.vs_control.verdict if arm.vs_control else "control", title))
    return Scatter(unit, across, up, dots)
