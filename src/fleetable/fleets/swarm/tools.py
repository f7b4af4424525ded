"""A swarm worker's tools: those of any peer, and `submit`."""

from collections.abc import Callable, Sequence
from typing import Any

from fleetable.agent.loop import Agent
from fleetable.agent.tools.function import with_traits
from fleetable.agent.tools.tool import WITHIN_FLEET, ToolError
from fleetable.core.errors import shorten
from fleetable.core.prompts import clip, prompt
from fleetable.fleets.attempts import Undecided, ask_verdict
from fleetable.fleets.claims import Claims
from fleetable.fleets.peers import Peers
from fleetable.fleets.shared import Count
from fleetable.fleets.swarm.queue import MergeQueue, MergeResult, Submission
from fleetable.fleets.swarm.repo import SwarmRepo
from fleetable.journal.branch import current
from fleetable.sandbox.checkout import Checkout, Work
from fleetable.sandbox.git import GitError

MAX_DIFF = 40_000


class WorkerTools(Peers):
    def __init__(
        self, site: SwarmRepo, names: Sequence[str], is_protected: Callable[[str], bool], *, review: bool, outside: bool
    ) -> None:
        super().__init__(site.team, names)
        self._site, self._is_protected, self._review, self._outside = site, is_protected, review, outside
        self._checkouts: dict[str, Checkout] = {name: site.checkout(name) for name in names}
        self._reviews = site.team.share("reviews", Count())
        self.queued = 0.0
        """Seconds that workers waited for verdicts."""

    @property
    def tools(self) -> list[Callable[..., Any]]:
        return [*super().tools, self.submit]

    @with_traits(WITHIN_FLEET)
    async def claim(self, agent: Agent, task: str) -> str:
        """Take a task, named in a few words, so that no peer does it too. Your files are brought up to date."""
        granted = await super().claim(agent, task)
        async with self._checkouts[agent.name].lock:
            return granted + _markers(await self.team.record(self._refresh, agent.name, name="refresh"))

    @with_traits(WITHIN_FLEET)
    async def submit(self, agent: Agent, summary: str) -> str:
        """Commit your files with this message, and wait for the merge queue. Your files are then brought up to date."""
        team, name, summary = self.team, agent.name, shorten(summary.strip(), 4000) or "Change files"
        async with self._checkouts[name].lock:
            work, refusal = await team.record(self._commit, name, summary, name="commit")
            if work is None:
                if refusal:
                    raise ToolError(refusal)
                await team.record(self._update, name, None, name="update")
                return "You have changed nothing. Your files are up to date."
            refusal = refusal or await self._reviewed(summary, work)
            verdict = await self._queued(Submission(name, summary, work.commit, work.paths), refusal)
            kept = verdict.state in ("merged", "duplicate")
            conflicts = await team.record(self._update, name, None if kept else work, name="update")
        if not kept:
            why = verdict.detail or "It conflicts with work that landed first."
            raise ToolError(
                f"Not merged. {why}\nYour files now hold the newest branch, with your changes.{_markers(conflicts)}"
            )
        await self.claims.change(Claims.deliver, name)
        if verdict.state == "duplicate":
            return "The branch already had all of that."
        await self.board.post(name, "patch", f"{summary}\n({shorten(', '.join(work.paths), 1000)})")
        return f"Merged as {verdict.detail[:10]}."

    async def unsubmitted(self, name: str) -> bool:
        """Whether a worker left changes behind. They stay in its checkout."""
        return (await self._commit(name, "Not submitted"))[0] is not None

    async def _queued(self, submission: Submission, refusal: str) -> MergeResult:
        branch, queue = current(), self._site.queue
        started = branch.clock
        verdict = await queue.wait(MergeQueue.verdict, await queue.change(MergeQueue.submit, submission, refusal))
        self.queued += branch.clock - started
        assert verdict
        return verdict

    async def _reviewed(self, summary: str, work: Work) -> str:
        async def diff() -> str:
            return clip(await self._site.repository.diff(work.base, work.commit), MAX_DIFF)

        if not self._review:
            return ""
        team = self.team
        reviewer = team.agent(
            f"reviewer-{await self._reviews.change(Count.next)}", system="", tools=[], coordinates=True
        )
        question = prompt(
            "fleets/swarm_review", goal=team.task, summary=summary, diff=await team.record(diff, name="diff")
        )
        try:
            verdict, reasons = await ask_verdict(
                team, reviewer, question, ("APPROVE", "REJECT"), once_assumed="APPROVE"
            )
        except Undecided:  # nothing has happened yet, so the swarm need not stop
            team.flag("agent_lost")
            raise ToolError("No peer could review it just now. Submit it again.") from None
        if verdict is None:
            raise ToolError("Not merged: its review came to no verdict. Submit it again.")
        return f"A peer's review says:\n{clip(reasons, 3000)}" if verdict == "REJECT" else ""

    async def _commit(self, name: str, summary: str) -> tuple[Work | None, str]:
        """The work, and any reason to refuse it."""
        checkout = self._checkouts[name]
        if not self._outside:
            await checkout.close(keep=True)  # so that nothing of the worker's runs while the host reads its files
        try:
            work = await checkout.commit(summary, name)
        except GitError as error:
            return None, f"Your files can't be committed: {error.detail}"
        if work and (protected := list(filter(self._is_protected, work.paths))):
            return (
                work,
                f"These paths are protected, so undo your changes to them: {shorten(', '.join(protected), 1000)}.",
            )
        if work and (marked := await self._site.repository.changed(work.base, work.commit, "-G^<{7} [0-9a-f]{40}")):
            return work, f"These files still hold conflict markers: {shorten(', '.join(marked), 1000)}."
        return work, ""

    async def _refresh(self, name: str) -> list[str]:
        work, problem = await self._commit(name, "Not submitted")
        return [] if problem else await self._update(name, work)

    async def _update(self, name: str, unlanded: Work | None) -> list[str]:
        checkout = self._checkouts[name]
        conflicts = await checkout.update(unlanded)
        if self._outside:  # its own commands don't ask first
            await checkout.prepare()
        return conflicts


def _markers(conflicts: list[str]) -> str:
    return f" Resolve the conflicts in: {shorten(', '.join(conflicts), 1000)}." * bool(conflicts)
