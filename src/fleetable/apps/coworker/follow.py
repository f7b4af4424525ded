"""What became of a pushed change: reviews and failed checks start a round, and the policy decides on the merge."""

import logging
import time
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from fleetable.access import audit, grants
from fleetable.access.identity import Identity
from fleetable.access.policy import Subject, load_policy
from fleetable.agent.trial import MAIN
from fleetable.apps.coworker.caps import amount
from fleetable.apps.coworker.forge import Check, Forge, Pull, Remark, Review
from fleetable.apps.coworker.jobs import Change, Job, Post, ThreadMessage
from fleetable.core.errors import describe, shorten
from fleetable.core.hashing import digest
from fleetable.core.items import cell_text
from fleetable.core.outcomes import Ended
from fleetable.core.prompts import clip, prompt

if TYPE_CHECKING:
    from fleetable.apps.coworker.coworker import Coworker

log = logging.getLogger(__name__)

MERGE = "merge_pull_request"
UNATTENDED = 3
"""Rounds that failed checks and conflicts may start, with no word from a person between them."""


async def follow(desk: "Coworker", job: Job, change: Change) -> None:
    remote, before = desk.remotes[change.repo], (change.state, change.waiting)
    try:
        if remote.forge and change.number:
            change.waiting = await _Pull(desk, job, change, remote.forge, change.number).follow()
        else:
            change.state, change.waiting = await remote.state_of(change), "for a person to merge the branch"
    except Exception as error:  # a forge can be down, or answer with anything
        change.waiting = f"to try again: {error.detail if isinstance(error, Ended) else describe(error)}"
        if change.waiting != before[1]:
            log.warning("%s is waiting %s", change.url or change.branch, change.waiting)
    if not change.is_live:
        close(desk, job, change)
    elif before != (change.state, change.waiting):
        desk.save(job)


def close(desk: "Coworker", job: Job, change: Change) -> None:
    change.waiting = ""
    name = f"{change.repo}#{change.number}" if change.number else change.branch
    desk.withdraw(job, desk.settings.author.name, MERGE)
    desk.post(
        job,
        f"end {change.repo} {change.branch}",
        Post(f"{name} was {change.state}. It took {amount(job.cost(change))}.", link=change.url),
    )


