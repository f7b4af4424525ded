"""Real work, as a study of one arm and one item. So it resumes, replays and shows like any other."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fleetable.core.errors import InputError, Stopped
from fleetable.core.files import write_whole
from fleetable.core.hashing import digest
from fleetable.core.outcomes import LOST
from fleetable.core.yamlfile import write_yaml
from fleetable.study.io.export import ExportRow, trial_lines
from fleetable.study.run import runner
from fleetable.study.spec import lock
from fleetable.study.spec.arms import file_name
from fleetable.study.spec.design import Design
from fleetable.study.spec.settings import UNFROZEN

ITEM = "task"
_ANSWERED = [{"kind": "regex", "name": "answered", "pattern": r"\S"}]


def default_folder(kind: str, task: str, settings: dict[str, Any]) -> Path:
    """The same command finds the same folder, also with a higher cap. It is outside the user's own files."""
    limits = {key: value for key, value in settings.get("limits", {}).items() if key not in UNFROZEN}
    home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return home / "fleetable" / kind / f"{file_name(task)[:40]}-{digest(task, settings | {'limits': limits})[:8]}"


async def run_once(
    folder: Path,
    task: str,
    settings: dict[str, Any],
    watch: Callable[[runner.Progress], None] | None = None,
    ray: str | None = None,
) -> ExportRow:
    """`settings` are those of study.yaml. Gives the trial as `export` does, or raises `Stopped` if it was lost."""
    if (folder / "study.yaml").exists() and not (folder / "task.jsonl").exists():
        raise InputError("this folder holds a study of its own. Name another.", folder)
    write_whole(folder / "task.jsonl", json.dumps({"id": ITEM, "task": task}) + "\n")
    dataset = {"path": "task.jsonl", "id": "id", "input": "task"}
    write_yaml(folder / "study.yaml", {"question": task[:300], "dataset": dataset, "scorers": _ANSWERED} | settings)
    design = Design(folder)
    design.check(design.select([]))
    lock.write(design, lock.current(design))
    await runner.run(design, design.select([]), runner.RunOptions(retry=True, watch=watch, ray=ray))
    (line,) = trial_lines(design)
    if line["outcome"] in LOST:
        raise Stopped(f"{line['outcome']}: {line['error']}\nFix that, and the same command goes on.")
    return line
