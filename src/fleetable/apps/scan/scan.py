"""`scan` finds how agents failed, and `write_sample_sheet` draws logs for people to label."""

import json
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from fleetable.apps.scan.accuracy import Accuracy, as_sheet
from fleetable.apps.scan.choose import ScanJudge, choose_detectors, choose_names
from fleetable.apps.scan.logs import Log, LogKeys, read_logs
from fleetable.apps.scan.result import ScanResult
from fleetable.apps.scan.scanner import Scanner
from fleetable.apps.scan.trials import trial_logs
from fleetable.core.errors import InputError
from fleetable.core.files import write_whole
from fleetable.core.folder import Folder
from fleetable.core.prompts import using_prompts
from fleetable.core.setting_names import setting_name
from fleetable.core.settings import validated
from fleetable.journal.budget import Budget
from fleetable.journal.provenance import prompts_of_journal
from fleetable.scoring.detectors.reader import Attributor
from fleetable.scoring.detectors.scorer import JudgedDetector
from fleetable.study.spec.caps import budget_of_folder
from fleetable.study.spec.design import Design


@dataclass(frozen=True, kw_only=True)
class ScanOptions:
    paths: Sequence[Path]
    """These are logs and folders of logs, or a study that may be followed by the names of some arms."""
    detectors: Sequence[str] = ()
    """Each is a detector's name, or `all`, `code` or `none`. By default all that can run are used."""
    arms: Sequence[str] = ()
    judge: ScanJudge | None = None
    rubric: str | None = None
    """The judge also looks for what this text describes."""
    usd: float | None = None
    tokens: int | None = None
    """`usd` and `tokens` cap all that the folder's journal has spent, in place of the study's own caps."""
    all_failed: bool = False
    """Whether to name a fault in every log, whatever its score."""
    labels: Path | None = None
    """With a labelled sheet, only its logs are scanned, and the detectors are measured against it."""
    calibration: Path | None = None
    """The calibration of the scan's one judge is written to this file."""
    encoding: str | None = None
    keys: LogKeys = LogKeys()


class _Source(NamedTuple):
    design: Design | None
    folder: Folder
    logs: Iterable[Log]


async def scan(options: ScanOptions) -> ScanResult:
    """Run the detectors. Judges' verdicts are journalled, so the same scan pays for none of them twice."""
    source = _open(options)
    with using_prompts(source.design.prompts) if source.design else prompts_of_journal(source.folder.state):
        return await _scan(options, source)


async def _scan(options: ScanOptions, source: _Source) -> ScanResult:
    design, folder, logs = source
    detectors = choose_detectors(options.detectors, design, options.judge, options.rubric)
    judges = [detector for detector in detectors if isinstance(detector, JudgedDetector)]
    if options.calibration and len(judges) != 1:
        raise InputError(f"A calibration is of one judge. Name it with {setting_name('detectors')}.")
    if options.all_failed:
        logs = (replace(log, failed=True) for log in logs)
    attributor = validated(Attributor, options.judge.as_settings()) if options.judge else None
    scanner = Scanner(detectors, attributor, Accuracy(options.labels, options.encoding))
    result = await scanner.run(logs, folder, _budget(options, design, folder))
    if design and not options.all_failed:
        _offer_forks(result, design, options.paths[0])
    if options.calibration:
        _write_calibration(options.calibration, result, judges[0], folder)
    return result


def _offer_forks(result: ScanResult, design: Design, study: Path) -> None:
    """A failure is unexplained if no detector flagged it and no judge named a step."""
    flagged = {flag["log"] for flag in result.flags}
    for fault in result.faults:
        arm, item, epoch = fault.get("arm", ""), fault.get("item", ""), fault.get("epoch")
        is_explained = fault["log"] in flagged or (fault.get("by") == "judge" and fault["agent"])
        if not is_explained and design.arms[arm].settings.fleet.uses_agent_loop:
            which = ["--epoch", str(epoch)] if epoch else []
            trial = ["--", str(study), arm, item] if item.startswith("-") else [str(study), arm, item]
            fault["fork"] = shlex.join(["fleetable", "fork", "--find", *which, *trial])


def write_sample_sheet(options: ScanOptions, sheet: Path, size: int = 100) -> None:
    """Write a sample of the logs as CSV, with a column to fill in for each detector. No model is called."""
    design, _, logs = _open(options)
    if sheet.exists():
        raise InputError("this file exists, and may hold your labels. Name another.", sheet)
    write_whole(sheet, as_sheet(logs, choose_names(options.detectors, design, options.judge, options.rubric), size))


def _open(options: ScanOptions) -> _Source:
    if not options.paths:
        raise InputError("Name a study, logs, or a folder of logs.")
    first, *others = options.paths
    if first.suffix in (".yaml", ".yml") or any((first / name).is_file() for name in ("study.yaml", "study.yml")):
        names = [*options.arms, *map(str, others)]  # arms may follow the study, as they do for `run`
        design = Design.load(first, names)
        arms = list(dict.fromkeys(map(design.arm, names or design.arms)))
        return _Source(design, design.folder, trial_logs(design, arms))
    logs = read_logs(options.paths, options.encoding, options.keys)
    if options.arms:
        logs = (log for log in logs if log.about.get("arm") in options.arms)
    return _Source(None, Folder(Path.cwd()), logs)


def _budget(options: ScanOptions, design: Design | None, folder: Folder) -> Budget:
    study = design.budget if design else budget_of_folder(folder.root)
    return Budget(
        usd=study.usd if options.usd is None else options.usd,
        tokens=study.tokens if options.tokens is None else options.tokens,
    )


def _write_calibration(path: Path, result: ScanResult, judge: JudgedDetector, folder: Folder) -> None:
    if judge.label not in result.calibration:
        remedy = f"Label a sample sheet, and name it with {setting_name('labels')}."
        raise InputError(f"No log has a label for this judge. {remedy}")
    kept = {key: value for key, value in result.calibration[judge.label].items() if key != "confusions"}
    write_whole(path, json.dumps(kept | {"judge": judge.pin(folder), "split": "all"}, indent=2) + "\n")