class _Pull:
    def __init__(self, desk: "Coworker", job: Job, change: Change, forge: Forge, number: int) -> None:
        self._desk, self._job, self._change, self._forge, self._number = desk, job, change, forge, number
        self._repo = desk.remotes[change.repo].repo

    async def follow(self) -> str:
        """Gives what it now waits for."""
        job, forge = self._job, self._forge
        if (pull := await forge.pull(self._number)).state != "open":
            self._change.state = pull.state
            return ""
        if job.state != "idle":
            return "for someone to mention me"
        self._change.base = pull.base  # people can point it elsewhere
        members = await forge.members()
        reviews = [review for review in await forge.reviews(self._number) if review.who in members]
        for id, who, text in await self._remarks(reviews):
            if who in members:  # anyone can comment on a public repository
                self._hear(id, who, text, "review")
        if job.problem or self._change.draft:  # what was asked for last is not on the branch
            return "for a person, since my last round didn't finish"
        checks = await forge.checks(pull.head)
        if failed := [check for check in checks if check.passed is False]:
            text = "\n\n".join(f"The check {check.name} failed: {clip(check.detail, 4000)}" for check in failed)
            self._hear_of_fault(f"checks-{pull.head}", text)
            return f"for a fix of {shorten(', '.join(check.name for check in failed), 200)}"
        if pull.mergeable is False and await self._has_conflicts(pull):
            return f"for its conflicts with {pull.base} to be resolved"
        verdicts = {review.who: review for review in reviews if review.state != "COMMENTED"}.values()
        if obstacle := self._obstacle(pull, checks, [review.state for review in verdicts]):
            return obstacle
        approvals = sum(review.state == "APPROVED" and review.commit == pull.head for review in verdicts)
        return await self._merge(pull, {"approvals": approvals, "checks": [check.name for check in checks]})

    async def _remarks(self, reviews: list[Review]) -> list[Remark]:
        found = await self._forge.comments(self._number)
        for review in reviews:
            if review.text and review.state in ("COMMENTED", "CHANGES_REQUESTED"):
                found.append(Remark(f"review-{review.id}", review.who, review.text))
            found += await self._forge.notes(self._number, review)
        return found

    def _key(self, id: str) -> str:
        return f"{self._change.repo} {id}"

    def _hear(self, id: str, who: str, text: str, source: Any) -> None:
        if self._job.state not in ("stopped", "paused"):  # someone may have stopped it while the forge answered
            where = f"{who}, on {self._change.repo}#{self._number}"
            self._desk.hear(
                self._job, ThreadMessage(self._key(id), where, text, source=source, branch=self._change.branch)
            )

    def _hear_of_fault(self, id: str, text: str) -> bool:
        """Says whether that starts a round."""
        since_a_person = takewhile(lambda said: said.source in ("checks", "coworker"), reversed(self._job.in_order()))
        if self._key(id) in self._job.said or sum(said.source == "checks" for said in since_a_person) >= UNATTENDED:
            return False
        self._hear(id, "the forge", text, "checks")
        return self._job.state == "working"

    async def _has_conflicts(self, pull: Pull) -> bool:
        base, files = await self._desk.remotes[self._change.repo].conflicts_of(self._change, pull.head)
        text = prompt("coworker/conflicts", base=pull.base, files=shorten(", ".join(files), 2000))
        if files and self._hear_of_fault(f"conflicts-{pull.head}", text):
            self._change.merging = base
            self._desk.save(self._job)
        return bool(files)

    def _obstacle(self, pull: Pull, checks: list[Check], verdicts: list[str]) -> str:
        pending = set(self._repo.required) - {check.name for check in checks}
        pending |= {check.name for check in checks if check.passed is None}
        obstacles = {
            "for checks to start": time.time() < self._change.pushed_at + self._desk.settings.poll_seconds,
            f"for {shorten(', '.join(sorted(pending)), 200)}": pending,
            "for a reviewer who asked for changes": "CHANGES_REQUESTED" in verdicts,
            "for the forge to find it mergeable": not pull.mergeable,
        }
        return next((why for why, holds in obstacles.items() if holds), "")

    async def _merge(self, pull: Pull, facts: dict[str, Any]) -> str:
        desk, job, change = self._desk, self._job, self._change
        exact = {"repo": change.repo, "number": pull.number, "base": change.base, "commit": pull.head}
        files = await desk.remotes[change.repo].files_of(change, pull.head)
        if job.state != "idle":  # there is something to answer first
            return ""
        policy = load_policy(desk.settings.policy, desk.folder)
        identity = Identity(MAIN, job.principal, policy)
        ruling = policy.decide(identity, Subject(MERGE), exact | facts | {"files": files}, time.time())
        by, expires = ruling.by, None
        if ruling.effect == "not granted" and desk.settings.asks_people:
            if not (grant := self._ask(exact)).is_live(pull.head):
                refused = f"for a person to merge it: the request was {grant.status()}"
                return "for an approver" if grant.state == "waiting" else refused
            by, expires = grant.by or "", grant.expires
        elif ruling.effect != "permitted":
            return f"for a person to merge it: the policy doesn't let me. {ruling.detail}".strip()
        if (key := f"merge {pull.head} {by}") not in change.audited:  # one record, however often the forge refuses
            record = audit.Record(
                agent=MAIN,
                on_behalf_of=job.principal,
                authorized_by=by,
                tool=MERGE,
                decision="allow",
                purpose=shorten(change.title, 120),
                expires=expires,
                arguments=cell_text(exact),
                trial=job.trial,
            )
            desk.store.write(lambda connection: audit.append(connection, [record]))
            change.audited.append(key)
            desk.save(job)
        await self._forge.merge(pull)
        change.state = "merged"
        return ""

    def _ask(self, exact: dict[str, Any]) -> grants.Grant:
        """For this very commit, so that nothing can be added after a person has looked."""
        job, change = self._job, self._change
        request = grants.Grant(
            digest(job.trial, exact)[:10],
            job.trial,
            MAIN,
            job.principal,
            MERGE,
            f"Merge {change.url}: {change.title}",
            exact,
            time.time() + self._desk.settings.elevation_seconds,
        )
        return self._desk.store.write(
            lambda db: (
                grants.find(db, job.trial, MAIN, MERGE, exact, exact["commit"], spend=True) or grants.ask(db, request)
            )
        )
