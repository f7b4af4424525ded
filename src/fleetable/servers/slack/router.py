"""The router hands each event to its thread. An event is on disk before Slack gets its answer, and the work comes after."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from slack_sdk.web.async_client import AsyncWebClient

from fleetable.apps.coworker.coworker import Coworker, open_coworker
from fleetable.apps.coworker.settings import DAY
from fleetable.core.errors import InputError, describe
from fleetable.servers.slack.config import CHANNEL, Config
from fleetable.servers.slack.thread import Thread, is_from_a_person, job_id, mention_of

log = logging.getLogger(__name__)

CATCH_UP_SECONDS = DAY
"""After a start, a mention this old is still taken up."""


class SlackRouter:
    def __init__(self, config: Config, client: AsyncWebClient, me: str, stack: AsyncExitStack) -> None:
        self._config = config
        self._client = client
        self._me = me
        self._stack = stack
        self._coworkers: dict[str, Coworker] = {}
        self._opening = asyncio.Lock()
        self._threads: dict[str, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def resume(self) -> None:
        lately = time.time() - CATCH_UP_SECONDS
        for channel in self._config.channels_seen():
            coworker = await self._coworker(channel)
            for job in coworker.jobs.values():
                thread = Thread(self._client, self._me, coworker, job)
                is_recent = any(message.at > lately for message in job.said.values())
                if is_recent or coworker.is_busy(job) or thread.unshown():
                    self._wake(thread)
            first = min((job.since for job in coworker.jobs.values()), default=time.time())
            self._start(self._find_mentions(channel, max(lately, first)))

    async def on_message(self, channel: str, message: dict[str, Any]) -> None:
        if not CHANNEL.fullmatch(channel) or not is_from_a_person(message):
            return
        id = job_id(channel, message.get("thread_ts") or message["ts"])
        is_mention = message.get("type") == "app_mention" or mention_of(self._me).search(message.get("text") or "")
        if not is_mention and id not in self._threads:
            return  # if it is ever mentioned there, it reads the thread
        coworker = await self._coworker(channel)
        job = coworker.job(id, message["user"])
        if message["ts"] not in job.said:
            thread = Thread(self._client, self._me, coworker, job)
            coworker.hear(job, thread.read(message))
            self._wake(thread)

    def on_button(self, click: dict[str, Any]) -> None:
        channel = click["channel"]["id"]
        user = click["user"]["id"]
        action = click["actions"][0]
        ts = click["message"].get("thread_ts") or click["message"]["ts"]
        coworker = self._coworkers.get(channel)
        job = coworker.jobs.get(job_id(channel, ts)) if coworker else None
        if not coworker or not job:
            return
        try:
            if action["action_id"] == "stop":
                coworker.stop(job, user)
            elif user not in coworker.settings.approvers:
                raise InputError("Only this channel's approvers can answer that.")
            else:
                coworker.answer(job, action["value"], user, granted=action["action_id"] == "approve")
        except InputError as error:
            self._start(self._client.chat_postEphemeral(channel=channel, user=user, thread_ts=ts, text=str(error)))
        self._wake(Thread(self._client, self._me, coworker, job))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _coworker(self, channel: str) -> Coworker:
        async with self._opening:
            if channel not in self._coworkers:
                coworker = open_coworker(self._config.folder(channel), self._config.of(channel), is_channel=True)
                self._coworkers[channel] = await self._stack.enter_async_context(coworker)
        return self._coworkers[channel]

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

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(done)
        return task


@asynccontextmanager
async def open_router(config: Config, client: AsyncWebClient, me: str) -> AsyncIterator[SlackRouter]:
    async with AsyncExitStack() as stack:
        router = SlackRouter(config, client, me, stack)
        try:
            await router.resume()
            yield router
        finally:
            await router.close()
