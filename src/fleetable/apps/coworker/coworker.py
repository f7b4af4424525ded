"""Where the coworker works for one channel or one task: a journal, with its caps, grants, audit, memory and jobs."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import aiohttp

from fleetable.access import grants
from fleetable.apps.coworker.caps import Caps
from fleetable.apps.coworker.follow import MERGE, follow
from fleetable.apps.coworker.forge import connect
from fleetable.apps.coworker.jobs import Change, Job, Post, ThreadMessage, put_job, read_jobs
from fleetable.apps.coworker.remote import Remote
from fleetable.apps.coworker.round import play_round
from fleetable.apps.coworker.settings import DAY, CoworkerSettings
from fleetable.core.errors import InputError, Stopped
from fleetable.core.folder import Folder
from fleetable.journal.store import Store

GRANT_SECONDS = DAY


class Coworker:
    def __init__(
        self, folder: Folder, settings: CoworkerSettings, store: Store, http: aiohttp.ClientSession, *, is_channel: bool
    ) -> None:
        self.folder, self.settings, self.store = folder, settings.of_the_agent(), store
        self.is_channel = is_channel
        self.caps = Caps(store, settings.limits, monthly=is_channel)
        self.remotes = {repo.label: Remote(repo, settings.author, folder, http) for repo in settings.repos}
        with store.connect() as connection:
            self.jobs = read_jobs(connection)
        for job in (job for job in self.jobs.values() if job.state == "paused"):
            job.state = "working"  # whoever started us again may have mended the cause
        self._rounds: dict[str, asyncio.Task[None]] = {}
        self._news: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._places = asyncio.Semaphore(settings.limits.concurrency)

    def job(self, id: str, principal: str) -> Job:
        return self.jobs.setdefault(id, Job(id, principal))

    def save(self, job: Job) -> None:
        self.store.write(lambda connection: put_job(connection, job))

    def hear(self, job: Job, said: ThreadMessage) -> bool:
        """It is on disk when this returns. Says whether it is new."""
        if is_new := job.hear(said):
            try:
                self.save(job)
            except Stopped:
                del job.said[said.id]  # so that it is new again when it is sent again
                raise
            self._news[job.id].set()
        return is_new

    def post(self, job: Job, id: str, post: Post) -> None:
        if job.posts.setdefault(id, post) is post:
            self.save(job)

    def stop(self, job: Job, who: str) -> None:
        """At once, also in the middle of a command. What was not pushed is dropped."""
        if job.state == "stopped":
            return
        job.round += job.state != "idle"
        job.state, job.stopped_by = "stopped", who
        for said in job.said.values():
            said.heard = True
        for change in job.changes:
            change.draft = change.merging = ""
        if running := self._rounds.get(job.id):
            running.cancel()
        self.withdraw(job, who)
        self.save(job)

    def requests(self, job: Job) -> list[grants.Grant]:
        """All that the job has asked of people, answered or not."""
        with self.store.connect() as connection:
            waiting = grants.read_grants(connection, state="waiting")
            job.requests += [g.id for g in waiting if g.trial.startswith(f"{job.id}-") and g.id not in job.requests]
            return [grant for id in job.requests for grant in grants.read_grants(connection, id=id)]

    def answer(self, job: Job, request: str, by: str, *, granted: bool) -> None:
        """For one use, and as narrowly as the request allows."""
        if request not in (grant.id for grant in self.requests(job)):
            raise InputError("That request is not from this thread.")
        terms = {"expires": time.time() + GRANT_SECONDS} if granted else {}
        self.store.write(lambda db: grants.answer(db, request, by, "granted" if granted else "denied", **terms))
        self._news[job.id].set()

    def withdraw(self, job: Job, by: str, tool: str | None = None) -> None:
        for grant in self.requests(job):
            if grant.status() == "waiting" and tool in (None, grant.tool):
                self.answer(job, grant.id, by, granted=False)

    def followed(self, job: Job) -> list[Change]:
        return [change for change in job.changes if change.is_followed and change.repo in self.remotes]

    def is_busy(self, job: Job) -> bool:
        return job.state == "working" or bool(self.followed(job))

    async def tend(self, job: Job, *, wait: bool = True) -> None:
        """Work and follow up, until all is merged or closed. Without `wait`, until there is nothing to do just now."""
        while self.is_busy(job):
            self._news[job.id].clear()
            if job.state == "working":
                await self._work(job)
                continue
            for change in self.followed(job):
                await follow(self, job, change)
            if job.state != "working" and not wait:
                return
            if self.is_busy(job):
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._news[job.id].wait(), self.settings.poll_seconds)

    async def _work(self, job: Job) -> None:
        async def in_turn() -> None:
            job.doing = "Waiting for other threads"
            async with self._places:
                await play_round(self, job)

        self.withdraw(job, self.settings.author.name, MERGE)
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
async def open_desk(folder: Folder, settings: CoworkerSettings, *, is_channel: bool) -> AsyncIterator[Coworker]:
    store = Store(folder.state)
    try:
        if not (only := store.try_lock("coworker")):
            raise Stopped(f"Another process is at work in {folder.state.parent}.")
        with only:
            async with connect() as http:
                yield Coworker(folder, settings, store, http, is_channel=is_channel)
    finally:
        store.close()
