"""A swarm worker's tools: those of any peer, and `submit`."""

from collections.abc import Callable, Sequence
from typing import Any

from fleetable.agent.loop import Agent
from fleetable.agent.tools.function import with_traits
from fleetable.agent.tools.tool import WITHIN_FLEET, ToolError
from fleetable.core.errors import shorten
from fleetable.core.prompts import clip, prompt
from fleetable.fleets.attempts import Undecided, ask_verdict, go_on_without
from fleetable.fleets.peers import Peers
from fleetable.fleets.shared import Count
from fleetable.fleets.swarm.queue import MergeQueue, MergeResult, Submission
from fleetable.fleets.swarm.repo import SwarmRepo
from fleetable.sandbox.checkout import Changeset
from fleetable.sandbox.git import GitError

MAX_DIFF = 40_000


class WorkerTools(Peers):
    def __init__(
        self, repo: SwarmRepo, names: Sequence[str], is_protected: Callable[[str], bool], *, review: bool, outside: bool
    ) -> None:
        """With `outside`, the workers are programs that run in their checkouts all the time."""
        super().__init__(repo.team, names)
        self._repo = repo
        self._is_protected = is_protected
        self._needs_review = review
        self._outside = outside
        self._checkouts = {name: repo.checkout(name) for name in names}
        self._reviews = repo.team.share("reviews", Count())
        self.queued_seconds = 0.0
        """The time that workers waited for the merge queue."""

    @property
    def tools(self) -> list[Callable[..., Any]]:
        return [*super().tools, self.submit]

    @with_traits(WITHIN_FLEET)
    async def claim(self, agent: Agent, task: str) -> str:
        """Take a task, named in a few words, so that no peer does it too. Your files are brought up to date."""
        granted = await super().claim(agent, task)
        async with self._checkouts[agent.name].lock:
            return granted + _conflict_notice(await self.team.record(self._refresh, agent.name, name="refresh"))

    @with_traits(WITHIN_FLEET)
    async def submit(self, agent: Agent, summary: str) -> str:
        """Commit your files with this message, and wait for the merge queue. Your files are then brought up to date."""
        team, name = self.team, agent.name
        summary = shorten(summary.strip(), 4000) or "Change files"
        async with self._checkouts[name].lock:
            work, refusal = await team.record(self._commit, name, summary, name="commit")
            if work is None:
                if refusal:
                    raise ToolError(refusal)
                await team.record(self._update, name, None, name="update")
                return "You have changed nothing. Your files are up to date."
            if self._needs_review and not refusal:
                refusal = await self._review(summary, work)
            verdict = await self._wait_for_merge(Submission(name, summary, work.commit, work.paths), refusal)
            kept = verdict.state in ("merged", "duplicate")
            conflicts = await team.record(self._update, name, None if kept else work, name="update")
        if not kept:
            why = verdict.detail or "It conflicts with work that landed first."
            raise ToolError(
                f"Not merged. {why}\nYour files now hold the newest branch, with your changes.{_conflict_notice(conflicts)}"
            )
        await self.mark_delivered(agent)
        if verdict.state == "duplicate":
            return "The branch already had all of that."
        await self.board.post(name, "patch", f"{summary}\n({_listed(work.paths)})")
        return f"Merged as {verdict.detail[:10]}."

    async def unsubmitted(self, name: str) -> bool:
        """Say whether a worker left changes behind. They stay in its checkout."""
        work, _ = await self._commit(name, "Not submitted")
        return work is not None

    async def _wait_for_merge(self, submission: Submission, refusal: str) -> MergeResult:
        started = self.team.clock
        number = await self._repo.queue.change(MergeQueue.submit, submission, refusal)
        verdict = await self._repo.queue.wait(MergeQueue.verdict, number)
        self.queued_seconds += self.team.clock - started
        assert verdict
        return verdict

    async def _review(self, summary: str, work: Changeset) -> str:
        """Return a peer's objection to the work, or nothing if the peer approves."""

        async def read_diff() -> str:
            return clip(await self._repo.git.diff(work.base, work.commit), MAX_DIFF)

        team = self.team
        number = await self._reviews.change(Count.next)
        reviewer = team.agent(f"reviewer-{number}", system="", tools=[], coordinates=True)
        diff = await team.record(read_diff, name="diff")
        question = prompt("fleets/swarm_review", goal=team.task, summary=summary, diff=diff)
        try:
            verdict, reasons = await ask_verdict(
                team, reviewer, question, ("APPROVE", "REJECT"), once_assumed="APPROVE"
            )
        except Undecided as loss:  # Nothing has happened yet, so a swarm at real work need not stop.
            go_on_without(team, loss)
            raise ToolError("No peer could review it just now. Submit it again.") from None
        if verdict is None:
            raise ToolError("Not merged: its review came to no verdict. Submit it again.")
        return f"A peer's review says:\n{clip(reasons, 3000)}" if verdict == "REJECT" else ""

    async def _commit(self, name: str, summary: str) -> tuple[Changeset | None, str]:
        """Commit a worker's files, and return the work with any reason to refuse it."""
        checkout = self._checkouts[name]
        if not self._outside:
            await checkout.close(keep=True)  # Nothing of the worker's may run while the host reads its files.
        try:
            work = await checkout.commit(summary, name)
        except GitError as error:
            return None, f"Your files can't be committed: {error.detail}"
        if work is None:
            return None, ""
        if protected := [path for path in work.paths if self._is_protected(path)]:
            return work, f"These paths are protected, so undo your changes to them: {_listed(protected)}."
        if marked := await self._repo.git.changed(work.base, work.commit, "-G^<{7} [0-9a-f]{40}"):
            return work, f"These files still hold conflict markers: {_listed(marked)}."
        return work, ""

    async def _refresh(self, name: str) -> list[str]:
        work, problem = await self._commit(name, "Not submitted")
        return [] if problem else await self._update(name, work)

    async def _update(self, name: str, unlanded: Changeset | None) -> list[str]:
        checkout = self._checkouts[name]
        conflicts = await checkout.update(unlanded)
        if self._outside:  # Its commands don't pass the gate, which would otherwise prepare the files.
            await checkout.prepare()
        return conflicts


def _conflict_notice(conflicts: list[str]) -> str:
    return f" Resolve the conflicts in: {_listed(conflicts)}." if conflicts else ""


def _listed(paths: list[str]) -> str:
    return shorten(", ".join(paths), 1000)
