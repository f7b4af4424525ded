"""The two shapes of plot that the ready worlds use."""

import textwrap
from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import TYPE_CHECKING

from fleetable.fleets.worlds.world import Results

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GREY = "#555555"
BLUE, RED, GREEN, ORANGE, PINK, PALE = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#BBBBBB"


def by_round(axes: "Axes", arms: Results, curve: str, label: str, references: Mapping[str, float]) -> None:
    """Draw each arm's mean, over the trials that have a value in that round."""
    colours = ("black", BLUE, RED, GREEN, ORANGE, PINK, "#56B4E9")
    rounds: set[float] = set()
    for index, (arm, figures) in enumerate(arms.items()):
        values: defaultdict[float, list[float]] = defaultdict(list)
        for x, y in (point for trial in figures.get(curve, ()) for point in trial):
            values[x].append(y)
        rounds |= values.keys()
        style = {"color": colours[index % 7], "marker": "osD^v<>P"[index % 8], "markersize": 4, "linewidth": 1.2}
        name = textwrap.shorten(f" {arm}", 30, placeholder="…")
        if not values:
            name += " (no value)"
        axes.plot(sorted(values), [fmean(values[x]) for x in sorted(values)], label=f" {name}", **style)
    for name, y in references.items():
        axes.axhline(y, color=GREY, linewidth=0.7, linestyle=":", zorder=0)
        shift = (0, 4 if y else -10)  # below 0, where no curve runs through it
        axes.annotate(name, (0.005, y), shift, ("axes fraction", "data"), "offset points", color=GREY, fontsize=7.5)
    axes.set(xlabel="round", ylabel=label, xticks=sorted(rounds)[:: 1 + len(rounds) // 12], ylim=(-0.1, 1.12))
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)


def stacked(axes: "Axes", arms: Results, parts: Mapping[str, tuple[str, str]], label: str) -> None:
    """Draw a bar for each arm, made of the means of these figures. Each has its words and its colour."""
    left = [0.0] * len(arms)
    for figure, (words, colour) in parts.items():
        means = [fmean(figures.get(figure) or [0]) for figures in arms.values()]
        axes.barh(range(len(arms)), means, 0.65, left, color=colour, edgecolor="white", label=words)
        left = [before + mean for before, mean in zip(left, means, strict=True)]
    for row, figures in enumerate(arms.values()):
        count = len(figures.get(next(iter(parts)), ()))
        text = f"n = {count}" if count else "no value"
        axes.annotate(text, (left[row], row), (3, 0), textcoords="offset points", va="center", color=GREY, fontsize=7.5)
    axes.set_yticks(range(len(arms)), [textwrap.fill(arm, 20) for arm in arms])
    axes.set(xlabel=label, ylim=(len(arms) - 0.5, -0.5), xlim=(0, 1.14 * max(1, *left)))
    if len(parts) > 1:
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=min(4, len(parts)), frameon=False, fontsize=8)
