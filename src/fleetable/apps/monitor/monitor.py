"""Judge what is new, keep each day's rate, and tell when the latest day has drifted."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import aiohttp
import msgspec

from fleetable.apps.monitor.plot import daily_rates
from fleetable.apps.monitor.rates import Alert, MonitorReport, StoredVerdict, find_alerts, rates_by_day
from fleetable.apps.monitor.sources import Output
from fleetable.core.errors import InputError, Stopped
from fleetable.core.files import write_whole
from fleetable.core.folder import Folder
from fleetable.journal.budget import Budget
from fleetable.journal.marks import put_marks, read_marks
from fleetable.journal.provenance import prompts_of_journal
from fleetable.judge import calibration
from fleetable.judge.batch import judge_all
from fleetable.judge.judge import Case
from fleetable.report.drawing import render
from fleetable.runtime.runtime import Runtime, open_runtime
from fleetable.scoring.judge import Judged

BATCH = 500
WEBHOOK_SECONDS = 30


@dataclass(frozen=True)
class Monitor:
    judge: Judged
    folder: Folder
    """The folder of the judge's files, with the monitor's own state."""
    out: Path
    budget: Budget
    """A cap on all that this monitor's judge ever uses."""
    sample: float = 1
    min_rate: float | None = None
    webhook: str | None = None

    async def run(self, outputs: Iterable[Output]) -> MonitorReport:
        judge, folder = self.judge, self.folder
        if judge.pairwise or judge.rating_scale or len(judge.criteria(folder)) > 1 or len(judge.models) % 2 == 0:
            raise InputError("A monitor needs a pass-or-fail judge of one criterion, or a panel of an odd number.")
        with prompts_of_journal(folder.state):
            judge.prepare(folder)
        async with open_runtime(folder, self.budget, judge.models) as runtime:
            pin = judge.pin(folder)  # The pin depends on the prompt version, which the journal settles.
            series = f"monitor:{pin}"  # Another judge starts another series.
            with runtime.store.lock("monitor"):
                judged, lost = await self._judge_new(runtime, series, outputs)
                with runtime.store.connect() as connection:
                    verdicts = [StoredVerdict(*mark) for mark in read_marks(connection, series).values()]
                errors = None
                if judge.calibration:
                    models = {verdict.model for verdict in verdicts}
                    errors = calibration.load(folder.path(judge.calibration), pin, models)
                days = rates_by_day(verdicts, errors)
                alerts = find_alerts(days, self.min_rate, higher_is_better=judge.better == "higher")
                report = MonitorReport(judge.label, judged, lost, days, alerts)
                self._write(report)
                if self.webhook:
                    await _notify(runtime, self.webhook, series, alerts)
        return report

    async def _judge_new(self, runtime: Runtime, series: str, outputs: Iterable[Output]) -> tuple[int, int]:
        """Judge the sampled outputs that have no verdict yet. Count those that got one, and those that didn't."""
        with runtime.store.connect() as connection:
            seen = set(read_marks(connection, series))
        seen_before = len(seen)
        lost = 0
        waiting = (output for output in outputs if output.id not in seen and self._is_sampled(output))
        while batch := list(islice(waiting, BATCH)):
            cases = [Case(output.input, output.output, images=output.images) for output in batch]
            verdicts = await judge_all(runtime, self.judge, cases)
            marks = {
                output.id: StoredVerdict(output.day, verdict.value, verdict.model)
                for output, verdict in zip(batch, verdicts, strict=True)
                if not verdict.failed
            }
            await runtime.writer.call(partial(put_marks, kind=series, values=marks))
            seen |= marks.keys()
            lost += sum(verdict.failed for verdict in verdicts)
        return len(seen) - seen_before, lost

    def _is_sampled(self, output: Output) -> bool:
        """The id is a hash, so every run draws the same sample."""
        return int(output.id[:8], 16) < self.sample * 16**8

    def _write(self, report: MonitorReport) -> None:
        write_whole(self.out / "rates.json", json.dumps(msgspec.to_builtins(report), indent=2) + "\n")
        for extension, content in render(lambda: daily_rates(report)).items():
            write_whole(self.out / f"rates.{extension}", content)


async def _notify(runtime: Runtime, webhook: str, series: str, alerts: list[Alert]) -> None:
    """Post each alert, once for each day and kind."""
    kind = f"sent:{series}"
    with runtime.store.connect() as connection:
        sent = read_marks(connection, kind)
    timeout = aiohttp.ClientTimeout(total=WEBHOOK_SECONDS)
    for alert in alerts:
        key = f"{alert.day} {alert.kind}"
        if key in sent:
            continue
        try:
            async with runtime.http.post(webhook, json=msgspec.to_builtins(alert), timeout=timeout) as response:
                response.raise_for_status()
        except (aiohttp.ClientError, TimeoutError) as error:
            # The webhook's address is a secret, and the error's own text would quote it.
            cause = getattr(error, "status", type(error).__name__)
            raise Stopped(f"{alert.text} The webhook failed ({cause}), and the next run tries again.") from None
        await runtime.writer.call(partial(put_marks, kind=kind, values={key: True}))
