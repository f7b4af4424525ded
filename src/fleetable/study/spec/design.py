"""A study as its files define it now: its settings, arms and items."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple, Self

from sqlalchemy import Connection

from fleetable.access.policy import load_policy
from fleetable.core.errors import InputError, suggest
from fleetable.core.folder import Folder
from fleetable.core.hashing import digest
from fleetable.core.items import Item
from fleetable.core.plugin import installed_plugins
from fleetable.core.prompts import LATEST, using_prompts
from fleetable.core.templates import is_template, render
from fleetable.core.version import __version__
from fleetable.core.yamlfile import YamlFile, read_yaml
from fleetable.journal import location
from fleetable.journal.budget import Budget
from fleetable.journal.provenance import Provenance, read_prompt_version
from fleetable.journal.store import Store
from fleetable.models.settings import ModelSettings
from fleetable.scoring.scorer import Scorer
from fleetable.study.spec import checks
from fleetable.study.spec.arms import CONTROL, Arm, arm_files, check_vary, distinct, load_arm, validate
from fleetable.study.spec.data.examples import shots, with_examples
from fleetable.study.spec.data.images import image_files
from fleetable.study.spec.data.items import read_items, sample_in_order
from fleetable.study.spec.holdout import HOLDOUT, SeenItems
from fleetable.study.spec.identity.arms import KnownArms, record_repriced
from fleetable.study.spec.identity.reads import Reads
from fleetable.study.spec.identity.released import ReleasedRows, record_unwatched_arms
from fleetable.study.spec.identity.rows import RowHistory
from fleetable.study.spec.lock_file import read_lock
from fleetable.study.spec.settings import StudySettings, without_key_names
from fleetable.study.spec.tasks import fill_in_from_task

log = logging.getLogger(__name__)

STUDY_FILES = ("study.yaml", "study.yml")
MAX_TRIALS = 20_000_000
ACROSS_VERSIONS = ":across versions"
UPGRADED = "study"
"""The work for which an upgrade notes its prompt version in the journal, in case the lock is lost."""


def find_study(path: Path) -> Path:
    """The study's file, given that file or its folder."""
    if path.is_file() and path.suffix in (".yaml", ".yml"):
        return path
    for name in STUDY_FILES:
        if (path / name).is_file():
            return path / name
    remedy = _suggest_study(path) or "Name a study's folder, or start one with `fleetable init`."
    raise InputError(f"there is no study.yaml here. {remedy}", path)


def _suggest_study(path: Path) -> str:
    """Name the study that this path lies in, or else those in its folder."""
    for parent in Path(os.path.abspath(path)).parents:
        if any(os.path.isfile(parent / name) for name in STUDY_FILES):
            return f"Did you mean `{parent if path.is_absolute() else os.path.relpath(parent)}`?"
    folder = path if path.is_dir() else path.parent
    studies = [one for one in sorted(folder.glob("*")) if any(os.path.isfile(one / name) for name in STUDY_FILES)]
    return suggest(str(path), map(str, studies))


def frozen_prompt_version(folder: Folder) -> int:
    """The prompt version of the study in a folder: its lock's, or else its journal's, or else the latest."""
    if lock := read_lock(folder.root):
        return lock.provenance.prompts
    if not has_journal(folder):
        return LATEST
    with _reading(folder) as connection:
        return read_prompt_version(connection, UPGRADED) or read_prompt_version(connection) or LATEST


def has_journal(folder: Folder) -> bool:
    """Whether the study may have a journal. It is quicker to ask this than to open an empty one."""
    return folder.state.exists() or bool(os.environ.get(location.VARIABLE))


@contextmanager
def _reading(folder: Folder) -> Iterator[Connection]:
    with closing(Store(folder.state, create=False)) as store, store.connect() as connection:
        yield connection


def _known_arms(folder: Folder) -> KnownArms:
    def read() -> KnownArms:
        if not has_journal(folder):
            return KnownArms(None)
        with _reading(folder) as connection:
            return KnownArms(connection)

    return folder.once("known arms", read)


