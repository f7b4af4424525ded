"""Detectors and attribution against labels, which come with the logs or in a sheet."""

import csv
import heapq
import io
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from fleetable.apps.scan.logs import NO_LOGS, Log
from fleetable.core.errors import InputError
from fleetable.core.hashing import digest
from fleetable.core.items import Row, cell_text, fold
from fleetable.core.prompts import clip
from fleetable.core.tables import spreadsheet_text
from fleetable.judge.calibration import calibrate
from fleetable.judge.sheets import FAIL, PASS, label_of, passes, read_sheet
from fleetable.scoring.detectors.excerpt import excerpt
from fleetable.scoring.detectors.turns import Flag
from fleetable.stats.means import wilson
from fleetable.study.analysis.labels import MAX_CELL

logger = logging.getLogger(__name__)

AGENT, STEP = "mistake_agent", "mistake_step"


def rate(hits: int, total: int) -> dict[str, float | None]:
    low, high = wilson(hits / total, total) if total else (None, None)
    return {"rate": hits / total if total else None, "low": low, "high": high}


def as_sheet(logs: Iterable[Log], names: Sequence[str], size: int) -> str:
    """A sample by hash, with no arm and no verdict to sway the rater."""
    writer = csv.writer(text := io.StringIO())
    writer.writerow(["log", *names, "task", "transcript"])
    if not (sample := heapq.nsmallest(size, (log for log in logs if log.turns), lambda log: digest("sample", log.id))):
        raise InputError(NO_LOGS)
    for log in sample:
        cells = [log.id, *[""] * len(names), clip(log.task, MAX_CELL), excerpt(log.turns, MAX_CELL)]
        writer.writerow(map(spreadsheet_text, cells))
    return "\ufeff" + text.getvalue()  # the mark makes Excel read it as UTF-8


class Accuracy:
    def __init__(self, sheet: Path | None = None, encoding: str | None = None) -> None:
        self.models: defaultdict[str, set[str]] = defaultdict(set)
        self._path, self._sheet = sheet, dict[str, Row]()
        self._verdicts: defaultdict[str, list[tuple[str, str, str | None]]] = defaultdict(list)
        self._used: set[str] = set()
        self._faults: list[dict[str, Any]] = []
        for row in read_sheet(sheet, ["log"], encoding=encoding) if sheet else ():
            if not (id := fold(cell_text(row["log"])).removeprefix("'")):
                raise InputError("the column `log` is empty in this row. Fill it in.", sheet, row["@line"])
            if self._sheet.setdefault(id, row) is not row:
                raise InputError(f"the log `{id}` is a duplicate. Keep one row for it.", sheet, row["@line"])

    def wants(self, log: Log) -> bool:
        """With a sheet, a judge is paid only for the logs that are on it."""
        return not self._path or fold(log.id) in self._sheet

    def _row(self, log: Log) -> Row | None:
        if row := self._sheet.get(id := fold(log.id)):
            self._used.add(id)
        return row

    def add_verdict(self, log: Log, name: str, flagged: bool | None) -> None:
        """A log's own field that is no yes or no may mean anything, and is passed over."""
        row = self._row(log)
        label = label_of((row or log.labels).get(name))
        if (present := passes(label)) is not None:
            verdict = None if flagged is None else PASS if flagged else FAIL
            self._verdicts[name].append((log.id, PASS if present else FAIL, verdict))
        elif row and label:
            raise InputError(f"`{name}` should be yes, no or blank, not `{label}`.", self._path, row["@line"])

    def add_fault(self, log: Log, fault: Flag | None) -> None:
        """A fault that the judge left unreadable is wrong."""
        labels = self._row(log) or log.labels
        if not (agent := fold(cell_text(labels.get(AGENT)))):
            return
        step, turns = label_of(labels.get(STEP)), Counter(fold(turn.agent) for turn in log.turns)
        if step is not None and not step.isdecimal():
            raise InputError(f"{log.id}: `{STEP}` should be a step's number, not `{step}`.", self._path)
        right = fault is not None and fold(fault.agent) == agent
        exists = any(fold(turn.agent) == agent and str(turn.step) == step for turn in log.turns)
        self._faults.append(
            {
                "readable": fault is not None,
                "agent": (right, (agent in turns) / len(turns)),
                "step": step and (right and fault is not None and str(fault.step) == step, exists / len(log.turns)),
                "random_turn": turns[agent] / len(log.turns),
            }
        )

    def report(self) -> dict[str, Any]:
        if self._path and not self._verdicts and not self._faults:
            remedy = "It needs `log` as --sheet writes it, and yes or no under a detector's name."
            raise InputError(f"no label here is for a scanned log and detector. {remedy}", self._path)
        if unused := [row["@line"] for id, row in self._sheet.items() if id not in self._used]:
            logger.warning(
                "%s: %d rows are for no scanned log, the first on line %d.", self._path, len(unused), unused[0]
            )
        calibrations = {}
        for name, rows in self._verdicts.items():
            ids, labels, verdicts = zip(*rows, strict=True)
            calibrations[name] = calibrate(ids, labels, verdicts, None) | {"models": sorted(self.models[name] - {""})}
        return {"calibration": calibrations, "attribution": self._attribution() if self._faults else None}

    def _attribution(self) -> dict[str, Any]:
        """Chance is a guess of one of the log's agents, or of one of its turns."""
        found: dict[str, Any] = {"labelled": len(self._faults)}
        found["unreadable"] = sum(not fault["readable"] for fault in self._faults)
        for key in ("agent", "step"):
            pairs = [fault[key] for fault in self._faults if fault[key]]
            correct, chance = sum(right for right, _ in pairs), fmean(odds for _, odds in pairs) if pairs else None
            found[key] = {"labelled": len(pairs), "correct": correct} | rate(correct, len(pairs)) | {"chance": chance}
        found["agent"]["chance_by_turn"] = fmean(fault["random_turn"] for fault in self._faults)
        return found
