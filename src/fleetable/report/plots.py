"""Figures sized for a paper's column width, in colours that survive colour blindness and greyscale."""

import io
import textwrap
from collections.abc import Callable, Mapping
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from fleetable.study.analysis import words

MARKERS = "osD^v<>P"
GREY = "#555555"
STYLES = {
    "better": ("#0072B2", "o"),
    "worse": ("#D55E00", "s"),
    "equivalent": ("#009E73", "D"),
    "inconclusive": (GREY, "o"),
}

_RC: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,
    "svg.hashsalt": "fleetable",
}

Comparison = Mapping[str, Any]


def render(draw: Callable[[Comparison], Figure | None], comparison: Comparison) -> dict[str, bytes]:
    """The figure as PNG and SVG, or nothing if there is nothing to draw."""
    files = {}
    with matplotlib.rc_context(_RC):
        if figure := draw(comparison):
            for kind, metadata in (("png", None), ("svg", {"Date": None})):
                figure.savefig(buffer := io.BytesIO(), format=kind, dpi=300, metadata=metadata)
                files[kind] = buffer.getvalue()
    return files


def effect(comparison: Comparison) -> Figure:
    """Each arm's mean, beside its paired difference."""
    arms, rate = comparison["arms"], comparison["is_rate"]
    figure = Figure(figsize=(7, min(40, 1.35 + 0.36 * len(arms))), layout="constrained")
    panels = figure.subplots(1, 1 + (len(arms) > 1), sharey=True, squeeze=False)[0]
    figure.suptitle(textwrap.fill(textwrap.shorten(comparison["question"], 180), 90), fontsize=10, fontweight="bold")
    for row, arm in enumerate(arms.values()):
        _point(panels[0], row, arm["mean"], arm, GREY, "o", filled=True)
        if versus := arm["vs_control"]:
            colour, marker = STYLES[versus["verdict"]]
            _point(panels[1], row, versus["diff"], versus, colour, marker, filled=versus["verdict"] != "inconclusive")
            label = versus["verdict"] + (
                "" if versus["baseline"] == comparison["control"] else f"\nvs {versus['baseline']}"
            )
            panels[1].annotate(
                label, (1.02, row), xycoords=("axes fraction", "data"), va="center", color=colour, fontsize=8
            )
    panels[0].set_yticks(range(len(arms)), [textwrap.fill(name, 24) for name in arms])
    panels[0].set_ylim(len(arms) - 0.5, -0.5)
    _axis(panels[0], f"{comparison['metric']}{' (%)' * rate}, {comparison['better']} is better", rate)
    if len(arms) > 1:
        panels[1].axvline(0, color="black", linewidth=0.7)
        if margin := comparison["margin"]:
            panels[1].axvspan(-margin, margin, color=GREY, alpha=0.12, linewidth=0)
        panels[1].spines["left"].set_visible(False)
        panels[1].tick_params(left=False)
        _axis(panels[1], f"paired difference{' (points)' * rate}", rate)
    band = " The band is the margin." * bool(comparison["margin"] and len(arms) > 1)
    figure.supxlabel(f"Lines are 95% intervals. {comparison['items']:,} items.{band}", fontsize=7.5, color=GREY)
    return figure


def cost(comparison: Comparison) -> Figure | None:
    """Score against money, or against tokens where the model is free or its price unknown."""
    arms = {name: arm for name, arm in comparison["arms"].items() if arm["mean"] is not None}
    unit = next(
        (u for u in ("usd", "tokens") if arms and all(arm["per_trial"][u]["mean"] for arm in arms.values())), None
    )
    if unit is None or len(arms) < 2:
        return None
    figure = Figure(figsize=(4.6, 3.2), layout="constrained")
    axes, rate = figure.subplots(), comparison["is_rate"]
    for index, (name, arm) in enumerate(arms.items()):
        x, colour = arm["per_trial"][unit]["mean"], f"C{index - 1}" if index else "black"
        if arm["low"] is not None:
            axes.plot([x, x], [arm["low"], arm["high"]], color=colour, linewidth=1, alpha=0.6)
        axes.plot(
            x, arm["mean"], MARKERS[index % 8], color=colour, label=textwrap.shorten(f" {name}", 30, placeholder="…")
        )
    axes.set_xlim(0, 1.12 * max(arm["per_trial"][unit]["mean"] for arm in arms.values()))
    axes.set_xlabel("USD per trial" if unit == "usd" else "tokens per trial")
    axes.set_ylabel(f"{comparison['metric']}{' (%)' * rate}, 95% interval")
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: words.number(value)))
    if rate:
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value * 100:g}"))
    figure.legend(loc="outside right upper", frameon=False, fontsize=8)
    return figure