class ScorerDigest(NamedTuple):
    shared: str
    """The digest of what is the same for all items."""
    item_files: list[str]
    """Templates that name files of each item's own."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Design:
    """`Design.load` reads one from a study's files. It never changes: each variant is a new one."""

    file: YamlFile
    folder: Folder
    settings: StudySettings
    arms: Mapping[str, Arm]
    prompts: int
    """The version of the prompts and built-in tools that this study's models read."""
    holdout: bool = False
    only_items: tuple[Item, ...] | None = None
    """Set in a narrowed design."""
    spans_versions: bool = False
    """Whether it sets arms from the study's past beside today's; see `earlier`."""

    @classmethod
    def load(cls, path: Path, wanted: Sequence[str] = (), *, holdout: bool = False, prompts: int | None = None) -> Self:
        """Read a study. `prompts` stands in for the prompt version that it froze.

        With `wanted`, a fault in another arm's file is only a warning: someone may be writing it just now.
        """
        file = read_yaml(find_study(path))
        folder = Folder(file.path.parent.absolute(), reads_env=True)
        prompts = prompts or frozen_prompt_version(folder)
        with using_prompts(prompts), folder.as_current():
            settings = fill_in_from_task(validate(StudySettings, file.data, file), file, folder)
            check_vary(settings, file)
            if holdout and not settings.dataset.holdout:
                raise InputError("the study has no holdout. Set `dataset.holdout`, such as 0.3.", file.path)
            arms = _load_arms(settings, file, folder, wanted)
        design = cls(file=file, folder=folder, settings=settings, arms=arms, prompts=prompts, holdout=holdout)
        chosen = design.select(wanted)
        design = replace(design, arms=MappingProxyType(_without_orphans(arms, chosen)))
        for arm in chosen:
            design.check_baseline(arm)
            if arm.settings.policy:
                load_policy(arm.settings.policy, folder)
        _ = design.scorer_digests  # a scorer's files are hashed now, before any of them runs
        return design

    def with_budget(self, budget: Budget) -> Self:
        """The study with these caps in place of its own."""
        limits = self.settings.limits.model_copy(update=asdict(budget))
        return replace(self, settings=self.settings.model_copy(update={"limits": limits}))

    def narrowed(self, items: Sequence[Item], arms: Iterable[Arm], *, holdout: bool) -> Self:
        """The study as if it had only these items and arms. `holdout` says whether the items are held-out ones."""
        by_name = MappingProxyType({arm.name: arm for arm in arms})
        return replace(self, only_items=tuple(items), arms=by_name, holdout=holdout)

    @property
    def all_items(self) -> list[Item]:
        return self.folder.once("items", self._load_items)

    def _load_items(self) -> list[Item]:
        dataset = self.settings.dataset
        items = sample_in_order(with_examples(self._rows.items, dataset, self.folder), dataset)
        if dataset.holdout:
            SeenItems(self.settings).release(items, self.folder)
        return items

    @property
    def _rows(self) -> RowHistory:
        return self.folder.once("rows", self._recall_rows)

    def _recall_rows(self) -> RowHistory:
        dataset = self.settings.dataset
        task = self.settings.task
        items = read_items(dataset, self.folder, task.rows(self.folder, self.settings) if task else None)
        rows = RowHistory(
            dataset, items, ReleasedRows(dataset, list(self.arms.values()), items, self._stored_key).versions
        )
        if has_journal(self.folder):
            with _reading(self.folder) as connection:
                rows.recall(connection)
        return rows

    @cached_property
    def _reads(self) -> Reads:
        def read() -> Reads:
            with _reading(self.folder) as connection:
                return Reads(connection)

        return self.folder.once("reads", read)

    def remembering(self) -> Callable[[Connection], None]:
        """A write that lets the journal know today's rows and arms again after an edit. It must precede any trial."""
        rows = self._rows

        def remember(connection: Connection) -> None:
            record_unwatched_arms(connection)
            record_repriced(connection, self.arms.values())
            rows.record(connection)

        return remember

    @cached_property
    def items(self) -> list[Item]:
        """The items in use: the holdout if it was asked for, and otherwise all but the holdout."""
        if self.only_items is not None:
            return list(self.only_items)
        items = [item for item in self.all_items if item.held_out == self.holdout]
        if not items:
            problem = "`dataset.holdout` leaves one side with no items."
            if self.holdout:
                problem += " An item whose input was ever run outside the holdout is not held out."
            raise InputError(f"{problem} Change it, or add items.", self.file.path)
        return items

    @property
    def track(self) -> str:
        """The suffix of the version under which its runs are recorded, so that each kind has a history of its own."""
        if self.spans_versions:
            return ACROSS_VERSIONS
        return HOLDOUT if self.holdout else ""

    @property
    def metric(self) -> Scorer:
        return self.settings.scorers[0]

    @property
    def budget(self) -> Budget:
        return Budget.of(self.settings.limits)

    def arm(self, name: str) -> Arm:
        """The arm of this name, or of this file."""
        if name.endswith((".yaml", ".yml")):
            name = Path(name).stem
        if name not in self.arms:
            raise InputError(f"there is no arm `{name}`. {suggest(name, self.arms)}", self.file.path.parent / "arms")
        return self.arms[name]

    def read_arm(self, name: str, path: Path, folder: Folder | None = None) -> Arm:
        """Read an arm's file as this study would. The arm does not join `arms`."""
        folder = folder or self.folder
        with using_prompts(self.prompts), folder.as_current():
            return self.recognise(load_arm(name, path, self.settings, self.file, folder))

    def recognise(self, arm: Arm) -> Arm:
        """The arm under the id by which the journal knows it."""
        return _known_arms(self.folder).recognise(arm)

    def baseline(self, arm: Arm) -> Arm | None:
        """The arm that this one is compared with. One that names itself, as the control does, has none."""
        return None if arm.notes.baseline == arm.name else self.arms[arm.notes.baseline]

    def check_baseline(self, arm: Arm) -> None:
        """Refuse a `baseline` that an arm's file may not name."""
        name = arm.notes.baseline
        if arm.name == CONTROL and name == CONTROL:
            return
        if arm.name == CONTROL or name == arm.name or name not in self.arms:
            others = [] if arm.name == CONTROL else [other for other in self.arms if other != arm.name]
            problem = f"`baseline`: the arm {arm.name} can't be compared with `{name}`. {suggest(name, others)}"
            raise InputError(problem, self.file.path.parent / "arms" / f"{arm.name}.yaml")

    @property
    def shares_steps(self) -> bool:
        return self.settings.pairing == "shared"

    def source(self, arm: Arm) -> Arm | None:
        """The arm whose recorded replies this one takes, if any."""
        return next(iter(self.sources(arm)), None)

    def sources(self, arm: Arm) -> list[Arm]:
        """An arm's source, then that one's, and so on. Arms whose baselines lead round in a circle have none."""
        found: list[Arm] = []
        last = self._first_with_id.get(arm.id, arm)
        while self.shares_steps and (baseline := self.arms.get(last.notes.baseline)):
            if baseline.id == last.id or baseline.notes.replicate != last.notes.replicate:
                break
            last = self._first_with_id[baseline.id]
            if last.id == arm.id:
                return []
            if last in found:
                return found[: found.index(last) + 1]
            found.append(last)
        return found

    @cached_property
    def _first_with_id(self) -> dict[str, Arm]:
        return {arm.id: arm for arm in distinct(self.arms.values())}

    def select(self, names: Sequence[str]) -> list[Arm]:
        """These arms with the control and their baselines, or all arms if no name is given."""
        chosen = {name for arm in map(self.arm, names) for name in (arm.name, arm.notes.baseline, CONTROL)}
        chosen |= {source.name for arm in map(self.arm, names) for source in self.sources(arm)}
        return [arm for arm in self.arms.values() if not names or arm.name in chosen]

    def provenance(self, *arms: Arm) -> Provenance:
        """The versions of the code that these arms run with now."""

        def find() -> Provenance:
            plugins = installed_plugins(*(arm.settings for arm in arms))
            versions = {plugin.distribution: plugin.version for plugin in plugins}
            for task in filter(None, (arm.settings.task for arm in arms)):
                versions |= task.versions()
            return Provenance.of(__version__, self.prompts, versions)

        return self.folder.once(("provenance", *(arm.id for arm in arms)), find)

    def row_key(self, arm: Arm, item: Item) -> str:
        """The row's digest, or an earlier one under which this arm's trials read the same cells."""
        return self._reads.row_key(arm, item) if item.earlier else item.digest

    def item_key(self, arm: Arm, item: Item) -> str:
        key = self._stored_key(arm, item, self.row_key(arm, item))
        dataset = arm.settings.dataset
        if not item.examples or dataset.shots == 0:
            return key
        # Items that have the same first example have the same examples.
        shown = self.folder.once(("shots", arm.id, item.examples[0].digest), lambda: digest(shots(dataset, item)))
        return digest(key, shown)

    def _stored_key(self, arm: Arm, item: Item, row_key: str) -> str:
        key = digest(row_key, self.files_of(arm.item_files, item)) if arm.item_files else row_key
        dataset = arm.settings.dataset
        images = image_files(dataset, item.row)
        for example in item.examples[: dataset.shots]:
            images += image_files(dataset, example.row)
        return digest(key, self.folder.digests(images)) if images else key

    def trial_id(self, arm: Arm, item: Item, epoch: int) -> str:
        return arm.trial_id(self.item_key(arm, item), epoch)

    def scorer_key(self, scorer: Scorer, item: Item, rival: Arm | None = None) -> str:
        """The digest of all that can change this scorer's score of a given trial.

        A pairwise judge has a score for each `rival`, which by default is the control.
        """
        key = self.scorer_digests[scorer.label]
        found = digest(key.shared, self.files_of(key.item_files, item)) if key.item_files else key.shared
        if rival and rival.id != self.arms[CONTROL].id:
            found = digest(found, rival.id)
        if scorer.needs_rival and item.examples:  # the rival may have run again with other examples
            found = digest(found, self.item_key(rival or self.arms[CONTROL], item))
        if not item.earlier:
            return found
        if scorer.needs_rival and (rival_row := self.row_key(rival or self.arms[CONTROL], item)) != item.origin:
            found = digest(found, rival_row)
        return self._reads.scorer_key(found, self.scored_columns, item)

    @cached_property
    def scored_columns(self) -> frozenset[str]:
        """The folded columns that any scorer may have read with no record: those of the task and the target."""
        dataset = self.arms[CONTROL].settings.dataset
        return dataset.prompt_columns | dataset.target_columns

    def scorer_keys(self, arm: Arm, item: Item) -> dict[str, str]:
        """The key of each of a trial's scores, by the scorer's name. A pairwise one is that against the baseline."""
        return {
            scorer.label: self.scorer_key(scorer, item, self.rivals(scorer, arm)[0] if scorer.needs_rival else None)
            for scorer in self.settings.scorers
        }

    def rivals(self, scorer: Scorer, arm: Arm) -> list[Arm]:
        """The arms that a pairwise judge sets this one against, with its baseline first.

        The control meets only itself. With `rank`, each other pair of arms meets once.
        """
        if not scorer.needs_rival:
            return []
        baseline = self.arms.get(arm.notes.baseline, self.arms[CONTROL])
        if not scorer.ranks_all_arms or arm.name == CONTROL:
            return [baseline]
        earlier = [other for other in self.arms.values() if other.name == CONTROL or other.name < arm.name]
        return [baseline, *(other for other in earlier if other is not baseline and other.notes.baseline != arm.name)]

    def files_of(self, templates: Iterable[str], item: Item) -> dict[str, str]:
        """The digest of each file that these templates name for an item."""
        return self.folder.digests(render(template, item.row) for template in templates)

    @cached_property
    def scorer_digests(self) -> dict[str, ScorerDigest]:
        """The part of each scorer's key that needs no item, by the scorer's name."""
        return {scorer.label: self._key_of(scorer.essence()) for scorer in self.settings.scorers}

    def _key_of(self, scorer: Scorer) -> ScorerDigest:
        dataset = self.settings.dataset
        files = self.folder.digests(name for name in scorer.files() if not is_template(name))
        parts: list[object] = [without_key_names(scorer.plain()), files, dataset.target, dataset.choices]
        if scorer.needs_rival:
            parts.append(self.arms[CONTROL].id)
        # After an upgrade a judge scores again. Where its request is unchanged, it reads its recorded reply.
        if self.prompts > 1 and any(isinstance(part, ModelSettings) for part in scorer.parts()):
            parts.append({"prompts": self.prompts})
        return ScorerDigest(digest(*parts), list(filter(is_template, scorer.files())))

    def check(self, arms: Sequence[Arm]) -> None:
        """Find every fault that can be found without a model. This runs the study's own code."""
        self.check_size(arms)
        self.check_margin(self.settings.margin, self.metric.scale)
        with using_prompts(self.prompts):
            checks.check_study(self.settings, self.folder, [arm for arm in arms if arm.can_run], self.items)

    def check_size(self, arms: Sized) -> None:
        trials = len(self.items) * self.settings.epochs * len(arms)
        if trials > MAX_TRIALS:
            raise InputError(
                f"{trials:,} trials are past the limit of {MAX_TRIALS:,}. Set `dataset.limit`.", self.file.path
            )

    def check_margin(self, margin: float | None, scale: tuple[float, float] | None) -> None:
        """Refuse a margin that spans the metric's whole scale, under which any two arms would be equivalent."""
        if margin is None or scale is None or margin < scale[1] - scale[0]:
            return
        problem = f"a `margin` of {margin:g} spans all scores of {self.metric.label}, {scale[0]:g} to {scale[1]:g}."
        remedy = "Give it in the scores' own units."
        if scale == (0, 1):
            remedy += f" For {margin:g} percentage points, write {margin / 100:g}."
        if self.metric.scale is None:
            remedy += " If scores can go beyond that, give the scorer a `range`."
        raise InputError(f"{problem} {remedy}", self.file.path)


def _load_arms(study: StudySettings, file: YamlFile, folder: Folder, wanted: Sequence[str]) -> dict[str, Arm]:
    arms, known = {}, _known_arms(folder)
    for name, path in arm_files(file.path.parent).items():
        try:
            arms[name] = known.recognise(load_arm(name, path, study, file, folder))
        except InputError as error:
            if not wanted or name in (CONTROL, *wanted):
                raise
            log.warning("Skipping the arm %s: %s", name, error)
    return arms


def _without_orphans(arms: dict[str, Arm], chosen: Sequence[Arm]) -> dict[str, Arm]:
    """Leave out each arm that was not chosen and whose baseline is missing, or is itself left out."""
    kept = dict(arms)
    while orphans := [arm for arm in kept.values() if arm not in chosen and arm.notes.baseline not in kept]:
        for arm in orphans:
            log.warning("Skipping the arm %s: there is no baseline `%s`.", arm.name, arm.notes.baseline)
            del kept[arm.name]
    return kept
