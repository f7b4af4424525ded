"""A study as its files define it now: settings, arms and items, all checked."""

import logging
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from fleetable.access.policy import load_policy
from fleetable.access.settings import PRESETS
from fleetable.agent.tools.gate import by_name
from fleetable.core.errors import InputError, suggest
from fleetable.core.folder import Folder
from fleetable.core.hashing import digest
from fleetable.core.items import Item
from fleetable.core.templates import is_template, render
from fleetable.core.yamlfile import read_yaml
from fleetable.scoring.scorer import Scorer
from fleetable.study.spec.arms import CONTROL, Arm, arm_files, check_vary, load_arm, validate
from fleetable.study.spec.data.items import load_items, source_name
from fleetable.study.spec.data.prompts import opening
from fleetable.study.spec.data.settings import HUB, DatasetSettings
from fleetable.study.spec.settings import StudySettings, without_key_names

log = logging.getLogger(__name__)

MAX_TRIALS = 20_000_000


def find_study(path: Path) -> Path:
    if path.is_file() and path.suffix in (".yaml", ".yml"):
        return path
    for name in ("study.yaml", "study.yml"):
        if (path / name).is_file():
            return path / name
    raise InputError("there is no study.yaml here. Name a study's folder, or start one with `fleetable init`.", path)


