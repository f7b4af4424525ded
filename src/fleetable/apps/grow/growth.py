"""Growing a harness (arXiv 2609.26760): trace failures, let an optimiser edit, and keep what passes the gate."""

import logging
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from fleetable.agent.trial import MAIN
from fleetable.apps.grow import optimiser, outputs
from fleetable.apps.grow.cheats import Cheats
from fleetable.apps.grow.contest import Contest
from fleetable.apps.grow.edit import Rejected, apply_edit
from fleetable.apps.grow.optimiser import Case
from fleetable.apps.grow.split import split
from fleetable.apps.grow.trials import Trials, figures, sign_of
from fleetable.apps.grow.versions import FORMAT, Status, Version, current_version, load_versions, put_version
from fleetable.core.errors import InputError, Stopped
from fleetable.core.hashing import digest
from fleetable.core.messages import as_text
from fleetable.core.prompts import clip, prompt_version
from fleetable.fleets.harness.fleet import Harness, read_harness
from fleetable.models.settings import ModelSettings
from fleetable.runtime.ask import Answer
from fleetable.runtime.runtime import Runtime
from fleetable.study.run import preflight
from fleetable.study.run.progress import Watcher
from fleetable.study.run.trial_runner import open_runner
from fleetable.study.spec import lock
from fleetable.study.spec.arms import CONTROL
from fleetable.study.spec.design import Design

log = logging.getLogger(__name__)

ATTEMPTS = 5
"""An item is in the window of at most this many rejected candidates."""
COSTLY_SHARE = 0.25
"""Costly successes get this share of a window that failures could fill."""


@dataclass(frozen=True)
class GrowthPlan:
    optimiser: ModelSettings
    rounds: int = 10
    """How many candidates are tried, those of earlier runs included."""
    window: int = 8
    breaks: int = 0
    start: Path | None = None
    watch: Watcher | None = None


async def grow(design: Design, plan: GrowthPlan) -> None:
    async with _opened(design, plan.watch) as growth:
        await growth.begin(plan.start)
        await growth.improve(plan)


async def roll_back(design: Design, number: int) -> None:
    async with _opened(design, None) as growth:
        await growth.roll_back(number)


def basis_of(design: Design) -> str:
    """The digest of all that a version's figures depend on, apart from its source."""
    parts: list[object] = [lock.verify(design, create=True).version, design.arms[CONTROL].id]
    if design.prompts > 1:
        parts.append(design.prompts)
    return digest(*parts)


@asynccontextmanager
async def _opened(design: Design, watch: Watcher | None) -> AsyncIterator["Growth"]:
    async with open_runner(design, watch) as runner:
        held = runner.runtime.store.try_lock("grow")
        if not held:
            raise Stopped("Another process is growing this study's harness. When it ends, the same command goes on.")
        runner.runtime.cleanup.callback(held.release)
        yield Growth(runner.runtime, design, Trials(runner))


