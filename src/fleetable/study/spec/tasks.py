"""What a study takes from its `task`, and what it can't combine with one."""

from collections.abc import Sequence

from fleetable.core.errors import InputError, suggest
from fleetable.core.folder import Folder
from fleetable.core.items import Item
from fleetable.core.yamlfile import YamlFile
from fleetable.scoring.task_scores import TaskScorer
from fleetable.study.spec.arms import validate
from fleetable.study.spec.settings import StudySettings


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
    if data.get("model"):
        data["task"] = task.with_defaults(data["task"], data["model"])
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
    arm.task.check_arm(arm, arm.fleet, folder, items)
