"""Each day's pass rate, and the alerts that the latest day raises."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from scipy.stats import fisher_exact

from fleetable.stats.correction import Confusion, rogan_gladen, share
from fleetable.stats.means import wilson

DRIFT_P = 0.01
BASELINE_DAYS = 14


class StoredVerdict(NamedTuple):
    """What the journal keeps of one judged output."""

    day: str
    value: float | None
    model: str


class Rate(Struct):
    """A rate with its 95% interval."""

    rate: float
    low: float
    high: float


class Day(Struct):
    day: str
    judged: int
    passed: int
    unreadable: int
    rate: float | None = None
    low: float | None = None
    high: float | None = None
    corrected: Rate | None = None
    """The rate after correction for the judge's errors, if the judge has a calibration."""

    @property
    def as_judged(self) -> Rate | None:
        if self.rate is None or self.low is None or self.high is None:
            return None
        return Rate(self.rate, self.low, self.high)

    @property
    def best_estimate(self) -> Rate | None:
        return self.corrected or self.as_judged


class Alert(Struct):
    day: str
    kind: Literal["drift", "floor", "unreadable"]
    text: str
    """Chat webhooks show the field of this name."""


class MonitorReport(Struct):
    judge: str
    judged: int
    """How many outputs this run judged."""
    lost: int
    """How many outputs got no verdict, and wait for the next run."""
    days: list[Day]
    alerts: list[Alert]


def rates_by_day(verdicts: Iterable[StoredVerdict], errors: Confusion | None) -> list[Day]:
    values_by_day = defaultdict(list)
    for verdict in verdicts:
        values_by_day[verdict.day].append(verdict.value)
    days = []
    for date, values in sorted(values_by_day.items()):
        unreadable = values.count(None)
        day = Day(date, judged=len(values) - unreadable, passed=values.count(1), unreadable=unreadable)
        if day.judged:
            day.rate = day.passed / day.judged
            day.low, day.high = map(float, wilson(day.rate, day.judged))
        if day.judged and errors:
            observed = share(day.passed, day.judged - day.passed, 0)
            day.corrected = Rate(**rogan_gladen(observed, errors).summary("rate"))
        days.append(day)
    return days


def find_alerts(days: list[Day], min_rate: float | None, *, higher_is_better: bool) -> list[Alert]:
    """Compare the latest day with the days before it, and with `min_rate`."""
    if not days:
        return []
    latest = days[-1]
    earlier = days[-1 - BASELINE_DAYS : -1]
    passed = sum(day.passed for day in earlier)
    judged = sum(day.judged for day in earlier)
    alerts = []
    if judged and latest.judged:
        table = [[latest.passed, latest.judged - latest.passed], [passed, judged - passed]]
        test: Any = fisher_exact(table, "less" if higher_is_better else "greater")
        if test.pvalue < DRIFT_P:
            change = f"the pass rate is {latest.rate:.0%}, against {passed / judged:.0%} on the days before"
            alerts.append(Alert(latest.day, "drift", f"On {latest.day}, {change} (p = {test.pvalue:.1g})."))
    estimate = latest.best_estimate
    if min_rate is not None and estimate and estimate.high < min_rate:
        alerts.append(Alert(latest.day, "floor", f"On {latest.day}, the pass rate is clearly below {min_rate:.0%}."))
    if latest.unreadable > latest.judged:
        alerts.append(Alert(latest.day, "unreadable", f"On {latest.day}, most of the judge's verdicts are unreadable."))
    return alerts