class Growth:
    """The search for a better harness.

    Its next move depends only on the recorded versions and trials, so a resume needs no state of its own.
    """

    def __init__(self, runtime: Runtime, design: Design, trials: Trials) -> None:
        self._runtime, self._design, self._trials = runtime, design, trials
        self._split, self._basis = split(design), basis_of(design)
        self._cheats = Cheats(design, [*self._split.train, *self._split.gate])
        with runtime.store.connect() as connection:
            self._versions = load_versions(connection)

    async def begin(self, start: Path | None) -> None:
        given = read_harness(start) if start else None
        if start and given and all(v.source != given for v in self._versions if v.status == "start" and v.figures):
            await self._keep_edit()
            source, reason = given, f"From {start.name}."
        else:
            source, reason = self._starting_point()
        arm = self._trials.arm(source)
        await preflight.open_services(self._runtime, self._design, [arm])
        if not reason:
            outputs.write_arm(self._design, current_version(self._versions))
            return
        found = {name: await self._trials.run(arm, getattr(self._split, name)) for name in ("train", "gate")}
        for name, results in found.items():
            if all(result.merit is None for result in results):  # such a gate would pass anything
                raise Stopped(
                    f"No {name} trial has a score: {results[0].reason}\nFix that, and the same command goes on."
                )
        measured = {name: figures(results) for name, results in found.items()}
        await self._add(self._new_version("start", source, reason, figures=measured, arm=arm.id))

    async def improve(self, plan: GrowthPlan) -> None:
        while sum(version.status in ("accepted", "rejected") for version in self._versions) < plan.rounds:
            head = current_version(self._versions)
            if not (window := await self._window(head, plan.window)):
                log.info("No item is left to improve on: each costs nothing, or has had %d attempts.", ATTEMPTS)
                return
            text = optimiser.brief(self._design, head.source, window, self._versions[head.number + 1 :])
            remedy = "Choose an --optimiser with a longer context, or a smaller --window"
            question = optimiser.edit_question(text)
            answer = await optimiser.ask_once(
                self._runtime, plan.optimiser, question, len(self._versions), if_long=remedy
            )
            candidate = self._new_version(
                "rejected", head.source, optimiser.reason_in(answer), author=plan.optimiser.name
            )
            candidate.window = [case.item.id for case in window]
            if reply := answer.reply:
                candidate.optimiser_tokens = reply.usage.total if reply.usage else None
                candidate.optimiser_usd = reply.usd
            try:
                candidate.verdict = (
                    f"Accepted: {await self._test_candidate(candidate, head, answer, window, plan.breaks)}"
                )
                candidate.status = "accepted"
            except Rejected as rejection:
                candidate.verdict = f"Rejected: {rejection}"
            await self._add(candidate)
        log.info("All %d rounds are used. A higher --rounds goes on from here.", plan.rounds)

    async def roll_back(self, number: int) -> None:
        good = {version.number: version for version in self._versions if version.status != "rejected"}
        if number not in good:
            options = f"Choose from: {', '.join(map(str, good))}." if good else "No harness has been grown here."
            raise InputError(f"There is no version {number} that ever stood. {options}")
        await self._keep_edit()
        old = good[number]
        new = self._new_version("rollback", old.source, f"Back to version {number}.")
        await self._add(replace(new, figures=old.figures, basis=old.basis, arm=old.arm))

    async def _keep_edit(self) -> None:
        """Record a harness that was edited by hand, before another version takes its place."""
        if (edited := self._edited_by_hand()) is not None:
            await self._add(self._new_version("start", edited, "Edited by hand.", basis=""))

    def _starting_point(self) -> tuple[str, str]:
        """The source to start from, and why it is a new start. The reason is empty if it is not one."""
        if (edited := self._edited_by_hand()) is not None:
            return edited, "Edited by hand." if self._versions else f"From {outputs.FILE}."
        if self._versions:
            head = current_version(self._versions)
            return head.source, "" if head.basis == self._basis else "The study changed, so it is measured again."
        if isinstance(fleet := self._design.arms[CONTROL].settings.fleet, Harness):
            return fleet.source(self._design.folder), f"From {fleet.file}."
        return files("fleetable.apps.grow").joinpath("templates/start.py.txt").read_text("utf-8"), "The plain agent."

    def _edited_by_hand(self) -> str | None:
        if not (path := self._design.folder.root / outputs.FILE).exists():
            return None
        source = read_harness(path)
        if not self._versions:
            return source
        head = current_version(self._versions)
        # A crash may have come between recording a version and writing its file.
        known = [self._versions[number].source for number in (head.number, head.parent) if number is not None]
        return None if source in known else source

    async def _window(self, head: Version, size: int) -> list[Case]:
        """The items to show the optimiser: failures, those tried least first, and the costliest successes."""
        cases = await self._cases(head)
        first = max(version.number for version in self._versions if version.status in ("start", "rollback"))
        rejected = [version for version in self._versions[first:] if version.status == "rejected"]
        tried = Counter(id for version in rejected for id in version.window)
        cases = [case for case in cases if tried[case.item.id] < ATTEMPTS]
        failed = sorted((case for case in cases if not case.solved), key=lambda case: tried[case.item.id])
        costly = sorted(
            (case for case in cases if case.solved and case.result.cost), key=lambda case: -case.result.cost
        )
        costly = costly[: max(int(size * COSTLY_SHARE), size - len(failed))]
        return [
            case._replace(agents=self._agents_text(case), opening=self._trials.opening(case.result, case.item))
            for case in (*failed[: size - len(costly)], *costly)
        ]

    async def _cases(self, head: Version) -> list[Case]:
        """Each train item that has a score. It is solved if that is the best of the scale, or else the best seen."""
        train, scale = self._split.train, self._design.metric.scale
        results = zip(train, await self._trials.run(self._trials.arm(head.source), train), strict=True)
        scored = [(item, result, result.merit) for item, result in results if result.merit is not None]
        merits = [sign_of(self._design) * end for end in scale] if scale else [merit for *_, merit in scored]
        best = max(filter(math.isfinite, merits), default=math.inf)
        return [Case(item, result, merit >= best, "") for item, result, merit in scored]

    def _agents_text(self, case: Case) -> str:
        agents = self._trials.replies(case.result)
        said = [message for name, messages in agents.items() if name != MAIN for message in messages]
        limit = optimiser.MESSAGE_CHARS if prompt_version() >= 2 else 600
        return as_text(replace(message, content=clip(message.content, limit)) for message in said)

    async def _test_candidate(
        self, candidate: Version, head: Version, answer: Answer[str], window: Sequence[Case], breaks: int
    ) -> str:
        edit = optimiser.edit_in(answer)
        try:
            candidate.source, candidate.changed = apply_edit(head.source, edit, optimiser.entered(window))
        except Rejected:
            candidate.edit = edit
            raise
        self._check_new(candidate, head)
        shown = {id for version in (*self._versions, candidate) for id in version.window}
        self._cheats.check_source(head.source, candidate.source, [i for i in self._split.train if i.id in shown])
        old, new = self._trials.arm(head.source), self._trials.arm(candidate.source)
        contest = Contest(self._trials, self._split, old, new, candidate.number)
        candidate.arm, candidate.figures = new.id, contest.figures
        await contest.pairs([window[0].item])  # one trial is enough to find most crashes and loops
        pairs = await contest.pairs([case.item for case in window])
        for item, _, result in pairs:
            replies = [message.content for messages in self._trials.replies(result).values() for message in messages]
            self._cheats.check_answer(head.source, candidate.source, item, result.record.output, replies)
        solved = [pair for pair, case in zip(pairs, window, strict=True) if case.solved]
        return await contest.decide(pairs, solved, breaks)

    def _check_new(self, candidate: Version, head: Version) -> None:
        """Reject a source that was tried before. A second try could pass by luck, or undo a rollback."""
        for version in self._versions:
            settled = version.status != "rejected" or (version.parent == head.number and version.figures)
            if settled and (version.source, version.basis) == (candidate.source, self._basis):
                raise Rejected(f"it is the same as version {version.number}.")

    def _new_version(self, status: Status, source: str, reason: str, **more: Any) -> Version:
        parent = current_version(self._versions).number if self._versions else None
        fields = {"number": len(self._versions), "parent": parent, "basis": self._basis, "created": time.time()} | more
        return Version(status=status, source=source, reason=reason, format=FORMAT, **fields)

    async def _add(self, version: Version) -> None:
        await self._runtime.writer.call(lambda connection: put_version(connection, version))
        self._versions.append(version)
        if version.status != "rejected":
            outputs.write_arm(self._design, version)
        log.info("Version %d. %s", version.number, version.verdict or version.reason)
