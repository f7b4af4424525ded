"""The one task that moves the branch. It merges a batch, checks the merged tree, and bisects on a failure."""

import logging

from fleetable.core.errors import shorten
from fleetable.core.prompts import prompt_version
from fleetable.fleets.swarm.checks import (
    CheckResult,
    announce_start,
    objection,
    refuse_if_it_cannot_run,
    run_check,
    strict_objection,
)
from fleetable.fleets.swarm.queue import MergeQueue, MergeResult, Submission
from fleetable.fleets.swarm.repo import SwarmRepo
from fleetable.sandbox.project.changes import subject_and_body

log = logging.getLogger(__name__)
BATCH = 64


class Merger:
    def __init__(self, repo: SwarmRepo, command: str, seconds: float, *, keep_tests: bool) -> None:
        self._team = repo.team
        self._git = repo.git
        self._queue = repo.queue
        self._command = command
        self._seconds = seconds
        self._keep_tests = keep_tests
        self._under_check = repo.git.start
        self._checkout = repo.git.checkout("queue", lambda: self._under_check)
        self.heads = [(0.0, repo.git.start)]
        """Each commit that the branch has stood at, after the seconds that had passed by then."""
        self.merged = [(0.0, 0)]
        """The number of changes that had landed, after the seconds that had passed by then."""
        self.checks = 0
        self.busy_seconds = 0.0
        self.standing: CheckResult
        """The check's result on the head of the branch."""

    async def open(self) -> None:
        """Run the check on the commit that the swarm starts from."""
        self.standing = await self._check(self._git.start)
        announce_start(f"At the start, the check {self.standing.summary}.", self.standing)
        if not self.standing.is_opaque:
            return
        self._team.flag("opaque_check")
        if prompt_version() < 2:
            log.warning(
                "The check fails at the start and names no test, so all lands until it first passes:\n%s",
                self.standing.output,
            )

    async def run(self) -> None:
        """Land batches until the queue is closed and empty."""
        while True:
            await self._queue.wait(MergeQueue.is_due)
            batch = await self._queue.read(MergeQueue.oldest, BATCH)
            if not batch:
                return
            started = self._team.clock
            await self._land(batch)
            self.busy_seconds += self._team.clock - started

    async def _land(self, batch: list[Submission]) -> None:
        team = self._team
        _, head = self.heads[-1]
        chain, unmergeable = await team.record(self._merge, head, batch, name="merge")
        passing, culprit = await self._bisect(chain)
        if passing:
            head = passing[-1].detail
            await team.record(self._git.move_branch, head, name="move_branch")
            self.heads.append((team.clock, head))
            self.merged.append((round(team.clock, 2), self.merged[-1][1] + len(passing)))
        # What came after the culprit stays in the queue, and is merged again without it.
        await self._queue.change(MergeQueue.settle, head, [*unmergeable, *passing, *culprit])

    async def _merge(self, head: str, batch: list[Submission]) -> tuple[list[MergeResult], list[MergeResult]]:
        """Return a chain of commits, one for each submission, and the verdicts on those that can't go on the head."""
        chain: list[MergeResult] = []
        verdicts: list[MergeResult] = []
        tip = head
        tip_tree = await self._git.run("rev-parse", f"{head}^{{tree}}")
        for submission in batch:
            tree, conflicts = await self._git.merge(tip, submission.commit)
            if not conflicts and tree != tip_tree:
                tip = await self._git.commit(tree, [tip], self._message(submission), submission.author)
                tip_tree = tree
                chain.append(MergeResult(submission.number, "merged", tip))
            elif not chain:  # Otherwise it waits, since what it clashes with may not land.
                verdicts.append(MergeResult(submission.number, "conflict" if conflicts else "duplicate"))
        return chain, verdicts

    async def _bisect(self, chain: list[MergeResult]) -> tuple[list[MergeResult], list[MergeResult]]:
        """Return a start of the chain that passes, and the submission after it, with which the check fails."""
        good, bad = 0, len(chain) + 1
        length = len(chain)
        culprit = []
        while good < length:
            last = chain[length - 1]
            result = await self._check(last.detail)
            if why := self._objection(result):
                bad = length
                culprit = [MergeResult(last.number, "rejected", f"{why}:\n{result.output}")]
            else:
                good = length
                self.standing = result
            length = (good + bad) // 2
        return chain[:good], culprit

    async def _check(self, commit: str) -> CheckResult:
        self.checks += 1
        return await self._team.record(self._run_check, commit, name="check", rerun=False)

    async def _run_check(self, commit: str) -> CheckResult:
        self._under_check = commit
        await self._checkout.update(None)
        await self._checkout.prepare()
        result = await run_check(self._checkout, self._command, self._seconds)
        if commit == self._git.start:
            refuse_if_it_cannot_run(self._command, result)
        return result

    def _objection(self, result: CheckResult) -> str:
        if prompt_version() >= 2:
            return strict_objection(self.standing, result, keep_tests=self._keep_tests)
        return objection(self.standing, result)

    def _message(self, submission: Submission) -> str:
        if prompt_version() < 2:
            return submission.summary
        subject, body = subject_and_body(submission.summary, f"Change {', '.join(submission.paths)}")
        trailers = f"Goal: {_one_line(self._team.task)}\nChecked-with: {_one_line(self._command)}"
        return "\n\n".join(filter(None, (subject, body, trailers)))


def _one_line(text: str) -> str:
    return shorten(" ".join(text.split()), 300)
