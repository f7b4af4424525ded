"""Detectors and attribution are measured against labels, which come with the logs or in a sheet."""

import csv
import heapq
import io
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from fleetable.apps.scan.logs import NO_LOGS, Log
from fleetable.apps.scan.result import Attribution, AttributionScore, Rate
from fleetable.core.errors import InputError
from fleetable.core.hashing import digest
from fleetable.core.items import Row, cell_text, fold
from fleetable.core.prompts import clip
from fleetable.core.tables import spreadsheet_text
from fleetable.judge.calibration import calibrate
from fleetable.judge.sheets import read_sheet
from fleetable.judge.words import FAIL, PASS, label_of, passes
from fleetable.scoring.detectors.excerpt import excerpt
from fleetable.scoring.detectors.turns import Flag
from fleetable.stats.means import wilson
from fleetable.study.analysis.labels import MAX_CELL

logger = logging.getLogger(__name__)

AGENT = "mistake_agent"
STEP = "mistake_step"


def rate(hits: int, total: int) -> Rate:
    if not total:
        return Rate(rate=None, low=None, high=None)
    low, high = wilson(hits / total, total)
    return Rate(rate=hits / total, low=low, high=high)


def as_sheet(logs: Iterable[Log], names: Sequence[str], size: int) -> str:
    """Draw a sample by hash, and give it as CSV with no arm and no verdict to sway the rater."""
    sample = heapq.nsmallest(size, (log for log in logs if log.turns), lambda log: digest("sample", log.id))
    if not sample:
        raise InputError(NO_LOGS)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["log", *names, "task", "transcript"])
    for log in sample:
        cells = [log.id, *[""] * len(names), clip(log.task, MAX_CELL), excerpt(log.turns, MAX_CELL)]
        writer.writerow(map(spreadsheet_text, cells))
    return "\ufeff" + text.getvalue()  # the mark makes Excel read it as UTF-8


class _Guess(NamedTuple):
    is_right: bool
    chance: float
    """A guess at random would be right this often."""


class _LabelledFault(NamedTuple):
    is_readable: bool
    agent: _Guess
    step: _Guess | None
    """This is None if the label names no step."""
    chance_by_turn: float


class Accuracy:
    def __init__(self, sheet: Path | None = None, encoding: str | None = None) -> None:
        self.models: defaultdict[str, set[str]] = defaultdict(set)
        self._path = sheet
        self._sheet: dict[str, Row] = {}
        self._verdicts: defaultdict[str, list[tuple[str, str, str | None]]] = defaultdict(list)
        self._used: set[str] = set()
        self._faults: list[_LabelledFault] = []
        for row in read_sheet(sheet, ["log"], encoding=encoding) if sheet else ():
            id = fold(cell_text(row["log"])).removeprefix("'")
            if not id:
                raise InputError("the column `log` is empty in this row. Fill it in.", sheet, row["@line"])
            if self._sheet.setdefault(id, row) is not row:
                raise InputError(f"the log `{id}` is a duplicate. Keep one row for it.", sheet, row["@line"])

    def wants(self, log: Log) -> bool:
        """With a sheet, a judge is paid only for the logs that are on it."""
        return not self._path or fold(log.id) in self._sheet

    def _row(self, log: Log) -> Row | None:
        row = self._sheet.get(fold(log.id))
        if row:
            self._used.add(fold(log.id))
        return row

    def add_verdict(self, log: Log, name: str, flagged: bool | None) -> None:
        """A log's own field that is no yes or no may mean anything, and is passed over."""
        row = self._row(log)
        label = label_of((row or log.labels).get(name))
        present = passes(label)
        if present is not None:
            verdict = {True: PASS, False: FAIL, None: None}[flagged]
            self._verdicts[name].append((log.id, PASS if present else FAIL, verdict))
        elif row and label:
            raise InputError(f"`{name}` should be yes, no or blank, not `{label}`.", self._path, row["@line"])

    def add_fault(self, log: Log, fault: Flag | None) -> None:
        """A fault that the judge left unreadable is wrong."""
        labels = self._row(log) or log.labels
        agent = fold(cell_text(labels.get(AGENT)))
        if not agent:
            return
        step = label_of(labels.get(STEP))
        turns = Counter(fold(turn.agent) for turn in log.turns)
        if step is not None and not step.isdecimal():
            raise InputError(f"{log.id}: `{STEP}` should be a step's number, not `{step}`.", self._path)
        agent_guess = _Guess(fault is not None and fold(fault.agent) == agent, 1 / len(turns) if agent in turns else 0)
        step_guess = None
        if step:
            exists = any(fold(turn.agent) == agent and str(turn.step) == step for turn in log.turns)
            is_right = agent_guess.is_right and fault is not None and str(fault.step) == step
            step_guess = _Guess(is_right, 1 / len(log.turns) if exists else 0)
        self._faults.append(_LabelledFault(fault is not None, agent_guess, step_guess, turns[agent] / len(log.turns)))

    def calibrations(self) -> dict[str, dict[str, Any]]:
        """Measure each detector that has labels. A sheet that labels nothing of this scan is an error."""
        if self._path and not self._verdicts and not self._faults:
            remedy = "It needs `log` as a sample sheet has it, and yes or no under a detector's name."
            raise InputError(f"no label here is for a scanned log and detector. {remedy}", self._path)
        if unused := [row["@line"] for id, row in self._sheet.items() if id not in self._used]:
            logger.warning(
                "%s: %d rows are for no scanned log, the first on line %d.", self._path, len(unused), unused[0]
            )
        calibrations = {}
        for name, rows in self._verdicts.items():
            ids, labels, verdicts = zip(*rows, strict=True)
            calibrations[name] = calibrate(ids, labels, verdicts, None) | {"models": sorted(self.models[name] - {""})}
        return calibrations

    def attribution(self) -> Attribution | None:
        """Chance is a guess of one of the log's agents, or of one of its turns."""
        if not self._faults:
            return None
        agent = _score([fault.agent for fault in self._faults])
        agent["chance_by_turn"] = fmean(fault.chance_by_turn for fault in self._faults)
        return Attribution(
            labelled=len(self._faults),
            unreadable=sum(not fault.is_readable for fault in self._faults),
            agent=agent,
            step=_score([fault.step for fault in self._faults if fault.step]),
        )


def _score(guesses: Sequence[_Guess]) -> AttributionScore:
    correct = sum(guess.is_right for guess in guesses)
    chance = fmean(guess.chance for guess in guesses) if guesses else None
    return {"labelled": len(guesses), "correct": correct, **rate(correct, len(guesses)), "chance": chance}
