"""`gate --against`: run what is missing of today's control and of a commit's, and give the evidence on the two."""

import logging
import re
import time
from collections.abc import Collection
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fleetable.core.errors import InputError
from fleetable.core.threads import call
from fleetable.journal.budget import Cost
from fleetable.journal.marks import put_marks, read_marks
from fleetable.journal.store import Store
from fleetable.study.analysis.evidence import OUT_OF_DATE, Evidence
from fleetable.study.analysis.gate import check_allowed, choose_margin
from fleetable.study.analysis.records import Threat
from fleetable.study.analysis.threats import DAY, out_of_date
from fleetable.study.run import runner
from fleetable.study.run.progress import Progress, Watcher
from fleetable.study.run.unseen_changes import changes_to_items, unnamed_changes, unseen_change
from fleetable.study.spec.arms import CONTROL, REFRESHED, Arm, distinct
from fleetable.study.spec.design import Design
from fleetable.study.spec.earlier.arms import placed, spanning
from fleetable.study.spec.earlier.baseline import Baseline, read_baseline
from fleetable.study.spec.earlier.commits import Commit, FolderAtCommit
from fleetable.study.spec.reading import reading

log = logging.getLogger(__name__)


class Against(NamedTuple):
    """Today's control has the commit's as its baseline in `evidence`."""

    evidence: Evidence
    commit: str
    margin: float
    threats: list[Threat]
    """The threats that only the repository shows."""
    notes: list[str]
    spent: Cost
    """What this command paid, with any judges."""
    unnamed: list[str]
    """The files that have changed since the commit and are no part of the study."""


async def run_against(
    path: Path, ref: str, margin: float | None = None, allow: Collection[str] = (), watch: Watcher | None = None
) -> Against:
    """Neither the lock nor the work tree is written. By default, the margin is the smaller of the two studies'."""
    check_allowed(allow)
    today = Design.load(path, [CONTROL])
    commit = Commit(today.folder.root, ref)
    today.folder.code.opened.watch_all_of(commit.repository)
    name = commit.id[:8] if ref == CONTROL or re.fullmatch("[0-9a-f]{9,}", ref) else ref
    today.check([today.arms[CONTROL]])
    with commit.checked_out(today.folder) as folder:
        baseline = _checked_baseline(today, folder, name)
        notes = list(baseline.changes)
        if count := len(changes_to_items(today, commit)):
            notes.append(f"Files of single items have changed ({count:,}). Both sides ran on today's.")
        if margin is None and baseline.margin and baseline.margin < (today.settings.margin or np.inf):
            margin = baseline.margin
            notes.append(f"The margin is that of {name}, since a change can't loosen its own gate.")
        margin = choose_margin(today, margin)
        sides = _Sides(today, baseline.arm, commit, folder, allow, watch)
        evidence = await sides.run(name)
        unnamed = [str(file.relative_to(commit.repository)) for file in unnamed_changes(today, commit)]
        return Against(evidence, commit.id, margin, sides.threats, notes + sides.notes, sides.spent, unnamed)


def _checked_baseline(today: Design, folder: FolderAtCommit, name: str) -> Baseline:
    try:
        baseline = read_baseline(today, folder)
        today.check([baseline.arm])
    except InputError as error:
        problem = str(error).replace(str(folder.tree.parent) + "/", "")
        raise InputError(f"The control at {name} can't be the baseline: {problem}") from None
    return baseline


class _Sides:
    """Runs the two sides, and runs one afresh where its recorded trials are out of date. Those stay in the journal."""

    def __init__(
        self,
        today: Design,
        baseline: Arm,
        commit: Commit,
        folder: FolderAtCommit,
        allow: Collection[str],
        watch: Watcher | None,
    ) -> None:
        self.threats: list[Threat] = []
        self.notes: list[str] = []
        self.spent = Cost()
        self._today = today
        self._baseline = baseline
        self._commit = commit
        self._folder = folder
        self._allow = allow
        self._watch = watch

    async def run(self, name: str) -> Evidence:
        """`name` is what to call the baseline."""
        arms = {name: placed(self._baseline, name), CONTROL: placed(self._today.arms[CONTROL], CONTROL, name)}
        design = self._design(arms)
        self._refuse_unseen_changes(design, {})
        if "stale" not in self._allow and (old := _would_be_stale(await call(Evidence, design))):
            self._refresh(arms[old], "were more than a day old")
        evidence = await self._run_missing(arms)
        codes = {threat.code for threat in evidence.metric.find_threats(CONTROL, name)}
        if causes := sorted(codes.intersection(OUT_OF_DATE).difference(self._allow)):
            for side in out_of_date(evidence.results[CONTROL], evidence.results[name]):
                self._refresh(arms[side.arm.name], f"were out of date ({', '.join(causes)})")
            evidence = await self._run_missing(arms)
        return evidence

    async def _run_missing(self, arms: dict[str, Arm]) -> Evidence:
        design, before = self._design(arms), self.spent

        def watch(progress: Progress) -> None:
            self.spent = before.plus(progress.spent)
            if self._watch:
                self._watch(progress)

        # Of two sides that share their trials, the first runs them. That must be today's, whose files are watched.
        sides = sorted(design.arms.values(), key=lambda arm: arm.name != CONTROL)
        await runner.run(design, sides, runner.RunOptions(retry=True, watch=watch))
        self._refuse_unseen_changes(design, arms)
        return await call(Evidence, design)

    def _design(self, arms: dict[str, Arm]) -> Design:
        """The design in which each side has its latest trials."""
        with reading(self._today) as connection:
            counts = read_marks(connection, REFRESHED)
        return spanning(self._today, (self._latest(arm, counts.get(arm.id)) for arm in arms.values()))

    def _latest(self, arm: Arm, count: int | None) -> Arm:
        if not count:
            return arm
        return self._today.recognise(replace(arm, identity=arm.identity | {REFRESHED: count}, known_as=""))

    def _refresh(self, arm: Arm, reason: str) -> None:
        self._set_aside(arm)
        self.notes.append(f"The recorded trials of {arm.name} {reason}, so it ran afresh.")
        log.info("The recorded trials of %s %s, so it runs afresh.", arm.name, reason)

    def _set_aside(self, arm: Arm) -> None:
        with closing(Store(self._today.folder.state)) as store:
            store.write(
                lambda connection: put_marks(
                    connection, REFRESHED, {arm.id: read_marks(connection, REFRESHED).get(arm.id, 0) + 1}
                )
            )

    def _refuse_unseen_changes(self, design: Design, ran: dict[str, Arm]) -> None:
        """The trials of arms that `ran` may rest on the wrong side's file, so no later gate may reuse them."""
        threat = unseen_change(design, self._commit, self._folder)
        self.threats = [threat] if threat else []
        if threat and threat.code not in self._allow:
            for arm in distinct(ran.values()):
                self._set_aside(arm)
            raise InputError(f"{threat.text} {threat.remedy} If it can't change a trial, give `--allow {threat.code}`.")


def _would_be_stale(evidence: Evidence) -> str | None:
    """The side whose trials would mostly be more than a day older than those that the other has yet to run."""
    first, second = evidence.results.values()
    for old, new in ((first, second), (second, first)):
        is_far = ~new.ended & (old.end_times < time.time() - DAY)
        if 2 * is_far.sum() > is_far.size:
            return old.arm.name
    return None
