"""The plots of a comparison. Each function gives a figure for `drawing.render`, or None if it has nothing to show."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from fleetable.report.comparison import marked_verdict
from fleetable.report.drawing import GREY, STYLES, percent_label, set_title
from fleetable.report.names import wrapped
from fleetable.report.numbers import level_name, number
from fleetable.study.analysis.factors import place_of_level
from fleetable.study.analysis.records import Comparison, Contrast, Estimate

MARKERS = "osD^v<>P"
MAX_CURVES = 4


def effect(comparison: Comparison) -> Figure:
    """Draw each arm's mean, beside its paired difference."""
    arms, rate = comparison.arms, comparison.is_rate
    has_differences = len(arms) > 1
    labels = list(wrapped(list(arms)).values())
    row_height = max(0.36, 0.16 * max(label.count("\n") + 1 for label in labels))
    figure = Figure(figsize=(7, min(40, 1.35 + row_height * len(arms))), layout="constrained")
    panels = figure.subplots(1, 2 if has_differences else 1, sharey=True, squeeze=False)[0]
    set_title(figure, comparison.question)
    for row, arm in enumerate(arms.values()):
        draw_point(panels[0], row, arm.mean, arm, GREY, "o", filled=True)
    panels[0].set_yticks(range(len(arms)), labels)
    panels[0].set_ylim(len(arms) - 0.5, -0.5)
    label_axis(panels[0], f"{percent_label(comparison.metric, rate)}, {comparison.better} is better", rate)
    note = f"Lines are 95% intervals. {comparison.item_count:,} items."
    if has_differences:
        _draw_differences(panels[1], comparison)
        if comparison.margin:
            note += " The band is the margin."
    figure.supxlabel(note, fontsize=7.5, color=GREY)
    return figure


def _draw_differences(axes: Axes, comparison: Comparison) -> None:
    for row, arm in enumerate(comparison.arms.values()):
        if not (contrast := arm.vs_control):
            continue
        colour, marker = STYLES[contrast.verdict]
        draw_point(axes, row, contrast.diff, contrast, colour, marker, filled=contrast.verdict != "inconclusive")
        label = marked_verdict(contrast)
        if contrast.baseline != comparison.control:
            label += f"\nvs {contrast.baseline}"
        axes.annotate(label, (1.02, row), xycoords=("axes fraction", "data"), va="center", color=colour, fontsize=8)
    axes.axvline(0, color="black", linewidth=0.7)
    if comparison.margin:
        axes.axvspan(-comparison.margin, comparison.margin, color=GREY, alpha=0.12, linewidth=0)
    axes.spines["left"].set_visible(False)
    axes.tick_params(left=False)
    label_axis(axes, "paired difference (points)" if comparison.is_rate else "paired difference", comparison.is_rate)


def cost(comparison: Comparison) -> Figure | None:
    """Draw the score against money, or against tokens where the model is free or its price is unknown."""
    arms = {name: arm for name, arm in comparison.arms.items() if arm.mean is not None}
    units = [unit for unit in ("usd", "tokens") if all(arm.per_trial[unit].mean for arm in arms.values())]
    if len(arms) < 2 or not units:
        return None
    costs = {name: arm.per_trial[units[0]].mean or 0 for name, arm in arms.items()}
    labels = wrapped(list(arms))
    widest = max(len(line) for label in labels.values() for line in label.splitlines())
    figure = Figure(figsize=(max(4.6, 4 + 0.07 * widest), 3.2), layout="constrained")
    axes = figure.subplots()
    for index, (name, arm) in enumerate(arms.items()):
        x, colour = costs[name], _colour(index)
        if arm.low is not None and arm.high is not None:
            axes.plot([x, x], [arm.low, arm.high], color=colour, linewidth=1, alpha=0.6)
        axes.plot(x, arm.mean or 0, _marker(index), color=colour, label=labels[name])
    axes.set_xlim(0, 1.12 * max(costs.values()))
    axes.set_xlabel("USD per trial" if units[0] == "usd" else "tokens per trial")
    axes.set_ylabel(_metric_label(comparison))
    _use_few_ticks(axes)
    if comparison.is_rate:
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value * 100:g}"))
    figure.legend(loc="outside right upper", frameon=False, fontsize=8)
    return figure


