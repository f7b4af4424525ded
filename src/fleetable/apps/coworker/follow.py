"""The coworker follows a pushed change. Reviews and failed checks start a round, and the policy decides on the merge."""

import logging
import time
from itertools import takewhile
from typing import Any

from fleetable.access import audit, grants
from fleetable.access.identity import Identity
from fleetable.access.policy import ToolResource, load_policy
from fleetable.agent.trial import MAIN
from fleetable.apps.coworker.coworker import MERGE_TOOL, Coworker
from fleetable.apps.coworker.forge import Comment, Forge, PullRequest, Review
from fleetable.apps.coworker.forge_checks import Check
from fleetable.apps.coworker.jobs import Change, Job, Source, ThreadMessage
from fleetable.core.errors import describe, shorten
from fleetable.core.hashing import digest
from fleetable.core.items import cell_text
from fleetable.core.outcomes import Ended
from fleetable.core.prompts import prompt

log = logging.getLogger(__name__)

MAX_UNATTENDED_ROUNDS = 3
"""Failed checks and conflicts may start this many rounds with no word from a person between them."""
MAX_EXPLAINED = 5
"""The agent reads the logs of this many failed checks, since a matrix of jobs often fails all in one way."""


async def follow(coworker: Coworker, job: Job, change: Change) -> None:
    """Look once at what became of a change, and act on it."""
    remote = coworker.remotes[change.repo]
    state_before, waiting_before = change.state, change.waiting
    try:
        if remote.forge and change.number:
            change.waiting = await _PullRequestFollower(coworker, job, change, remote.forge, change.number).follow()
        else:
            change.state = await remote.state_of(change)
            change.waiting = "for a person to merge the branch"
    except Exception as error:  # a forge can be down, or answer with anything
        change.waiting = f"to try again: {error.detail if isinstance(error, Ended) else describe(error)}"
        if change.waiting != waiting_before:
            log.warning("%s is waiting %s", change.url or change.branch, change.waiting)
    if not change.is_live:
        coworker.close_change(job, change)
    elif change.state != state_before or change.waiting != waiting_before:
        coworker.save(job)


