"""`research` and `swarm` run a study of one trial in the same way."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fleetable.cli.shared import output, waiting
from fleetable.cli.shared.wording import speaking_of_flags
from fleetable.core.errors import InputError

Model = Annotated[str, typer.Option(metavar="NAME", help="A model, as in anthropic/claude-sonnet-4-5.")]


def given_values(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def default_job_folder(kind: str, task: str, settings: dict[str, Any]) -> Path:
    from fleetable.study.run.oneoff import default_folder

    return default_folder(kind, task, settings)


def run_job(folder: Path, task: str, settings: dict[str, Any], as_json: bool, ray: str | None = None) -> dict[str, Any]:
    from fleetable.cli.shared.tree import showing_tree
    from fleetable.study.run.oneoff import run_once

    if not task.strip():
        raise InputError("The task is empty. Say what you want done.")
    output.note(f"The journal is in {folder}. `fleetable view` and `fleetable show` read it.")
    with showing_tree() as watch:
        return waiting.work(speaking_of_flags(run_once(folder, task, settings, watch, ray), folder), as_json)
