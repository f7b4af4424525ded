"""Judge what is new, keep each day's rate, and tell when the latest day has drifted."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import aiohttp
from scipy.stats import fisher_exact

from fleetable.apps.monitor.plot import daily_rates
from fleetable.apps.monitor.sources import Output
from fleetable.core.errors import InputError, Stopped
from fleetable.core.files import write_whole
from fleetable.core.folder import Folder
from fleetable.journal.budget import Budget
from fleetable.journal.marks import put_marks, read_marks
from fleetable.judge import calibration
from fleetable.judge.batch import judge_all
from fleetable.judge.judge import Case
from fleetable.report.plots import render
from fleetable.runtime.runtime import Runtime, open_runtime
from fleetable.scoring.judge import Judged
from fleetable.stats.correction import Confusion, rogan_gladen, share
from fleetable.stats.means import wilson

DRIFT_P = 0.01
BASELINE_DAYS = 14
BATCH = 500


@dataclass(frozen=True)
class Watch:
    judge: Judged
    folder: Folder
    """The judge's files, with the monitor's own state."""
    out: Path
    sample: float = 1
    min_rate: float | None = None
    webhook: str | None = None
    tokens: int | None = None

    async def run(self, outputs: Iterable[Output]) -> dict[str, Any]:
        judge, folder = self.judge, self.folder
        if judge.pairwise or len(judge.criteria(folder)) > 1:
            raise InputError("A monitor needs a pass-or-fail judge of one criterion.")
        judge.prepare(folder)
        kind = f"monitor:{judge.pin(folder)}"  # another judge starts another series
        async with open_runtime(folder, Budget(tokens=self.tokens), [judge.model]) as runtime:
            with runtime.store.lock("monitor"):
                new, lost = await self._judge_new(runtime, kind, outputs)
                with runtime.store.connect() as connection:
                    verdicts = list(read_marks(connection, kind).values())
                errors = None
                if judge.calibration:
                    errors = calibration.load(
                        folder.path(judge.calibration), judge.pin(folder), {model for *_, model in verdicts}
                    )
                days = _days(verdicts, errors)
                found = {"judge": judge.label, "judged": new, "lost": lost, "days": days, "alerts": self._alerts(days)}
                write_whole(self.out / "rates.json", json.dumps(found, indent=2) + "\n")
                for extension, content in render(daily_rates, found).items():
                    write_whole(self.out / f"rates.{extension}", content)
                await self._notify(runtime, kind, found["alerts"])
        return found

    async def _judge_new(self, runtime: Runtime, kind: str, outputs: Iterable[Output]) -> tuple[int, int]:
        with runtime.store.connect() as connection:
            seen = set(read_marks(connection, kind))
        before, lost = len(seen), 0
        # By a hash, so that every run draws the same sample.
        waiting = (
            output for output in outputs if output.id not in seen and int(output.id[:8], 16) < self.sample * 16**8
        )
        while batch := list(islice(waiting, BATCH)):
            verdicts = await judge_all(runtime, self.judge, [Case(output.input, output.output) for output in batch])
            marks = {o.id: [o.day, v.value, v.model] for o, v in zip(batch, verdicts, strict=True) if not v.failed}
            await runtime.writer.call(lambda connection, marks=marks: put_marks(connection, kind, marks))
            seen |= marks.keys()
            lost += sum(verdict.failed for verdict in verdicts)
        return len(seen) - before, lost

    def _alerts(self, days: list[dict[str, Any]]) -> list[dict[str, str]]:
        if not days:
            return []
        latest, earlier, found = days[-1], days[-1 - BASELINE_DAYS : -1], {}
        passed, judged = (sum(day[key] for day in earlier) for key in ("passed", "judged"))
        if judged and latest["judged"]:
            table = [[latest["passed"], latest["judged"] - latest["passed"]], [passed, judged - passed]]
            test: Any = fisher_exact(table, "less" if self.judge.better == "higher" else "greater")
            if test.pvalue < DRIFT_P:
                found["drift"] = (
                    f"the pass rate is {latest['rate']:.0%}, against {passed / judged:.0%} on the days before (p = {test.pvalue:.1g})"
                )
        if self.min_rate is not None and latest["judged"] and (latest["corrected"] or latest)["high"] < self.min_rate:
            found["floor"] = f"the pass rate is clearly below {self.min_rate:.0%}"
        if latest["unreadable"] > latest["judged"]:
            found["unreadable"] = "most of the judge's verdicts are unreadable"
        return [
            {"day": latest["day"], "kind": name, "text": f"On {latest['day']}, {text}."} for name, text in found.items()
        ]

    async def _notify(self, runtime: Runtime, kind: str, alerts: list[dict[str, str]]) -> None:
        """Once for each day and kind. `text` is the field that chat webhooks show."""
        with runtime.store.connect() as connection:
            sent = read_marks(connection, f"sent:{kind}")
        for alert in alerts if self.webhook else ():
            if (key := f"{alert['day']} {alert['kind']}") not in sent:
                try:
                    async with runtime.http.post(
                        self.webhook or "", json=alert, timeout=aiohttp.ClientTimeout(total=30)
                    ) as response:
                        response.raise_for_status()
                except (
                    aiohttp.ClientError,
                    TimeoutError,
                ) as error:  # its address is a secret, and the error would quote it
                    cause = getattr(error, "status", type(error).__name__)
                    raise Stopped(
                        f"{alert['text']} The webhook failed ({cause}), and the next run tries again."
                    ) from None
                await runtime.writer.call(
                    lambda connection, key=key: put_marks(connection, f"sent:{kind}", {key: True})
                )


def _days(verdicts: list[Any], errors: Confusion | None) -> list[dict[str, Any]]:
    by_day = defaultdict(list)
    for day, value, _ in verdicts:
        by_day[day].append(value)
    days = []
    for day, values in sorted(by_day.items()):
        passed, judged = values.count(1), len(values) - values.count(None)
        low, high = wilson(passed / judged, judged) if judged else (None, None)
        corrected = (
            rogan_gladen(share(passed, judged - passed, 0), errors).summary("rate") if errors and judged else None
        )
        counts = {"day": day, "judged": judged, "passed": passed, "unreadable": values.count(None)}
        days.append(
            counts | {"rate": passed / judged if judged else None, "low": low, "high": high, "corrected": corrected}
        )
    return days