class _PullRequestFollower:
    def __init__(self, coworker: Coworker, job: Job, change: Change, forge: Forge, number: int) -> None:
        self._coworker = coworker
        self._job = job
        self._change = change
        self._forge = forge
        self._number = number
        self._repo = coworker.remotes[change.repo].repo

    async def follow(self) -> str:
        """Take in reviews and checks, and merge if nothing is in the way. Return what the change now waits for."""
        job, forge = self._job, self._forge
        pull = await forge.pull(self._number)
        if pull.state != "open":
            self._change.state = pull.state
            return ""
        if job.state != "idle":
            return "for someone to mention me"
        self._change.base = pull.base  # people can point it elsewhere
        members = await forge.members()
        reviews = [review for review in await forge.reviews(self._number) if review.who in members]
        for id, who, text in await self._comments(reviews):
            if who in members:  # anyone can comment on a public repository
                self._hear(id, who, text, "review")
        if job.problem or self._change.draft:  # what was asked for last is not on the branch
            return "for a person, since my last round didn't finish"
        checks = await forge.checks.of(pull.head)
        if failed := [check for check in checks if check.passed is False]:
            if self._may_start_a_round(f"checks-{pull.head}"):
                self._hear_of_fault(f"checks-{pull.head}", await self._explain(failed))
            return f"for a fix of {shorten(', '.join(check.name for check in failed), 200)}"
        if pull.mergeable is False and await self._has_conflicts(pull):
            return f"for its conflicts with {pull.base} to be resolved"
        verdicts = {review.who: review for review in reviews if review.state != "COMMENTED"}.values()
        if obstacle := self._obstacle(pull, checks, [review.state for review in verdicts]):
            return obstacle
        approvals = sum(review.state == "APPROVED" and review.commit == pull.head for review in verdicts)
        return await self._merge(pull, {"approvals": approvals, "checks": [check.name for check in checks]})

    async def _comments(self, reviews: list[Review]) -> list[Comment]:
        found = await self._forge.comments(self._number)
        for review in reviews:
            if review.text and review.state in ("COMMENTED", "CHANGES_REQUESTED"):
                found.append(Comment(f"review-{review.id}", review.who, review.text))
            found += await self._forge.notes(self._number, review)
        return found

    def _key(self, id: str) -> str:
        return f"{self._change.repo} {id}"

    def _hear(self, id: str, who: str, text: str, source: Source) -> None:
        if self._job.state not in ("stopped", "paused"):  # someone may have stopped it while the forge answered
            where = f"{who}, on {self._change.repo}#{self._number}"
            self._coworker.hear(
                self._job, ThreadMessage(self._key(id), where, text, source=source, branch=self._change.branch)
            )

    async def _explain(self, failed: list[Check]) -> str:
        explain = self._forge.checks.explain
        texts = [f"The check {check.name} failed: {await explain(check)}" for check in failed[:MAX_EXPLAINED]]
        return "\n\n".join([*texts, *(f"The check {check.name} failed too." for check in failed[MAX_EXPLAINED:])])

    def _may_start_a_round(self, id: str) -> bool:
        newest_first = reversed(self._job.in_order())
        since_a_person = takewhile(lambda message: message.source in ("checks", "coworker"), newest_first)
        unattended = sum(message.source == "checks" for message in since_a_person)
        return self._key(id) not in self._job.said and unattended < MAX_UNATTENDED_ROUNDS

    def _hear_of_fault(self, id: str, text: str) -> bool:
        """Tell the agent of a failed check or a conflict, and return whether that starts a round."""
        if not self._may_start_a_round(id):
            return False
        self._hear(id, "the forge", text, "checks")
        return self._job.state == "working"

    async def _has_conflicts(self, pull: PullRequest) -> bool:
        base, files = await self._coworker.remotes[self._change.repo].conflicts_of(self._change, pull.head)
        text = prompt("coworker/conflicts", base=pull.base, files=shorten(", ".join(files), 2000))
        if files and self._hear_of_fault(f"conflicts-{pull.head}", text):
            self._change.merging = base
            self._coworker.save(self._job)
        return bool(files)

    def _obstacle(self, pull: PullRequest, checks: list[Check], verdicts: list[str]) -> str:
        pending = set(self._repo.required) - {check.name for check in checks}
        pending |= {check.name for check in checks if check.passed is None}
        if time.time() < self._change.pushed_at + self._coworker.settings.poll_seconds:
            return "for checks to start"
        if stalled := sorted({check.name for check in checks if check.needs_a_person}):
            return f"for a person to approve or rerun {shorten(', '.join(stalled), 200)}"
        if pending:
            return f"for {shorten(', '.join(sorted(pending)), 200)}"
        if "CHANGES_REQUESTED" in verdicts:
            return "for a reviewer who asked for changes"
        if not pull.mergeable:
            return "for the forge to find it mergeable"
        return ""

    async def _merge(self, pull: PullRequest, facts: dict[str, Any]) -> str:
        coworker, job, change = self._coworker, self._job, self._change
        exact = {"repo": change.repo, "number": pull.number, "base": change.base, "commit": pull.head}
        files = await coworker.remotes[change.repo].files_of(change, pull.head)
        if job.state != "idle":  # there is something to answer first
            return ""
        policy = load_policy(coworker.settings.policy, coworker.folder)
        identity = Identity(MAIN, job.principal, policy)
        ruling = policy.decide(identity, ToolResource(MERGE_TOOL), exact | facts | {"files": files}, time.time())
        by, expires = ruling.by, None
        if ruling.effect == "not granted" and coworker.settings.asks_people:
            grant = self._request_approval(exact)
            if not grant.is_live(pull.head):
                refused = f"for a person to merge it: the request was {grant.status()}"
                return "for an approver" if grant.state == "waiting" else refused
            by, expires = grant.by or "", grant.expires
        elif ruling.effect != "permitted":
            return f"for a person to merge it: the policy doesn't let me. {ruling.detail}".strip()
        key = f"merge {pull.head} {by}"
        if key not in change.audited:  # one record, however often the forge refuses
            record = audit.Record(
                agent=MAIN,
                on_behalf_of=job.principal,
                authorized_by=by,
                tool=MERGE_TOOL,
                decision="allow",
                purpose=audit.excerpt(change.title, 120),
                expires=expires,
                arguments=cell_text(exact),
                trial=job.trial,
            )
            coworker.store.write(lambda connection: audit.append(connection, [record]))
            change.audited.append(key)
            coworker.save(job)
        await self._forge.merge(pull)
        change.state = "merged"
        return ""

    def _request_approval(self, exact: dict[str, Any]) -> grants.Grant:
        """Ask to merge this very commit, so that nothing can be added after a person has looked."""
        job, change = self._job, self._change
        request = grants.Grant(
            digest(job.trial, exact)[:10],
            job.trial,
            MAIN,
            job.principal,
            MERGE_TOOL,
            f"Merge {change.url}: {change.title}",
            exact,
            time.time() + self._coworker.settings.elevation_seconds,
        )
        return self._coworker.store.write(
            lambda db: (
                grants.find(db, job.trial, MAIN, MERGE_TOOL, exact, exact["commit"], spend=True)
                or grants.ask(db, request)
            )
        )