def sweep(comparison: Comparison) -> Figure | None:
    """The score, and what it took, against each key that was swept."""
    if not (sweeps := comparison["sweeps"]):
        return None
    figure = Figure(figsize=(7.5, 0.4 + 2.4 * len(sweeps)), layout="constrained")
    rate = comparison["is_rate"]
    for panels, (key, lines) in zip(figure.subplots(len(sweeps), 3, squeeze=False), sweeps.items(), strict=True):
        levels = sorted({level for line in lines.values() for level, _ in line})
        for axes, unit in zip(panels, (None, "tokens", "seconds"), strict=True):
            for index, (label, line) in enumerate(lines.items()):
                arms = [comparison["arms"][name] for _, name in line]
                entries = [arm["per_trial"][unit] if unit else arm for arm in arms]
                x, scale = [level for level, _ in line], 100 if rate and not unit else 1
                mean, low, high = (np.array([e[k] for e in entries], float) * scale for k in ("mean", "low", "high"))
                axes.plot(
                    x,
                    mean,
                    f"{MARKERS[index % 8]}-",
                    color=f"C{index}",
                    markersize=4,
                    label=None if unit else f" {label}",
                )
                axes.fill_between(x, low, high, color=f"C{index}", alpha=0.15, linewidth=0)
            if levels[0] > 0 and levels[-1] >= 8 * levels[0]:
                axes.set_xscale("log")
                axes.minorticks_off()
            axes.set_xticks(levels, [f"{level:g}" for level in levels])
            axes.set(
                xlabel=key,
                ylabel=f"{unit} per trial" if unit else f"{comparison['metric']}{' (%)' * rate}, 95% interval",
            )
            axes.set_ylim(bottom=0 if unit else None)
        if len(lines) > 1:
            panels[0].legend(frameon=False, fontsize=7)
    return figure


def curves(comparison: Comparison) -> Figure | None:
    """What grew during trials, as the mean over each arm's."""
    fleets = {name: arm["fleet"]["curves"] for name, arm in comparison["arms"].items()}
    if not (names := list(dict.fromkeys(name for own in fleets.values() for name in own))[:4]):
        return None
    figure = Figure(figsize=(1.6 + 3.2 * min(2, len(names)), 2.9 * -(-len(names) // 2)), layout="constrained")
    handles = {}
    for number, curve in enumerate(names, 1):
        axes = figure.add_subplot(-(-len(names) // 2), min(2, len(names)), number)
        for index, (arm, own) in enumerate(fleets.items()):
            if own.get(curve):
                style = {
                    "color": f"C{index - 1}" if index else "black",
                    "marker": MARKERS[index % 8],
                    "markevery": [-1],
                }
                (handles[f" {arm}"],) = axes.step(*np.array(own[curve]).T, where="post", linewidth=1.3, **style)
        axes.set(ylabel=curve.partition("/")[0].replace("_", " "), xlabel=curve.partition("/")[2])
        axes.xaxis.set_major_locator(MaxNLocator(5))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: words.number(value)))
    figure.legend(handles.values(), handles, loc="outside right upper", frameon=False, fontsize=8)
    return figure


def _point(
    axes: Axes, row: int, value: float | None, entry: Mapping[str, Any], colour: str, marker: str, *, filled: bool
) -> None:
    if value is None:
        axes.annotate("no score", (0.5, row), xycoords=("axes fraction", "data"), ha="center", va="center", color=GREY)
        return
    if entry["low"] is not None:
        axes.plot([entry["low"], entry["high"]], [row, row], color=colour, linewidth=1.6, solid_capstyle="butt")
    axes.plot(value, row, marker, color=colour, markerfacecolor=colour if filled else "white", markersize=5.5)


def _axis(axes: Axes, label: str, rate: bool) -> None:
    axes.set_xlabel(label)
    axes.grid(axis="x", linewidth=0.4, alpha=0.5)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    if rate:
        axes.xaxis.set_major_formatter(
            FuncFormatter(lambda value, _: f"{round(value * 100, 6):g}".replace("-", "\N{MINUS SIGN}"))
        )


PLOTS: dict[str, Callable[[Comparison], Figure | None]] = {
    "effect": effect,
    "cost": cost,
    "sweep": sweep,
    "curves": curves,
}
