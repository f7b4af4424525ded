"""The scanner runs detectors over logs, and names the step at fault in each that failed."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from itertools import islice
from typing import Any

from fleetable.apps.scan.accuracy import Accuracy, rate
from fleetable.apps.scan.logs import NO_LOGS, Log
from fleetable.apps.scan.result import DetectorSummary, Finding, FlagCounts, ScanResult
from fleetable.core.errors import InputError
from fleetable.core.folder import Folder
from fleetable.journal.budget import Budget
from fleetable.judge.batch import judge_all
from fleetable.judge.judge import Verdict
from fleetable.runtime.runtime import open_runtime
from fleetable.scoring.detectors.reader import Attributor, Reader, flag_in
from fleetable.scoring.detectors.scorer import CodeDetector, Detector, JudgedDetector
from fleetable.scoring.detectors.turns import Flag, Turn

BATCH = 128
"""This many logs are in memory at once."""
NO_CLUE = "nothing stands out, and this is the last reply"

Found = dict[str, list[Flag] | None]
"""This maps each detector to its flags in one log, or to None if it gave no verdict."""
Ask = Callable[[Reader, Sequence[Log]], Awaitable[list[Verdict]]]


class Scanner:
    def __init__(self, detectors: Sequence[Detector], attributor: Attributor | None, accuracy: Accuracy) -> None:
        self._detectors = detectors
        self._attributor = attributor
        self._accuracy = accuracy
        self._flags: list[Finding] = []
        self._faults: list[Finding] = []
        self._logs: Counter[str] = Counter()
        self._verdicts: Counter[tuple[str, str, bool | None]] = Counter()
        self._lost: Counter[str] = Counter()

    async def run(self, logs: Iterable[Log], folder: Folder, budget: Budget) -> ScanResult:
        judges = [detector for detector in self._detectors if isinstance(detector, JudgedDetector)]
        waiting = filter(self._accuracy.wants, logs)
        async with AsyncExitStack() as stack:
            runtime = None

            async def ask(reader: Reader, logs: Sequence[Log]) -> list[Verdict]:
                nonlocal runtime
                if not logs:
                    return []
                # It is opened only now, since a scan that asks no model writes nothing.
                runtime = runtime or await stack.enter_async_context(open_runtime(folder, budget, [reader.model]))
                return await judge_all(
                    runtime, reader, [reader.case(log.task, log.turns, log.reference, log.task_images) for log in logs]
                )

            while batch := list(islice(waiting, BATCH)):
                self._logs.update(_arm(log) for log in batch)
                # A log with no turn, as when scripts hold every seat, is not thereby clean.
                found = [(log, self._by_code(log)) for log in batch if log.turns]
                for judge in judges:
                    await self._by_judge(ask, judge, found)
                await self._attribute(ask, [(log, own) for log, own in found if log.failed])
                for log, own in found:
                    self._count(log, own)
        result = self._result()
        if not self._logs:
            raise InputError(NO_LOGS)
        return result

    def _by_code(self, log: Log) -> Found:
        return {d.label: d.start().flags(log.turns) for d in self._detectors if isinstance(d, CodeDetector)}

    async def _by_judge(self, ask: Ask, judge: JudgedDetector, found: list[tuple[Log, Found]]) -> None:
        name = judge.label
        models = self._accuracy.models[name]
        verdicts = iter(await ask(judge, [log for log, _ in found if name not in log.scores]))
        for log, own in found:
            if score := log.scores.get(name):
                own[name] = [Flag.parse(score.reason)] if score.value else []
                models.add(score.model)
            elif (verdict := next(verdicts)).failed:
                self._lost[name] += 1
            else:
                flags = [flag_in(verdict, log.turns)] if verdict.value else []
                own[name] = None if verdict.value is None else flags
                models.add(verdict.model)

    async def _attribute(self, ask: Ask, failed: list[tuple[Log, Found]]) -> None:
        if not self._attributor:
            for log, own in failed:
                fault = likeliest(log.turns, own)
                self._faults.append(_finding(log, **fault._asdict(), by="code"))
                self._accuracy.add_fault(log, fault)
            return
        for (log, _), verdict in zip(failed, await ask(self._attributor, [log for log, _ in failed]), strict=True):
            fault = flag_in(verdict, log.turns) if verdict.value else None
            named = fault._asdict() if fault else {"agent": None, "step": None, "reason": verdict.reason}
            self._faults.append(_finding(log, **named, by="judge"))
            if verdict.failed:  # a server's failure is not the judge's
                self._lost["attribution"] += 1
            else:
                self._accuracy.add_fault(log, fault)

    def _count(self, log: Log, found: Found) -> None:
        for name, flags in found.items():
            verdict = None if flags is None else bool(flags)
            self._verdicts[name, _arm(log), verdict] += 1
            self._flags += [_finding(log, detector=name, **flag._asdict()) for flag in flags or ()]
            self._accuracy.add_verdict(log, name, verdict)

    def _result(self) -> ScanResult:
        return ScanResult(
            logs=self._logs.total(),
            detectors={detector.label: self._summary(detector) for detector in self._detectors},
            flags=self._flags,
            faults=self._faults,
            lost=dict(self._lost),
            calibration=self._accuracy.calibrations(),
            attribution=self._accuracy.attribution(),
        )

    def _summary(self, detector: Detector) -> DetectorSummary:
        return {
            **self._counts(detector.label, list(self._logs)),
            "by": "code" if isinstance(detector, CodeDetector) else "judge",
            "arms": {arm: self._counts(detector.label, [arm]) for arm in self._logs if arm},
        }

    def _counts(self, name: str, arms: Sequence[str]) -> FlagCounts:
        flagged = sum(self._verdicts[name, arm, True] for arm in arms)
        scanned = flagged + sum(self._verdicts[name, arm, False] for arm in arms)
        unreadable = sum(self._verdicts[name, arm, None] for arm in arms)
        return {"scanned": scanned, "flagged": flagged, "unreadable": unreadable, **rate(flagged, scanned)}


def likeliest(turns: Sequence[Turn], found: Mapping[str, list[Flag] | None]) -> Flag:
    """Guess a failure's cause without a judge.

    The guess is the earliest flag, or else the earliest failed call that never worked later, or else the last reply.
    """
    flagged = {
        (flag.agent, flag.step): f"{name}: {flag.reason}" for name, flags in found.items() for flag in flags or ()
    }
    if turn := next((turn for turn in turns if (turn.agent, turn.step) in flagged), None):
        return Flag(turn.agent, turn.step, f"the earliest flag, {flagged[turn.agent, turn.step]}")
    last = next((turn for turn in reversed(turns) if not turn.is_program), turns[-1])
    worked = set()
    fault = Flag(last.agent, last.step, NO_CLUE)
    for turn in reversed(turns):
        for action in reversed(turn.actions):
            if not action.failed:
                worked.add(action.name)
            elif action.name not in worked:
                fault = Flag(turn.agent, turn.step, f"its call of `{action.name[:80]}` failed, and none worked later")
    return fault


def _arm(log: Log) -> str:
    return str(log.about.get("arm", ""))


def _finding(log: Log, **fields: Any) -> Finding:
    return Finding(log=log.id, **log.about, **fields)
