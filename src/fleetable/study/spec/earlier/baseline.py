"""The control that a commit has, as the baseline of today's."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from fleetable.core.errors import InputError
from fleetable.core.folder import Folder
from fleetable.core.hashing import digest
from fleetable.core.prompts import using_prompts
from fleetable.core.settings import Settings
from fleetable.core.templates import is_template
from fleetable.core.yamlfile import read_yaml
from fleetable.study.spec.arms import CONTROL, Arm, arm_files, load_arm, validate
from fleetable.study.spec.data.items import read_items, sample_in_order
from fleetable.study.spec.design import Design
from fleetable.study.spec.earlier.arms import measured_as_today
from fleetable.study.spec.earlier.commits import FolderAtCommit
from fleetable.study.spec.lock_file import read_lock
from fleetable.study.spec.settings import StudySettings
from fleetable.study.spec.tasks import fill_in_from_task

_AS_ARMS = "Compare the two in a study of their own, with an arm for each."


class Baseline(NamedTuple):
    arm: Arm
    margin: float | None
    """The commit's margin, if it is in the units of today's metric."""
    changes: list[str]
    """How the measure has changed since the commit, in sentences."""


def read_baseline(design: Design, folder: FolderAtCommit) -> Baseline:
    """Raises an `InputError` if the two sides can't be measured alike."""
    path = folder.root / design.file.path.name
    if not path.is_file():
        raise InputError("the commit doesn't have this study. Gate it once it has been merged.")
    file = read_yaml(path)
    with using_prompts(design.prompts), folder.as_current():
        study = fill_in_from_task(validate(StudySettings, file.data, file), file, folder)
        arm = load_arm(CONTROL, arm_files(folder.root)[CONTROL], study, file, folder)
    _refuse_what_is_shared(design, arm.settings, folder)
    changes = list(_changes_to_the_measure(design, study, folder))
    folder.of_items = {name for item in design.items for name in design.files_of(arm.item_files, item)}
    arm = replace(arm, settings=measured_as_today(arm.settings, design.settings), folder=folder)
    is_same_metric = study.scorers[0].label == design.metric.label
    return Baseline(design.recognise(arm), study.margin if is_same_metric else None, changes)


def _refuse_what_is_shared(design: Design, earlier: StudySettings, folder: Folder) -> None:
    """Some of what agents see is loaded once for all arms. Both sides would get today's, and a change would pass unseen."""
    today = design.arms[CONTROL].settings
    if _task(earlier, folder) != _task(today, design.folder):
        raise InputError(f"its task has changed, which holds the items and the scorers too. {_AS_ARMS}")
    if _examples(earlier, folder) != _examples(today, design.folder):
        problem = "`dataset.examples` has changed, and both sides would be shown today's."
        raise InputError(f"{problem} Compare the two sets as prompts, with an arm for each.")
    for model in earlier.models():
        if _files(model, folder) != _files(model, design.folder):
            raise InputError(f"the file of {model.name} has changed. Give the new model another name.")


def _files(settings: Settings, folder: Folder) -> dict[str, str]:
    return folder.digests(name for name in settings.files() if not is_template(name))


def _task(settings: StudySettings, folder: Folder) -> object:
    task = settings.task
    return task and (_files(task, folder), sorted(digest(row) for row in task.rows(folder, settings)))


def _examples(settings: StudySettings, folder: Folder) -> object:
    dataset = settings.dataset
    if not dataset.examples:
        return None
    has_own_table = dataset.examples.path or dataset.examples.split
    rows = [item.digest for item in read_items(dataset.of_examples(), folder)] if has_own_table else []
    return dataset.examples, rows


def _changes_to_the_measure(design: Design, earlier: StudySettings, folder: Folder) -> Iterator[str]:
    today = design.settings
    if not today.task and (change := _change_to_the_items(design, earlier, folder)):
        yield f"The items have changed ({change}). Both sides ran on today's."
    before, after = (
        [(scorer.plain(), _files(scorer, own)) for scorer in settings.scorers] + [settings.dataset.target]
        for settings, own in ((earlier, folder), (today, design.folder))
    )
    if before != after:
        yield "The scorers have changed. Both sides have today's scores."
    if (frozen := read_lock(folder.root)) and frozen.provenance.prompts != design.prompts:
        yield f"Both sides ran under today's prompt version, {design.prompts}, so that change was not tested."
    if earlier.epochs != today.epochs:
        yield f"`epochs` has changed from {earlier.epochs}. Both sides ran today's {today.epochs}."


def _change_to_the_items(design: Design, earlier: StudySettings, folder: Folder) -> str:
    before, after = (
        {item.id: item.digest for item in sample_in_order(read_items(dataset, own), dataset)}
        for dataset, own in ((earlier.dataset, folder), (design.settings.dataset, design.folder))
    )
    counts = {
        "added": len(after.keys() - before.keys()),
        "removed": len(before.keys() - after.keys()),
        "edited": sum(before[id] != after[id] for id in before.keys() & after.keys()),
    }
    return ", ".join(f"{count:,} {how}" for how, count in counts.items() if count)