class Design:
    def __init__(self, path: Path, wanted: Sequence[str] = (), *, holdout: bool = False) -> None:
        """With `wanted`, a fault in another arm's file is only a warning: someone may be writing it just now."""
        self.file = read_yaml(find_study(path))
        self.folder = Folder(self.file.path.parent.absolute())
        self.settings = validate(StudySettings, self.file.data, self.file)
        check_vary(self.settings, self.file)
        self.holdout = holdout
        if holdout and not self.settings.dataset.holdout:
            raise InputError("the study has no holdout. Set `dataset.holdout`, such as 0.3.", self.file.path)
        self.arms: dict[str, Arm] = {}
        for name, file in arm_files(self.file.path.parent).items():
            try:
                self.arms[name] = load_arm(name, file, self.settings, self.file, self.folder)
            except InputError as error:
                if not wanted or name in (CONTROL, *wanted):
                    raise
                log.warning("Skipping the arm %s: %s", name, error)
        chosen = self.select(wanted)
        while orphan := next(
            (arm for arm in self.arms.values() if arm not in chosen and arm.notes.baseline not in self.arms), None
        ):
            log.warning(
                "Skipping the arm %s: there is no baseline `%s`.",
                self.arms.pop(orphan.name).name,
                orphan.notes.baseline,
            )
        for arm in chosen:
            self.baseline(arm)
            if arm.settings.policy:
                load_policy(arm.settings.policy, self.folder)
        self._scorer_keys = {scorer.label: self._key_of(scorer) for scorer in self.settings.scorers}

    @cached_property
    def all_items(self) -> list[Item]:
        return load_items(self.settings.dataset, self.folder)

    @cached_property
    def items(self) -> list[Item]:
        """Those in use: the holdout if it was asked for, and otherwise all but the holdout."""
        if not (items := [item for item in self.all_items if item.held_out == self.holdout]):
            raise InputError(
                "`dataset.holdout` leaves one side with no items. Change it, or add items.", self.file.path
            )
        return items

    @property
    def metric(self) -> Scorer:
        return self.settings.scorers[0]

    def arm(self, name: str) -> Arm:
        name = Path(name).stem if name.endswith((".yaml", ".yml")) else name
        if name not in self.arms:
            raise InputError(f"there is no arm `{name}`. {suggest(name, self.arms)}", self.file.path.parent / "arms")
        return self.arms[name]

    def baseline(self, arm: Arm) -> Arm | None:
        name = arm.notes.baseline
        if name not in self.arms or (name == arm.name) != (arm.name == CONTROL):
            others = [] if arm.name == CONTROL else [other for other in self.arms if other != arm.name]
            problem = f"`baseline`: the arm {arm.name} can't be compared with `{name}`. {suggest(name, others)}"
            raise InputError(problem, self.file.path.parent / "arms" / f"{arm.name}.yaml")
        return None if arm.name == CONTROL else self.arms[name]

    def select(self, names: Sequence[str]) -> list[Arm]:
        """These arms with the control and their baselines, or all arms."""
        chosen = {name for arm in map(self.arm, names) for name in (arm.name, arm.notes.baseline, CONTROL)}
        return [arm for arm in self.arms.values() if not names or arm.name in chosen]

    def item_key(self, arm: Arm, item: Item) -> str:
        return digest(item.digest, self.files_of(arm.item_files, item)) if arm.item_files else item.digest

    def trial_id(self, arm: Arm, item: Item, epoch: int) -> str:
        return digest(arm.id, self.item_key(arm, item), epoch)

    def scorer_key(self, scorer: Scorer, item: Item) -> str:
        key, templates = self._scorer_keys[scorer.label]
        return digest(key, self.files_of(templates, item)) if templates else key

    def files_of(self, templates: Iterable[str], item: Item) -> dict[str, str]:
        return self.folder.digests(render(template, item.row) for template in templates)

    def _key_of(self, scorer: Scorer) -> tuple[str, list[str]]:
        scorer, dataset = scorer.essence(), self.settings.dataset
        files = self.folder.digests(name for name in scorer.files() if not is_template(name))
        rival = [self.arms[CONTROL].id] * scorer.needs_rival
        return digest(without_key_names(scorer.plain()), files, dataset.target, dataset.choices, *rival), list(
            filter(is_template, scorer.files())
        )

    def check(self, arms: Sequence[Arm]) -> None:
        """Find every fault that can be found without a model. This runs the study's own code."""
        if (trials := len(self.items) * self.settings.epochs * len(arms)) > MAX_TRIALS:
            raise InputError(
                f"{trials:,} trials are past the limit of {MAX_TRIALS:,}. Set `dataset.limit`.", self.file.path
            )
        for scorer in self.settings.scorers:
            scorer.prepare(self.folder)
        for arm in arms:
            settings = arm.settings
            by_name([tool for source in settings.tools for tool in source.check(self.folder, settings)])
            settings.context.check(self.folder)
            if settings.auto:
                settings.auto.prepare(self.folder)
            settings.fleet.prepare(self.folder, settings)
            settings.system_text(self.folder)
        self._check_policies(arms)
        datasets = {digest(arm.settings.dataset.plain()): arm.settings.dataset for arm in arms}
        templates = {text for arm in arms for part in arm.settings.parts() for text in part.templates()}
        templates |= {text for arm in arms for text in arm.settings.followups if isinstance(text, str)}
        shown = {
            name
            for arm in arms
            for name in (arm.settings.workspace, arm.settings.corpus, *arm.settings.sandbox.mounts.values())
        }
        self._check_hidden(name for name in shown if not is_template(name))
        sources = {str(source): source for arm in arms for source in arm.settings.tools}.values()
        for item in self.items:
            try:
                self._check_item(item, datasets.values(), templates)
                for source in sources:
                    source.check_row(item.row)
                self._check_hidden(render(name, item.row) for name in shown if is_template(name))
            except InputError as error:
                raise InputError(str(error), source_name(self.settings.dataset, self.folder), item.line) from None

    def _check_policies(self, arms: Sequence[Arm]) -> None:
        """A misspelt tool in a `forbid` would forbid nothing."""
        names = {arm.settings.policy for arm in arms} - {"", *PRESETS}
        known = [source.check(self.folder, arm.settings) for arm in arms for source in arm.settings.tools if names]
        for name in names if all(known) else ():  # a server's tools are not known yet
            load_policy(name, self.folder).warn_of_unknown_tools({tool.spec.name for tools in known for tool in tools})

    def _check_item(self, item: Item, datasets: Iterable[DatasetSettings], templates: Iterable[str]) -> None:
        for dataset in datasets:
            for column in dataset.columns():
                if item.row.get(column, ...) is ...:
                    raise InputError(f"there is no column `{column}`. {suggest(column, item.row)}")
            opening(dataset, item.row)
        for template in templates:
            render(template, item.row)
        for scorer in self.settings.scorers:
            scorer.check(item)

    def _check_hidden(self, names: Iterable[str]) -> None:
        """Agents must not be shown the targets or the journal."""
        tables = filter(None, (self.settings.dataset.path, self.settings.dataset.join))
        secret = [self.folder.state, *(self.folder.root / name for name in tables if not name.startswith(HUB))]
        for name in filter(None, names):
            if any(path.resolve().is_relative_to(self.folder.path(name).resolve()) for path in secret):
                raise InputError(
                    f"agents would see the targets or the journal through `{name}`. Name a folder without them."
                )