def sweep(comparison: Comparison) -> Figure | None:
    """Draw the score, and what it took, against each key that was swept."""
    sweeps = comparison.sweeps
    if not sweeps:
        return None
    figure = Figure(figsize=(7.5, 0.4 + 2.4 * len(sweeps)), layout="constrained")
    for panels, key in zip(figure.subplots(len(sweeps), 3, squeeze=False), sweeps, strict=True):
        for axes, unit in zip(panels, (None, "tokens", "seconds"), strict=True):
            _draw_sweep(axes, comparison, key, unit)
        if len(sweeps[key]) > 1:
            panels[0].legend(frameon=False, fontsize=7)
    return figure


def _draw_sweep(axes: Axes, comparison: Comparison, key: str, unit: str | None) -> None:
    """Draw the cost of a trial in this unit, or with no unit the metric."""
    lines = comparison.sweeps[key]
    factor = 100 if comparison.is_rate and not unit else 1
    named = sorted({level for line in lines.values() for level, _ in line}, key=place_of_level)
    is_named, levels = isinstance(named[0], str), list(map(place_of_level, named))
    for index, (label, line) in enumerate(lines.items()):
        arms = [comparison.arms[name] for _, name in line]
        estimates = [arm.per_trial[unit] if unit else arm for arm in arms]
        x = [place_of_level(level) for level, _ in line]
        mean, low, high = np.array([(one.mean, one.low, one.high) for one in estimates], float).T * factor
        axes.plot(x, mean, f"{_marker(index)}-", color=f"C{index}", markersize=4, label=f" {label}")
        axes.fill_between(x, low, high, color=f"C{index}", alpha=0.15, linewidth=0)
    if not is_named and levels[0] > 0 and levels[-1] >= 8 * levels[0]:
        axes.set_xscale("log")
        axes.minorticks_off()
    axes.set_xticks(levels, [level_name(level) for level in named])
    axes.set(xlabel=key, ylabel=f"{unit} per trial" if unit else _metric_label(comparison))
    axes.set_ylim(bottom=0 if unit else None)


def curves(comparison: Comparison) -> Figure | None:
    """Draw what grew during trials, as the mean over each arm's trials."""
    by_arm = {name: arm.fleet.curves for name, arm in comparison.arms.items()}
    names = list(dict.fromkeys(name for own in by_arm.values() for name in own))[:MAX_CURVES]
    if not names:
        return None
    rows, columns = math.ceil(len(names) / 2), min(2, len(names))
    figure = Figure(figsize=(1.6 + 3.2 * columns, 2.9 * rows), layout="constrained")
    handles = {}
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, columns, place)
        for index, (arm, own) in enumerate(by_arm.items()):
            if own.get(name):
                x, y = np.array(own[name]).T
                style = {"color": _colour(index), "marker": _marker(index), "markevery": [-1]}
                handles[f" {arm}"] = axes.step(x, y, where="post", linewidth=1.3, **style)[0]
        quantity, _, unit = name.partition("/")
        axes.set(ylabel=quantity.replace("_", " "), xlabel=unit)
        _use_few_ticks(axes)
    figure.legend(handles.values(), handles, loc="outside right upper", frameon=False, fontsize=8)
    return figure


def _colour(index: int) -> str:
    """The control comes first, and is black."""
    return f"C{index - 1}" if index else "black"


def _marker(index: int) -> str:
    return MARKERS[index % len(MARKERS)]


def _metric_label(comparison: Comparison) -> str:
    return f"{percent_label(comparison.metric, comparison.is_rate)}, 95% interval"


def _use_few_ticks(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))


def draw_point(
    axes: Axes, row: int, value: float | None, interval: Estimate | Contrast, colour: str, marker: str, *, filled: bool
) -> None:
    if value is None:
        axes.annotate("no score", (0.5, row), xycoords=("axes fraction", "data"), ha="center", va="center", color=GREY)
        return
    if interval.low is not None and interval.high is not None:
        axes.plot([interval.low, interval.high], [row, row], color=colour, linewidth=1.6, solid_capstyle="butt")
    axes.plot(value, row, marker, color=colour, markerfacecolor=colour if filled else "white", markersize=5.5)


def label_axis(axes: Axes, label: str, rate: bool) -> None:
    axes.set_xlabel(label)
    axes.grid(axis="x", linewidth=0.4, alpha=0.5)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    if rate:
        axes.xaxis.set_major_formatter(
            FuncFormatter(lambda value, _: f"{round(value * 100, 6):g}".replace("-", "\N{MINUS SIGN}"))
        )
