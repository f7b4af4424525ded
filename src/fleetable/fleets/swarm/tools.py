"""A swarm worker's tools: those of any peer, and `submit`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from fleetable.agent.loop import Agent
from fleetable.agent.tools.function import with_traits
from fleetable.agent.tools.tool import WITHIN_FLEET, ToolError
from fleetable.core.errors import shorten
from fleetable.core.events import announce
from fleetable.core.prompts import clip, prompt, prompt_version, revises
from fleetable.core.threads import call
from fleetable.fleets.attempts import Undecided, ask_verdict, go_on_without
from fleetable.fleets.peers import Peers
from fleetable.fleets.shared import Count
from fleetable.fleets.swarm.protection import Protection
from fleetable.fleets.swarm.queue import MergeQueue, MergeResult, Submission
from fleetable.fleets.swarm.repo import SwarmRepo
from fleetable.fleets.swarm.weakening import rust_tests, weakening
from fleetable.sandbox.checkout import Changeset
from fleetable.sandbox.git import GitError
from fleetable.sandbox.project.briefing import listed
from fleetable.sandbox.project.changes import subject_and_body

MAX_DIFF = 40_000
_ON_THE_CHECKOUT = replace(WITHIN_FLEET, uses_workspace=True)


class WorkerTools(Peers):
    def __init__(
        self, repo: SwarmRepo, names: Sequence[str], protection: Protection, *, review: bool, outside: bool
    ) -> None:
        """With `outside`, the workers are programs that run in their checkouts all the time."""
        super().__init__(repo.team, names)
        self._repo = repo
        self._protection = protection
        self._needs_review = review
        self._outside = outside
        self._checkouts = {name: repo.checkout(name) for name in names}
        for checkout in self._checkouts.values():
            checkout.is_live = outside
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
        announce(f"{agent.name} claimed: {task}")
        async with self._checkouts[agent.name].lock:
            return granted + _conflict_notice(await self.team.record(self._refresh, agent.name, name="refresh"))

    @revises(claim, version=2)
    @with_traits(_ON_THE_CHECKOUT)
    async def _claim_in_order(self, agent: Agent, task: str) -> str:
        """Take a task, named in a few words, and see what others hold. Your files are brought up to date."""
        return await self.claim(agent, task)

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
            announce(f"{name} was refused: {why}")
            raise ToolError(
                f"Not merged. {why}\nYour files now hold the newest branch, with your changes.{_conflict_notice(conflicts)}"
            )
        await self.mark_delivered(agent)
        if verdict.state == "duplicate":
            announce(f"{name} submitted what the branch already had.")
            return "The branch already had all of that."
        subject, _ = subject_and_body(summary, "a change")
        announce(f"{name} landed {verdict.detail[:10]}: {subject} ({listed(work.paths)})")
        await self.board.post(name, "patch", f"{summary}\n({listed(work.paths)})")
        return f"Merged as {verdict.detail[:10]}."

    @revises(submit, version=2)
    @with_traits(_ON_THE_CHECKOUT)
    async def _submit_in_order(self, agent: Agent, summary: str) -> str:
        """Commit your files, and wait for the merge queue. Your files are then brought up to date.

        Args:
            summary: The commit message: an imperative subject that names the change, a blank line, and why.
        """
        return await self.submit(agent, summary)

    async def mail_and_inbox(self, agent: Agent) -> str:
        """An outside agent takes no turns here, so it hears from a person with its mail."""
        told = await agent.inbox.take(agent.conversation.steps) if agent.inbox else ""
        return f"{told}\n\n{await self.mail(agent)}".strip()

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
        reviewer = team.agent(f"reviewer-{number}", system="", tools=[], coordinates=True, steerable=True)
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
        try:
            work = await self._checkouts[name].commit(summary, name)
        except GitError as error:
            return None, f"Your files can't be committed: {error.detail}"
        if work is None:
            return None, ""
        if refusal := await self._breach_of_protection(work):
            return work, refusal
        if marked := await self._repo.git.changed(work.base, work.commit, "-G^<{7} [0-9a-f]{40}"):
            return work, f"These files still hold conflict markers: {listed(marked)}."
        return work, ""

    async def _breach_of_protection(self, work: Changeset) -> str:
        protection = self._protection
        covered = [path for path in work.paths if protection.covers(path)]
        tests = [path for path in covered if protection.allows_additions(path)] if prompt_version() >= 2 else []
        if fixed := [path for path in covered if path not in tests]:
            return f"These paths are protected, so undo your changes to them: {listed(fixed)}."
        if prompt_version() >= 2:
            tests += filter(protection.may_hold_tests, work.paths)
        for path in tests:
            before, after = [await self._repo.git.file(commit, path) for commit in (work.base, work.commit)]
            if protection.may_hold_tests(path):
                before, after = rust_tests(before), rust_tests(after)
            if how := await call(weakening, path, before, after):
                return f"The tests in {path} are protected, so you may only add to them, but {how}. A new file is always allowed."
        return ""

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
    return f" Resolve the conflicts in: {listed(conflicts)}." if conflicts else ""
