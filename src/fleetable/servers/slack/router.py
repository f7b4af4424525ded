"""All channels and their threads. An event is on disk before Slack gets its answer, and the work comes after."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from slack_sdk.web.async_client import AsyncWebClient

from fleetable.apps.coworker.coworker import Coworker, open_desk
from fleetable.apps.coworker.settings import DAY
from fleetable.core.errors import InputError, describe
from fleetable.servers.slack.config import CHANNEL, Config
from fleetable.servers.slack.thread import Thread, is_from_a_person, job_id, mention_of

log = logging.getLogger(__name__)

CATCH_UP_SECONDS = DAY
"""After a start, a mention this old is still taken up."""


class SlackRouter:
    def __init__(self, config: Config, client: AsyncWebClient, me: str, stack: AsyncExitStack) -> None:
        self._config, self._client, self._me, self._stack = config, client, me, stack
        self._desks: dict[str, Coworker] = {}
        self._opening = asyncio.Lock()
        self._threads: dict[str, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def resume(self) -> None:
        lately = time.time() - CATCH_UP_SECONDS
        for channel in self._config.channels_seen():
            desk = await self._desk(channel)
            for job in desk.jobs.values():
                thread = Thread(self._client, self._me, desk, job)
                is_recent = any(said.at > lately for said in job.said.values())
                if is_recent or desk.is_busy(job) or thread.unshown():
                    self._wake(thread)
            first = min((job.since for job in desk.jobs.values()), default=time.time())
            self._start(self._find_mentions(channel, max(lately, first)))

    async def on_message(self, channel: str, message: dict[str, Any]) -> None:
        if not CHANNEL.fullmatch(channel) or not is_from_a_person(message):
            return
        id = job_id(channel, message.get("thread_ts") or message["ts"])
        is_mention = message.get("type") == "app_mention" or mention_of(self._me).search(message.get("text") or "")
        if not is_mention and id not in self._threads:
            return  # if it is ever mentioned there, it reads the thread
        desk = await self._desk(channel)
        if message["ts"] not in (job := desk.job(id, message["user"])).said:
            thread = Thread(self._client, self._me, desk, job)
            desk.hear(job, thread.read(message))
            self._wake(thread)

    def on_button(self, click: dict[str, Any]) -> None:
        channel, user, (action, *_) = click["channel"]["id"], click["user"]["id"], click["actions"]
        ts = click["message"].get("thread_ts") or click["message"]["ts"]
        if not (desk := self._desks.get(channel)) or not (job := desk.jobs.get(job_id(channel, ts))):
            return
        try:
            if action["action_id"] == "stop":
                desk.stop(job, user)
            elif user not in desk.settings.approvers:
                raise InputError("Only this channel's approvers can answer that.")
            else:
                desk.answer(job, action["value"], user, granted=action["action_id"] == "approve")
        except InputError as error:
            self._start(self._client.chat_postEphemeral(channel=channel, user=user, thread_ts=ts, text=str(error)))
        self._wake(Thread(self._client, self._me, desk, job))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _desk(self, channel: str) -> Coworker:
        async with self._opening:
            if channel not in self._desks:
                desk = open_desk(self._config.folder(channel), self._config.of(channel), is_channel=True)
                self._desks[channel] = await self._stack.enter_async_context(desk)
        return self._desks[channel]

    async def _find_mentions(self, channel: str, since: float) -> None:
        async for page in await self._client.conversations_history(channel=channel, oldest=f"{since:.6f}", limit=200):
            for message in reversed(page.get("messages", [])):
                await self.on_message(channel, message)

    def _wake(self, thread: Thread) -> None:
        async def run() -> None:
            try:
                await thread.run()
            finally:
                del self._threads[thread.job.id]

        if thread.job.id not in self._threads:
            self._threads[thread.job.id] = self._start(run())

    def _start(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[None]:
        def done(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                log.warning("%s", describe(error))

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(done)
        return task


@asynccontextmanager
async def open_office(config: Config, client: AsyncWebClient, me: str) -> AsyncIterator[SlackRouter]:
    async with AsyncExitStack() as stack:
        office = SlackRouter(config, client, me, stack)
        try:
            await office.resume()
            yield office
        finally:
            await office.close()
