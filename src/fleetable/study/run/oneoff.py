"""A one-off job runs as a study of one arm and one item, so it resumes, replays and shows like any other study."""

import json
import logging
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fleetable.core.errors import InputError, Stopped
from fleetable.core.events import announcing
from fleetable.core.files import write_whole
from fleetable.core.hashing import digest
from fleetable.core.outcomes import LOST
from fleetable.core.yamlfile import write_yaml
from fleetable.study.io.export import ExportRow, trial_lines
from fleetable.study.run import runner
from fleetable.study.run.real_work import SCORER, TASK_FILE
from fleetable.study.run.steering import warn_of_unheard
from fleetable.study.spec import lock
from fleetable.study.spec.arms import file_name
from fleetable.study.spec.design import Design
from fleetable.study.spec.settings import UNFROZEN

log = logging.getLogger(__name__)

ITEM = "task"
_ANSWERED = [{"kind": "regex", "name": SCORER, "pattern": r"\S"}]


@dataclass(frozen=True, kw_only=True)
class JobLimits:
    """The `limits` that a one-off job may set. A limit that is None keeps its default."""

    usd: float | None = None
    tokens: int | None = None
    trial_tokens: int | None = None
    turns: int | None = None

    def as_settings(self) -> dict[str, Any]:
        return without_none(**asdict(self))


def without_none(**values: Any) -> dict[str, Any]:
    """Leave out the options that were not given, so that a job's folder depends only on those that were."""
    return {key: value for key, value in values.items() if value is not None}


def jobs_folder(kind: str) -> Path:
    """The folder that holds all jobs of one kind by default. It is outside the user's own files."""
    home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return home / "fleetable" / kind


def default_folder(kind: str, task: str, settings: dict[str, Any]) -> Path:
    """The same task with the same settings finds the same folder, even with a higher cap."""
    limits = {key: value for key, value in settings.get("limits", {}).items() if key not in UNFROZEN}
    return jobs_folder(kind) / f"{file_name(task)[:40]}-{digest(task, settings | {'limits': limits})[:8]}"


async def run_once(
    folder: Path,
    task: str,
    settings: dict[str, Any],
    watch: Callable[[runner.Progress], None] | None = None,
    ray: str | None = None,
) -> ExportRow:
    """Run a task under these settings of study.yaml, and return its trial as `export` would.

    A trial that was lost raises `Stopped`, and the same call goes on with it.
    """
    if not task.strip():
        raise InputError("The task is empty. Say what you want done.")
    study_file = folder / "study.yaml"
    if study_file.exists() and not (folder / TASK_FILE).exists():
        raise InputError("this folder holds a study of its own. Name another.", folder)
    log.info("The journal is in %s. `fleetable view` and `show` read it, and `tell` sends a message.", folder)
    write_whole(folder / TASK_FILE, json.dumps({"id": ITEM, "task": task}) + "\n")
    dataset = {"path": TASK_FILE, "id": "id", "input": "task"}
    write_yaml(study_file, {"question": task[:300], "dataset": dataset, "scorers": _ANSWERED} | settings)
    try:
        with announcing():
            trial = await _run_study(folder, runner.RunOptions(retry=True, watch=watch, ray=ray))
    except InputError as error:
        if error.file == study_file:  # the user didn't write that file, and an edit to it would be overwritten
            raise InputError(error.problem) from None
        raise
    if trial["outcome"] in LOST:
        raise Stopped(f"{trial['outcome']}: {trial['error']}\nFix that, and the same command goes on.")
    warn_of_unheard(folder)
    return trial


async def _run_study(folder: Path, options: runner.RunOptions) -> ExportRow:
    design = Design.load(folder)
    design.check(design.select([]))
    lock.write(design, lock.current(design))
    await runner.run(design, design.select([]), options)
    (trial,) = trial_lines(design)
    return trial
