"""A grown harness's tables, plot and page."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from fleetable.report.drawing import GREY, STYLES, percent_label
from fleetable.report.numbers import NONE, estimate, money, number
from fleetable.report.tables import Table
from fleetable.report.writer import ReportFiles

Summary = Mapping[str, Any]

_FILES = ReportFiles(page="grow.html", data="grow.json", package="fleetable.apps.grow", template="grow.html")


def tables(found: Summary) -> Iterator[Table]:
    rate, sizes = found["is_rate"], found["split"]
    rows = []
    for version in found["versions"]:
        train, gate = (version["figures"].get(name, {}) for name in ("train", "gate"))
        rows.append(
            [
                f"{version['number']} (stands)" if version["current"] else str(version["number"]),
                version["status"],
                *(number(figures.get("score"), rate) for figures in (train, gate)),
                *(number(gate.get(key)) for key in ("calls", "tokens")),
                money(gate["usd"]) if gate else NONE,
                ", ".join(version["changed"]),
            ]
        )
    header = ["version", "status", f"train ({sizes['train']:,})", f"gate ({sizes['gate']:,})"]
    yield Table("Versions, with the cost of a gate item", [*header, "calls", "tokens", "cost", "changed"], rows)
    if test := found["test"]:
        rows = [
            [
                name,
                estimate(arm, test["is_rate"]),
                f"{estimate(arm['vs_control'], test['is_rate'])} vs {arm['vs_control']['baseline']}"
                if arm["vs_control"]
                else NONE,
                number(arm["calls"] / arm["trials"] if arm["trials"] else None),
                number(arm["per_trial"]["tokens"]["mean"]),
                money(arm["per_trial"]["usd"]["mean"]),
            ]
            for name, arm in test["arms"].items()
        ]
        header = ["arm", f"{found['metric']} [95%]", "difference [95%]", "calls", "tokens", "cost"]
        yield Table(f"On the {sizes['test']:,} test items, with the cost of one", header, rows)


def conclusions(found: Summary) -> Iterator[str]:
    test, spent, even = found["test"], found["growing"], found["break_even"]
    yield test["arms"][found["arm"]]["summary"] if test else f"Version {found['version']} has not had the test yet."
    text = f"Growing used {number(spent['tokens'])} tokens, " if spent["tokens"] is not None else "Growing ran "
    text += "at an unknown price." if spent["usd"] is None else f"for {money(spent['usd'])}."
    if even and even["items"] is not None:
        saving = money(even["saving"]) if even["unit"] == "usd" else f"{number(even['saving'])} tokens"
        text += f" The harness saves {saving} an item, so that pays back after {even['items']:,} items."
    elif even:
        text += " The harness costs no less than the plain agent, so that never pays back."
    yield text


def write_report(found: Summary, folder: Path) -> Path:
    plots = {"grow": partial(_by_version, found)}
    return _FILES.write(
        folder, found, plots, found=found, tables=list(tables(found)), conclusions=list(conclusions(found))
    )


def _by_version(found: Summary) -> Figure:
    versions, rate = found["versions"], found["is_rate"]
    stood = [version for version in versions if version["status"] != "rejected" and version["figures"]]
    priced = any(version["figures"]["gate"]["usd"] for version in stood)
    labels = {"score": percent_label(found["metric"], rate), "calls": "model calls an item"}
    labels |= {"usd": "USD an item"} if priced else {"tokens": "tokens an item"}
    figure = Figure(figsize=(7, 2.5), layout="constrained")
    for axes, (key, label) in zip(figure.subplots(1, 3), labels.items(), strict=True):
        for name, colour, style in (("train", GREY, "--"), ("gate", STYLES["better"][0], "-")):
            points = [(v["number"], y) for v in stood if (y := v["figures"][name][key]) is not None]
            if points:
                xs, ys = zip(*points, (len(versions) - 1, points[-1][1]), strict=True)
                marked = list(range(len(points)))
                axes.plot(
                    xs,
                    ys,
                    style,
                    drawstyle="steps-post",
                    color=colour,
                    marker="o",
                    markersize=4,
                    markevery=marked,
                    label=name,
                )
        lost = [(v["number"], v["figures"].get("gate", {}).get(key)) for v in versions if v["status"] == "rejected"]
        if lost := [point for point in lost if point[1] is not None]:
            axes.plot(*zip(*lost, strict=True), "x", color=STYLES["worse"][0], label="rejected, on the gate")
        axes.set(xlabel="version", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        if key != "score" or rate:
            top = 1 if key == "score" else max(axes.get_ylim()[1], 1e-9)
            axes.set_ylim(-0.04 * top, 1.05 * top)
        axes.yaxis.set_major_formatter(
            FuncFormatter(lambda y, _, up=100 if rate and key == "score" else 1: number(y * up))
        )
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure
