"""The daily rates."""

from collections.abc import Mapping
from datetime import date
from typing import Any

from matplotlib import dates
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from fleetable.report.plots import GREY, STYLES


def daily_rates(found: Mapping[str, Any]) -> Figure | None:
    if not (days := [day for day in found["days"] if day["judged"]]):
        return None
    figure = Figure(figsize=(7, 3), layout="constrained")
    axes, x = figure.subplots(), [dates.date2num(date.fromisoformat(day["day"])) for day in days]
    main, colour = [day["corrected"] or day for day in days], STYLES["better"][0]
    axes.vlines(x, [day["low"] for day in main], [day["high"] for day in main], colour, alpha=0.5)
    axes.plot(
        x, [day["rate"] for day in main], "o-", color=colour, label="corrected" if days[0]["corrected"] else "as judged"
    )
    if days[0]["corrected"]:
        axes.plot(x, [day["rate"] for day in days], "x:", color=GREY, label="as judged")
    if found["alerts"]:
        axes.plot(x[-1], main[-1]["rate"], "s", color=STYLES["worse"][0], markersize=8, label="alert")
    axes.set(ylim=(-0.03, 1.03), xlim=(x[0] - 0.5, x[-1] + 0.5), ylabel="pass rate, 95% interval", title=found["judge"])
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.xaxis.set_major_locator(dates.DayLocator(interval=1 + int(x[-1] - x[0]) // 7))
    axes.xaxis.set_major_formatter(dates.DateFormatter("%Y-%m-%d"))
    figure.legend(loc="outside right upper", frameon=False)
    return figure
