"""The faults in a study that can be found without a model."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from fleetable.access.policy import load_policy
from fleetable.access.settings import PRESETS
from fleetable.agent.tools.tool import by_name
from fleetable.core.errors import InputError, suggest
from fleetable.core.folder import Folder
from fleetable.core.hashing import digest
from fleetable.core.items import Example, Item
from fleetable.core.messages import Message
from fleetable.core.tables.rows import suggest_column
from fleetable.core.templates import is_template, render
from fleetable.judge.judge import Judge
from fleetable.models.settings import ModelSettings
from fleetable.models.vision import refuse_if_blind
from fleetable.study.spec.arms import Arm
from fleetable.study.spec.data.prompts import opening
from fleetable.study.spec.data.settings import DatasetSettings
from fleetable.study.spec.data.sources import data_paths
from fleetable.study.spec.settings import StudySettings
from fleetable.study.spec.tasks import check_task

log = logging.getLogger(__name__)

_IMAGE_AS_TEXT = re.compile(r'data:image/[a-z]+;base64,[\w+/]{40}|"type": ?"(input_)?image(_url)?"|"bytes":"[\w+/]{40}')


def check_study(study: StudySettings, folder: Folder, arms: Sequence[Arm], items: Sequence[Item]) -> None:
    folder.trust()  # Only the commands that run a study check it, so its user has asked for its code to run.
    for scorer in study.scorers:
        scorer.prepare(folder)
    for arm in arms:
        check_task(arm.settings, arm.folder or folder, items)
        _check_arm(arm.settings, arm.folder or folder)
        _check_columns(arm, items)
        if arm.folder:  # an earlier commit has its agents' files, but not today's scorers'
            earlier = arm.settings.model_copy(update={"scorers": []})
            _check_policies([earlier], arm.folder)
            _check_items(earlier, arm.folder, [earlier], items)
    todays = [arm.settings for arm in arms if not arm.folder]
    _check_policies(todays, folder)
    _check_items(study, folder, todays, items)


def _check_arm(arm: StudySettings, folder: Folder) -> None:
    by_name([tool for source in arm.tool_sources for tool in source.check(folder, arm)])
    arm.context.check(folder)
    if arm.auto:
        arm.auto.prepare(folder)
    arm.fleet.prepare(folder, arm)
    arm.system_text(folder)


def _check_columns(arm: Arm, items: Sequence[Item]) -> None:
    """A column that no row has is the arm's fault, and not that of the first row to be checked."""
    for column in arm.settings.dataset.columns():
        if items and all(item.row.get(column, ...) is ... for item in items):
            remedy = suggest_column(column, items[0].row)
            raise InputError(
                f"there is no column `{column}`, which the arm {arm.name} reads. {remedy}", items[0].source
            )


def _check_policies(arms: Sequence[StudySettings], folder: Folder) -> None:
    """Warn of a misspelt tool in a policy, since a `forbid` of it would forbid nothing."""
    policies = {arm.policy for arm in arms} - {"", *PRESETS}
    if not policies:
        return
    tools_by_source = [source.check(folder, arm) for arm in arms for source in arm.tool_sources]
    if not all(tools_by_source):  # a server's tools are not known yet
        return
    names = {tool.spec.name for tools in tools_by_source for tool in tools}
    for policy in policies:
        load_policy(policy, folder).warn_of_unknown_tools(names)


def _check_items(study: StudySettings, folder: Folder, arms: Sequence[StudySettings], items: Sequence[Item]) -> None:
    """What several arms share is checked once for each item."""
    datasets = {digest(arm.dataset.plain()): arm.dataset for arm in arms}
    columns = dict.fromkeys(column for dataset in datasets.values() for column in dataset.columns())
    sources = {str(source): source for arm in arms for source in arm.tools}.values()
    templates = {text for arm in arms for part in arm.parts() for text in part.templates()}
    templates |= {text for arm in arms for text in arm.followups if isinstance(text, str)}
    shown = {name for arm in arms for name in (arm.workspace, arm.corpus, *arm.sandbox.mounts.values())}
    shown_by_item = set(filter(is_template, shown))
    _check_no_secret_is_shown(study, folder, shown - shown_by_item)
    judges = {part.pin(folder): part for arm in arms for part in arm.parts() if isinstance(part, Judge)}.values()
    images = _ImageCheck(study, arms)
    for examples in {id(item.examples): item.examples for item in items}.values():
        _check_examples(datasets.values(), examples)
    for item in items:
        try:
            _check_row_has(columns, item)
            for key, dataset in datasets.items():
                images.check(key, opening(dataset, item.row))
            for template in templates:
                render(template, item.row)
            for scorer in study.scorers:
                scorer.check(item)
            for judge in judges:
                judge.check_row(item.row, folder)
            for source in sources:
                source.check_row(item.row)
            if shown_by_item:
                _check_no_secret_is_shown(study, folder, (render(name, item.row) for name in shown_by_item))
        except InputError as error:
            raise InputError(str(error), item.source, item.line) from None


class _ImageCheck:
    """Finds the images that a model would not be shown as images."""

    def __init__(self, study: StudySettings, arms: Sequence[StudySettings]) -> None:
        judges = [model for scorer in study.scorers if isinstance(scorer, Judge) for model in scorer.models]
        self._readers = defaultdict[str, list[ModelSettings]](lambda: list(judges))
        for arm in arms:
            self._readers[digest(arm.dataset.plain())] += filter(None, [arm.model])
        self._has_warned = False

    def check(self, dataset_key: str, messages: Sequence[Message]) -> None:
        for message in messages:
            if message.images:
                for model in self._readers.pop(dataset_key, ()):
                    refuse_if_blind(model)
            if not self._has_warned and _IMAGE_AS_TEXT.search(message.content):
                self._has_warned = True
                log.warning(
                    "An item's prompt holds an image as text, which no model can see. Name its column in "
                    "`dataset.images`. Content parts in `input` need `fleetable freeze --upgrade` in an older study."
                )


def _check_examples(datasets: Iterable[DatasetSettings], examples: Sequence[Example]) -> None:
    for dataset in datasets:
        for example in examples[: dataset.shots]:
            try:
                opening(dataset, example.row)
            except (InputError, KeyError) as error:
                raise InputError(f"One of `dataset.examples` can't be shown as an item is: {error}") from None


def _check_row_has(columns: Iterable[str], item: Item) -> None:
    for column in columns:
        if item.row.get(column, ...) is ...:
            raise InputError(f"there is no column `{column}`. {suggest(column, item.row)}")


def _check_no_secret_is_shown(study: StudySettings, folder: Folder, shown: Iterable[str]) -> None:
    """Agents must not be shown the targets or the journal."""
    secrets = [folder.state, *folder.once("data paths", lambda: data_paths(study.dataset, folder))]
    for name in filter(None, shown):
        if any(path.resolve().is_relative_to(folder.path(name).resolve()) for path in secrets):
            raise InputError(
                f"agents would see the targets or the journal through `{name}`. Name a folder without them."
            )
