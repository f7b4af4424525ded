"""This module works out the geometry of the charts. Templates draw them as SVG, so that they take the theme and hold links."""

import io
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

from matplotlib.ticker import MaxNLocator

from fleetable.report import plots
from fleetable.report.world import world_plot
from fleetable.report import numbers
from fleetable.report.comparison import compare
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


def report_plots(evidence: Evidence) -> dict[str, bytes]:
    """Draw, as SVG, each of the report's plots that has something to show and that no template draws."""
    drawn = {}

    def draw_all(comparison: plots.Comparison) -> None:
        for name, draw in {"world": partial(world_plot, evidence), **plots.PLOTS}.items():
            is_shown = name in _DRAWN_HERE or (name == "curves" and "world" in drawn)
            if not is_shown and (figure := draw(comparison)):
                buffer = io.BytesIO()
                figure.savefig(buffer, format="svg")
                drawn[name] = buffer.getvalue()

    plots.render(draw_all, evidence.comparison)  # for the report's style, and not its slow PNG
    return drawn


def difference_axis(comparison: Mapping[str, Any]) -> Axis:
    entries = [arm["vs_control"] for arm in comparison["arms"].values() if arm["vs_control"]]
    margin = comparison["margin"] or 0
    return Axis([-margin, margin, *(entry[key] for entry in entries for key in ("diff", "low", "high"))])


def score_against_cost(comparison: Mapping[str, Any]) -> Scatter | None:
    """Plot scores against money, or against tokens where all arms are free or a price is unknown."""
    arms = {name: arm for name, arm in comparison["arms"].items() if arm["mean"] is not None}
    costs = {unit: [arm["per_trial"][unit]["mean"] for arm in arms.values()] for unit in ("usd", "tokens")}
    units = (unit for unit, means in costs.items() if any(means) and None not in means)
    unit = next(units, None)
    if len(arms) < 2 or unit is None:
        return None
    across = Axis([0, 1.1 * max(costs[unit])])
    up = Axis((arm[key] for arm in arms.values() for key in ("mean", "low", "high")), 4)
    dots: list[Dot] = []
    for name, arm in sorted(arms.items(), key=lambda entry: -entry[1]["mean"]):
        cost = arm["per_trial"][unit]["mean"]
        x, y = across.share(cost), 100 - up.share(arm["mean"])
        label_y = max([y, *(dot.label_y + _LABEL_HEIGHT for dot in dots if abs(dot.x - x) < _LABEL_WIDTH)])
        low, high = (None if arm[end] is None else 100 - up.share(arm[end]) for end in ("low", "high"))
        spent = numbers.money(cost) if unit == "usd" else f"{numbers.number(cost)} tokens"
        title = f"{name}: {numbers.estimate(arm, comparison['is_rate'])} at {spent} a trial"
        dots.append(Dot(name, x, y, low, high, label_y, (arm["vs_control"] or {}).get("verdict", "control"), title))
    return Scatter(unit, across, up, dots)
