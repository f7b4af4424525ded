"""The one task that moves the branch. It merges a batch, checks the merged tree, and bisects on a failure."""

import logging
import re

from fleetable.core.outcomes import Ended
from fleetable.fleets.swarm.checks import NAME_THE_TESTS, CheckResult, objection, read_check
from fleetable.fleets.swarm.queue import MergeQueue, MergeResult, Submission
from fleetable.fleets.swarm.repo import SwarmRepo

log = logging.getLogger(__name__)
BATCH = 64
_NOT_INSTALLED = re.compile(
    r"command not found|^\S*sh: line \d+: /\S+: No such file|: No module named pytest$", re.MULTILINE
)


class Merger:
    def __init__(self, repo: SwarmRepo, command: str, seconds: float) -> None:
        self._team = repo.team
        self._git = repo.git
        self._queue = repo.queue
        self._command = command
        self._seconds = seconds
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
        if self.standing.is_opaque:
            self._team.flag("opaque_check")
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
                tip = await self._git.commit(tree, [tip], submission.summary, submission.author)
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
            if why := objection(self.standing, result):
                bad = length
                culprit = [MergeResult(last.number, "rejected", f"{why}:\n{result.output}")]
            else:
                good = length
                self.standing = result
            length = (good + bad) // 2
        return chain[:good], culprit

    async def _check(self, commit: str) -> CheckResult:
        self.checks += 1
        return await self._team.record(self._run_check, commit, name="check")

    async def _run_check(self, commit: str) -> CheckResult:
        """The check runs on a copy, so that nothing that one leaves behind can sway the next."""
        self._under_check = commit
        await self._checkout.update(None)
        await self._checkout.prepare()
        async with self._checkout.throwaway("check", "") as (copy, _):
            result = read_check(await copy.shell(f"{NAME_THE_TESTS}\n{self._command}", self._seconds))
        if commit == self._git.start and result.is_opaque and _NOT_INSTALLED.search(result.output):
            raise Ended(
                "sandbox_error",
                f"the check can't run in the sandbox, which has only /usr or its image: {result.output}",
            )
        return result
