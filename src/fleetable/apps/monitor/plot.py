"""The plot of a monitor's daily rates."""

from datetime import date

from matplotlib import dates
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from fleetable.apps.monitor.rates import MonitorReport
from fleetable.report.drawing import GREY, STYLES


def daily_rates(report: MonitorReport) -> Figure | None:
    days = [day for day in report.days if day.judged]
    if not days:
        return None
    figure = Figure(figsize=(7, 3), layout="constrained")
    axes = figure.subplots()
    x = [dates.date2num(date.fromisoformat(day.day)) for day in days]
    estimates = [day.best_estimate for day in days if day.best_estimate]
    is_corrected = days[0].corrected is not None
    colour = STYLES["better"][0]
    axes.vlines(x, [each.low for each in estimates], [each.high for each in estimates], colour, alpha=0.5)
    label = "corrected" if is_corrected else "as judged"
    axes.plot(x, [each.rate for each in estimates], "o-", color=colour, label=label)
    if is_corrected:
        axes.plot(x, [day.passed / day.judged for day in days], "x:", color=GREY, label="as judged")
    if report.alerts:
        axes.plot(x[-1], estimates[-1].rate, "s", color=STYLES["worse"][0], markersize=8, label="alert")
    axes.set(ylim=(-0.03, 1.03), xlim=(x[0] - 0.5, x[-1] + 0.5), ylabel="pass rate, 95% interval", title=report.judge)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.xaxis.set_major_locator(dates.DayLocator(interval=1 + int(x[-1] - x[0]) // 7))
    axes.xaxis.set_major_formatter(dates.DateFormatter("%Y-%m-%d"))
    figure.legend(loc="outside right upper", frameon=False)
    return figure
