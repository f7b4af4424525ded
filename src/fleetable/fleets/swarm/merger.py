"""The one task that moves the branch. It merges a batch, checks the merged tree, and bisects on a failure."""

import logging
import re

from fleetable.core.outcomes import Ended
from fleetable.fleets.swarm.checks import NAME_THE_TESTS, Checked, objection, read_check
from fleetable.fleets.swarm.queue import MergeQueue, MergeResult, Submission
from fleetable.fleets.swarm.repo import SwarmRepo
from fleetable.journal.branch import current

log = logging.getLogger(__name__)
BATCH = 64
_NOT_INSTALLED = re.compile(
    r"command not found|^\S*sh: line \d+: /\S+: No such file|: No module named pytest$", re.MULTILINE
)


class Merger:
    def __init__(self, site: SwarmRepo, command: str, seconds: float) -> None:
        self._site, self._command, self._seconds = site, command, seconds
        self._target = site.start
        self._checkout = site.checkout("queue", lambda: self._target)
        self.heads = [(0.0, site.start)]
        """Each with the seconds that had passed."""
        self.merged = [(0.0, 0)]
        self.checks, self.busy = 0, 0.0
        self.standing: Checked
        """The check's result on the head."""

    async def open(self) -> None:
        self.standing = await self._checked(self._site.start)
        if self.standing.is_opaque:
            self._site.team.flag("opaque_check")
            log.warning(
                "The check fails at the start and names no test, so all lands until it first passes:\n%s",
                self.standing.output,
            )

    async def run(self) -> None:
        queue, branch = self._site.queue, current()
        while await queue.wait(MergeQueue.is_due) and (batch := await queue.read(MergeQueue.oldest, BATCH)):
            started, head = branch.clock, self.heads[-1][1]
            chain, verdicts = await self._site.team.record(self._merge, head, batch, name="merge")
            passing, culprit = await self._bisect(chain)
            if passing:
                await self._site.team.record(self._move_branch, head := passing[-1].detail, name="move_branch")
                self.heads.append((branch.clock, head))
                self.merged.append((round(branch.clock, 2), self.merged[-1][1] + len(passing)))
            # What came after the culprit stays in the queue, and is merged again without it.
            await queue.change(MergeQueue.settle, head, [*verdicts, *passing, *culprit])
            self.busy += branch.clock - started

    async def _merge(self, head: str, batch: list[Submission]) -> tuple[list[MergeResult], list[MergeResult]]:
        """A chain of commits, one for each submission; and the verdicts on those that can't go on the head."""
        repository, chain, verdicts = self._site.repository, [], []
        tip, tip_tree = head, await repository.run("rev-parse", f"{head}^{{tree}}")
        for submission in batch:
            tree, conflicts = await repository.merge(tip, submission.commit)
            if not conflicts and tree != tip_tree:
                tip, tip_tree = await repository.commit(tree, [tip], submission.summary, submission.author), tree
                chain.append(MergeResult(submission.number, "merged", tip))
            elif not chain:  # otherwise it waits, since what it clashes with may not land
                verdicts.append(MergeResult(submission.number, "conflict" if conflicts else "duplicate"))
        return chain, verdicts

    async def _bisect(self, chain: list[MergeResult]) -> tuple[list[MergeResult], list[MergeResult]]:
        """A start of the chain that passes, and the submission after it, with which it fails."""
        good, bad, length, culprit = 0, len(chain) + 1, len(chain), []
        while good < length:
            result = await self._checked(chain[length - 1].detail)
            if why := objection(self.standing, result):
                bad, culprit = length, [MergeResult(chain[length - 1].number, "rejected", f"{why}:\n{result.output}")]
            else:
                good, self.standing = length, result
            length = (good + bad) // 2
        return chain[:good], culprit

    async def _checked(self, commit: str) -> Checked:
        self.checks += 1
        return await self._site.team.record(self._check, commit, name="check")

    async def _check(self, commit: str) -> Checked:
        """On a copy, so that nothing that one check leaves behind can sway the next."""
        self._target = commit
        await self._checkout.update(None)
        await self._checkout.prepare()
        async with self._checkout.throwaway("check", "") as (copy, _):
            result = read_check(await copy.shell(f"{NAME_THE_TESTS}\n{self._command}", self._seconds))
        if commit == self._site.start and result.is_opaque and _NOT_INSTALLED.search(result.output):
            raise Ended(
                "sandbox_error",
                f"the check can't run in the sandbox, which has only /usr or its image: {result.output}",
            )
        return result

    async def _move_branch(self, head: str) -> None:
        (self._site.repository.path / "refs/heads/main.lock").unlink(missing_ok=True)  # only a crash leaves one
        await self._site.repository.run("update-ref", "refs/heads/main", head)
