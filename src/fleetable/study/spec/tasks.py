"""What a study takes from its `task`, and what it can't combine with one."""

import logging
from collections.abc import Sequence
from copy import deepcopy

from fleetable.core.errors import InputError, suggest
from fleetable.core.folder import Folder
from fleetable.core.items import Item
from fleetable.core.yamlfile import YamlFile
from fleetable.fleets.harbor.settings import HarborTasks
from fleetable.fleets.inspect_tasks.settings import DEFAULT_ROLE, InspectTask
from fleetable.sandbox.settings import AUTO
from fleetable.scoring.task_scores import TaskScorer
from fleetable.study.spec.arms import validate
from fleetable.study.spec.settings import StudySettings

log = logging.getLogger(__name__)

_NEED_THE_AGENT_LOOP = ("tools", "skills", "knowledge", "policy", "auto", "elevation")


def fill_in_from_task(settings: StudySettings, file: YamlFile, folder: Folder) -> StudySettings:
    """Add to the file's data what it leaves to the task: its scorers and epochs, and one model for its other roles."""
    task, data = settings.task, file.data
    if task is None:
        return settings
    if not data.get("scorers"):
        data["scorers"] = [{"kind": "task", "scorer": name} for name in task.scorer_names(folder)]
        if not data["scorers"]:
            raise file.error(("task",), "this task has no scorer. Give the study `scorers` of its own.")
    if not data.get("epochs"):
        data["epochs"] = task.epochs(folder)
    if isinstance(task, InspectTask) and data.get("model"):
        # A grader or a simulated user stays the same when an arm changes the model.
        data["task"] = data["task"] | {
            "models": {DEFAULT_ROLE: deepcopy(data["model"])} | (data["task"].get("models") or {})
        }
    return validate(StudySettings, data, file)


def check_task(arm: StudySettings, folder: Folder, items: Sequence[Item]) -> None:
    if arm.task is None:
        return
    for key in ("followups", "stop_on", "environment"):
        if getattr(arm, key, None):
            raise InputError(f"`{key}` doesn't work with a `task`, which leads its own trials. Remove it.")
    names = arm.task.scorer_names(folder)
    for scorer in arm.scorers:
        if isinstance(scorer, TaskScorer) and scorer.scorer and scorer.scorer not in names:
            raise InputError(f"The task has no scorer `{scorer.scorer}`. {suggest(scorer.scorer, names)}")
    if isinstance(arm.task, InspectTask):
        _check_inspect(arm.task, arm, folder, items)
    elif isinstance(arm.task, HarborTasks):
        _check_harbor(arm.task, arm, folder, items)


def _check_inspect(task: InspectTask, arm: StudySettings, folder: Folder, items: Sequence[Item]) -> None:
    loaded = task.load(folder)
    from fleetable.fleets.inspect_tasks.translation import check_config  # It needs Inspect, which `load` has found.

    check_config(loaded.task.config, task.ignore)
    if missing := next((item.id for item in items if item.id not in loaded.samples), None):
        raise InputError(
            f"With the arguments {task.args}, the Inspect task has no sample `{missing}`. Arms must share their samples."
        )
    if task.solver == "own" and arm.fleet.is_one_agent:
        for key in _NEED_THE_AGENT_LOOP:
            if getattr(arm, key):
                raise InputError(
                    f"`{key}` would not reach the Inspect task's own solver. Remove it, or set `task.solver: none`."
                )


def _check_harbor(harbor: HarborTasks, arm: StudySettings, folder: Folder, items: Sequence[Item]) -> None:
    from fleetable.fleets.harbor.verifier import installs_packages  # Reading results needs none of the sandbox's code.

    sandbox = arm.sandbox
    if sandbox.kind not in (AUTO, "docker", "podman"):
        raise InputError(
            f"Harbor's tasks need containers, not `{sandbox.kind}`. Set `sandbox.kind` to docker or podman."
        )
    for key, value in {
        "sandbox.image": sandbox.image,
        "sandbox.snapshots": sandbox.snapshots,
        "workspace": arm.workspace,
    }.items():
        if value:
            raise InputError(f"`{key}` doesn't work with Harbor's tasks, which bring their own containers. Remove it.")
    tasks, set_aside = harbor.read(folder, sandbox.env)
    for item in items:
        if item.id not in tasks:
            raise InputError(
                f"One arm can't run the task {item.id}: {set_aside.get(item.id, 'it is not in its folder')}."
            )
        if len(tasks[item.id].steps) > 1 and not arm.fleet.is_one_agent:
            raise InputError(
                f"The task {item.id} has several steps, which a `{arm.fleet.kind}` fleet can't take. Leave it out with `dataset.where`."
            )
    installing = [item.id for item in items if any(map(installs_packages, tasks[item.id].steps))]
    if installing and not sandbox.network:
        problem = (
            "The tests of %d tasks, such as %s, install packages. Without `sandbox.network` they can give no score."
        )
        folder.once("harbor installs", lambda: log.warning(problem, len(installing), installing[0]))
