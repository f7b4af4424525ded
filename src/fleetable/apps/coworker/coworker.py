"""A `Coworker` holds the state of one channel or one task: its journal, caps, grants, repositories and jobs."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import aiohttp

from fleetable.access import grants
from fleetable.apps.coworker.caps import SpendingCaps, cost_in_words
from fleetable.apps.coworker.forge import connect
from fleetable.apps.coworker.jobs import Change, Job, Post, ThreadMessage, put_job, read_jobs
from fleetable.apps.coworker.remote import Remote
from fleetable.apps.coworker.settings import DAY, CoworkerSettings
from fleetable.core.errors import InputError, Stopped
from fleetable.core.folder import Folder
from fleetable.journal.store import Store

GRANT_SECONDS = DAY
MERGE_TOOL = "merge_pull_request"
"""Policies, grants and the audit know a merge by this name, though no agent can call it."""


class Coworker:
    def __init__(
        self, folder: Folder, settings: CoworkerSettings, store: Store, http: aiohttp.ClientSession, *, is_channel: bool
    ) -> None:
        self.folder = folder
        self.settings = settings.with_implied_tools()
        self.store = store
        self.is_channel = is_channel
        self.caps = SpendingCaps(store, settings.limits, monthly=is_channel)
        self.remotes = {repo.label: Remote(repo, settings.author, folder, http) for repo in settings.repos}
        with store.connect() as connection:
            self.jobs = read_jobs(connection)
        for job in self.jobs.values():
            if job.state == "paused":
                job.state = "working"  # whoever started us again may have mended the cause
        self.pause_causes: dict[str, Exception] = {}
        """This is the error that last paused each job in this process."""
        self._rounds: dict[str, asyncio.Task[None]] = {}
        self._wakeups: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._round_slots = asyncio.Semaphore(settings.limits.concurrency)

    def job(self, id: str, principal: str) -> Job:
        return self.jobs.setdefault(id, Job(id, principal))

    def subfolder(self, repo: str) -> str:
        """Where a repository lies in the workspace. One that is alone fills it."""
        return repo if len(self.remotes) > 1 else ""

    def save(self, job: Job) -> None:
        self.store.write(lambda connection: put_job(connection, job))

    def hear(self, job: Job, message: ThreadMessage) -> bool:
        """Add a message to a job, and return whether it is new. It is on disk when this returns."""
        if not job.hear(message):
            return False
        try:
            self.save(job)
        except Stopped:
            del job.said[message.id]  # so that it is new again when it is sent again
            raise
        self._wakeups[job.id].set()
        return True

    def post(self, job: Job, id: str, post: Post) -> None:
        """Show something in the job's thread, once for each id."""
        if job.posts.setdefault(id, post) is post:
            self.save(job)

    def stop(self, job: Job, who: str) -> None:
        """Stop a job at once, even in the middle of a command. What was not pushed is dropped."""
        if job.state == "stopped":
            return
        if job.state != "idle":
            job.round += 1
        job.state = "stopped"
        job.stopped_by = who
        for message in job.said.values():
            message.heard = True
        for change in job.changes:
            change.draft = change.merging = ""
        if running := self._rounds.get(job.id):
            running.cancel()
        self.withdraw(job, who)
        self.save(job)

    def requests(self, job: Job) -> list[grants.Grant]:
        """Return all that the job has asked of people, answered or not."""
        with self.store.connect() as connection:
            for grant in grants.read_grants(connection, state="waiting"):
                if grant.trial.startswith(f"{job.id}-") and grant.id not in job.requests:
                    job.requests.append(grant.id)
            return [grant for id in job.requests for grant in grants.read_grants(connection, id=id)]

    def answer(self, job: Job, request: str, by: str, *, granted: bool) -> None:
        """Answer a request. A grant is for one use, and is as narrow as the request allows."""
        if request not in (grant.id for grant in self.requests(job)):
            raise InputError("That request is not from this thread.")
        terms = grants.Terms(expires=time.time() + GRANT_SECONDS) if granted else grants.Terms()
        self.store.write(lambda db: grants.answer(db, request, by, "granted" if granted else "denied", **terms))
        self._wakeups[job.id].set()

    def withdraw(self, job: Job, by: str, tool: str | None = None) -> None:
        """Deny the job's waiting requests, or only those for one tool."""
        for grant in self.requests(job):
            if grant.status() == "waiting" and tool in (None, grant.tool):
                self.answer(job, grant.id, by, granted=False)

    def close_change(self, job: Job, change: Change) -> None:
        """Tell the thread that a change was merged or closed, and what it cost."""
        change.waiting = ""
        name = f"{change.repo}#{change.number}" if change.number else change.branch
        self.withdraw(job, self.settings.author.name, MERGE_TOOL)
        text = f"{name} was {change.state}. It took {cost_in_words(job.cost(change))}."
        self.post(job, f"end {change.repo} {change.branch}", Post(text, link=change.url))

    def followed(self, job: Job) -> list[Change]:
        return [change for change in job.changes if change.is_followed and change.repo in self.remotes]

    def is_busy(self, job: Job) -> bool:
        return job.state == "working" or bool(self.followed(job))

    def clear_wakeup(self, job: Job) -> None:
        self._wakeups[job.id].clear()

    async def sleep(self, job: Job) -> None:
        """Wait until the next poll is due, unless a message or an answer has come since `clear_wakeup`."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._wakeups[job.id].wait(), self.settings.poll_seconds)

    async def run_stoppably(self, job: Job, work: Callable[[], Awaitable[None]]) -> None:
        """Run a job's round once a slot is free. `stop` cancels the round, and this then returns normally."""

        async def in_turn() -> None:
            job.doing = "Waiting for other threads"
            async with self._round_slots:
                await work()

        running = self._rounds[job.id] = asyncio.create_task(in_turn())
        try:
            await asyncio.wait([running])
        finally:
            del self._rounds[job.id]
            running.cancel()
            await asyncio.wait([running])
        if not running.cancelled():
            running.result()


@asynccontextmanager
async def open_coworker(folder: Folder, settings: CoworkerSettings, *, is_channel: bool) -> AsyncIterator[Coworker]:
    store = Store(folder.state)
    try:
        lock = store.try_lock("coworker")
        if not lock:
            raise Stopped(f"Another process is at work in {folder.state.parent}.")
        with lock:
            async with connect() as http:
                yield Coworker(folder, settings, store, http, is_channel=is_channel)
    finally:
        store.close()
