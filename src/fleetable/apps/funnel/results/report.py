"""A funnel's page and plots are for whoever runs it: the verifier gets the folder `verify`."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from fleetable.apps.funnel.history import funnel_folder
from fleetable.apps.funnel.results import wording
from fleetable.apps.funnel.results.summary import FunnelSummary
from fleetable.apps.funnel.verification.verdicts import shortlist
from fleetable.report.drawing import GREY
from fleetable.report.numbers import money
from fleetable.report.writer import ReportFiles

COLOURS = {"scripts": "#999999", "agents": "#0072B2", "verifier": "#009E73"}
MAX_DOSSIERS = 500

_FILES = ReportFiles(
    page="funnel.html", data="funnel.json", package="fleetable.apps.funnel.results", template="funnel.html"
)


def write_report(path: Path, found: FunnelSummary) -> Path:
    plots = {"funnel": partial(funnel, found), "rounds": partial(rounds, found)}
    folder = funnel_folder(path).root / "report"
    return _FILES.write(folder, found, plots, funnel=found, words=wording, entries=shortlist(path), most=MAX_DOSSIERS)


def funnel(found: Mapping[str, Any]) -> Figure:
    """Draw what each stage let through, on a log scale, with what it cost."""
    last = found["rounds"][-1]
    bars = [
        (s["name"], s["out"], "agents" if s["by"] == "agents" else "scripts", _cost(s["usd"], s["tokens"]))
        for s in last["stages"]
    ]
    waiting = f"{last['pending']:,} pending" if last["pending"] else ""
    bars.append(("verified", last["verified"], "verifier", waiting or _cost(last["verifier_usd"], 0)))
    figure = Figure(figsize=(7, 1.2 + 0.34 * len(bars)), layout="constrained")
    axes = figure.subplots()
    for row, (_, count, worker, cost) in enumerate(bars):
        if count:
            label = None if worker in axes.get_legend_handles_labels()[1] else worker
            axes.barh(row, count - 0.7, 0.66, left=0.7, color=COLOURS[worker], label=label)
        axes.annotate(f"{count:,}", (max(count, 0.7), row), (4, 0), textcoords="offset points", va="center")
        axes.annotate(cost, (1.02, row), xycoords=("axes fraction", "data"), va="center", color=GREY, fontsize=8)
    axes.set_xlim(0.7, 3 * max(3, *(bar[1] for bar in bars)))
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_yticks(range(len(bars)), [bar[0] for bar in bars])
    axes.set_ylim(len(bars) - 0.5, -0.5)
    axes.set_xlabel(f"candidates that passed in round {last['round']} (log scale)")
    if axes.get_legend_handles_labels()[1]:
        axes.legend(loc="lower right", frameon=False, fontsize=8)
    return figure


def _cost(usd: float | None, tokens: int | None) -> str:
    parts = []
    if tokens:
        parts.append(f"{tokens:,} tokens")
    if usd:
        parts.append(money(usd))
    return ", ".join(parts)


def rounds(found: Mapping[str, Any]) -> Figure | None:
    """Draw the yield, cost and cycle time by round."""
    each = found["rounds"]
    if len(each) < 2:
        return None
    longest = max(round["cycle_seconds"] or 0 for round in each)
    unit, size = next(
        u for u in (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 0)) if longest >= 2 * u[1]
    )
    figure = Figure(figsize=(7, 2.3), layout="constrained")
    panels = (("yield", "verified (% of shortlist)", 100), ("cost_per_verified", "USD per verified", 1))
    for axes, (key, label, scale) in zip(
        figure.subplots(1, 3), (*panels, ("cycle_seconds", f"cycle time ({unit})", 1 / (size or 1))), strict=True
    ):
        known = [round for round in each if round[key] is not None]
        axes.bar(
            [round["round"] for round in known], [round[key] * scale for round in known], 0.6, color=COLOURS["agents"]
        )
        axes.set(xlabel="round", ylabel=label, xlim=(0.4, len(each) + 0.6), ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
