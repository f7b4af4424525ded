"""What a study takes from its Inspect task, and what it can't combine with one."""

from collections.abc import Sequence

from fleetable.core.errors import InputError, suggest
from fleetable.core.folder import Folder
from fleetable.core.items import Item
from fleetable.core.yamlfile import YamlFile
from fleetable.fleets.inspect_tasks.settings import DEFAULT_ROLE
from fleetable.scoring.inspect_scores import InspectScore
from fleetable.study.spec.arms import validate
from fleetable.study.spec.settings import StudySettings

_NEED_THE_AGENT_LOOP = ("tools", "skills", "knowledge", "policy", "auto", "elevation", "environment")


def fill_in_from_task(settings: StudySettings, file: YamlFile, folder: Folder) -> StudySettings:
    """Add to the file's data what it leaves to the task: its scorers and epochs, and one model for its other roles."""
    if settings.task is None:
        return settings
    loaded, data = settings.task.load(folder), file.data
    if not data.get("scorers"):
        if not loaded.scorer_names:
            raise file.error(("task",), "this Inspect task has no scorer. Give the study `scorers` of its own.")
        data["scorers"] = [{"kind": "inspect", "scorer": name} for name in loaded.scorer_names]
    if not data.get("epochs"):
        data["epochs"] = loaded.task.epochs or 1
    if data.get("model"):  # A grader or a simulated user stays the same when an arm changes the model.
        data["task"] = data["task"] | {"models": {DEFAULT_ROLE: data["model"]} | (data["task"].get("models") or {})}
    return validate(StudySettings, data, file)


def check_task(arm: StudySettings, folder: Folder, items: Sequence[Item]) -> None:
    if arm.task is None:
        return
    loaded = arm.task.load(folder)
    from fleetable.fleets.inspect_tasks.translation import check_config  # It needs Inspect, which `load` has found.

    check_config(loaded.task.config, arm.task.ignore)
    if missing := next((item.id for item in items if item.id not in loaded.samples), None):
        raise InputError(
            f"With the arguments {arm.task.args}, the Inspect task has no sample `{missing}`. Arms must share their samples."
        )
    for scorer in arm.scorers:
        if isinstance(scorer, InspectScore) and scorer.scorer and scorer.scorer not in loaded.scorer_names:
            hint = suggest(scorer.scorer, loaded.scorer_names)
            raise InputError(f"With the arguments {arm.task.args}, the Inspect task has no scorer `{scorer.scorer}`. {hint}")
    for key in ("followups", "stop_on"):
        if getattr(arm, key):
            raise InputError(f"`{key}` doesn't work with an Inspect task, which runs its own conversation. Remove it.")
    if arm.task.solver == "own" and arm.fleet.is_one_agent:
        for key in _NEED_THE_AGENT_LOOP:
            if getattr(arm, key, None):
                raise InputError(
                    f"`{key}` would not reach the Inspect task's own solver. Remove it, or set `task.solver: none`."
                )
