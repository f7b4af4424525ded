"""A thread's messages become a job's, and Slack is brought into line with what the job has to show."""

import asyncio
import logging
import re
from typing import Any

import aiohttp
from slack_sdk.errors import SlackApiError, SlackClientError
from slack_sdk.web.async_client import AsyncWebClient

from fleetable.apps.coworker.coworker import Coworker
from fleetable.apps.coworker.jobs import Job, Post, ThreadMessage
from fleetable.apps.coworker.report import report, summary
from fleetable.apps.coworker.tools import read_memory
from fleetable.apps.coworker.work import work_on
from fleetable.core.errors import describe
from fleetable.core.hashing import digest
from fleetable.servers.slack import blocks

log = logging.getLogger(__name__)

TICK_SECONDS = 1.0
"""Slack takes about one message a second in a channel."""
PROGRESS_TICKS = 3
RETRY_SECONDS = 15.0
MAX_MESSAGES = 1000
SLACK_ERRORS = (SlackClientError, aiohttp.ClientError, TimeoutError)
_TRANSIENT_ERRORS = ("ratelimited", "internal_error", "fatal_error", "service_unavailable", "request_timeout", "")
_SUBTYPES_OF_PEOPLE = (None, "thread_broadcast", "file_share")
_PROGRESS = "progress"
_REFUSAL = "I only work in public channels of this workspace, unless my settings have `private: true` for a channel."


def job_id(channel: str, ts: str) -> str:
    return f"{channel}-{ts}"


def mention_of(user: str) -> re.Pattern[str]:
    return re.compile(rf"<@{user}(\|[^<>]*)?>")


def is_from_a_person(message: dict[str, Any]) -> bool:
    return bool(message.get("user")) and not message.get("bot_id") and message.get("subtype") in _SUBTYPES_OF_PEOPLE


def refusal_of(error: Exception) -> str:
    """Return Slack's code for an error that trying again would not mend, or else an empty string."""
    body = getattr(error.response, "data", None) if isinstance(error, SlackApiError) else None
    return "" if not isinstance(body, dict) or body.get("error", "") in _TRANSIENT_ERRORS else body["error"]


class Thread:
    def __init__(self, client: AsyncWebClient, me: str, coworker: Coworker, job: Job) -> None:
        self._client = client
        self._me = me
        self.coworker = coworker
        self.job = job
        self.channel, _, self.ts = job.id.partition("-")
        self._failed: dict[str, str] = {}

    def read(self, message: dict[str, Any]) -> ThreadMessage:
        """Convert a Slack message, and carry out any command in it. Messages may come in any order."""
        job = self.job
        at = float(message["ts"])
        job.since = job.since or at
        text, mentions = mention_of(self._me).subn("", message.get("text") or "")
        is_mention = mentions > 0 or message.get("type") == "app_mention"
        text = "\n".join([text.strip(" \n,:"), *_attached(message)]).strip()
        who = message.get("user") or message.get("username") or "a bot"
        said = ThreadMessage(message["ts"], who, blocks.unescape(text) or "See the thread.", at, wakes=False)
        if not is_from_a_person(message) or at < job.since:
            return said
        word = text.casefold().rstrip(".!?")
        if word in ("stop", "cancel"):
            if not any(later.wakes and later.at > at for later in job.said.values()):
                self.coworker.stop(job, who)
        elif word in ("report", "memory") and is_mention:
            job.posts.setdefault(f"{word} {message['ts']}", Post(self._command(word)))
        else:
            said.wakes = is_mention or job.state == "working"
        return said

    async def run(self) -> None:
        """Work on the job and keep Slack up to date, until there is nothing left to do or to show."""
        if not await self._catch_up():
            return
        working: asyncio.Task[None] | None = None
        tick = 0
        try:
            while True:
                if working and working.done():
                    working.result()
                    working = None
                if not working and self.coworker.is_busy(self.job):
                    working = asyncio.create_task(work_on(self.coworker, self.job))
                await self._show(with_progress=tick % PROGRESS_TICKS == 0 or self.job.state != "working")
                if not working and not self.coworker.is_busy(self.job) and not self.unshown():
                    return
                await asyncio.sleep(TICK_SECONDS)
                tick += 1
        finally:
            if working:
                working.cancel()
                await asyncio.wait([working])

    def unshown(self) -> dict[str, blocks.View]:
        job = self.job
        views = {_PROGRESS: blocks.of_progress(job)} if job.round > 1 or job.state != "idle" else {}
        views |= {key: blocks.of_post(post) for key, post in job.posts.items() if key not in job.shown}
        views |= {
            grant.id: blocks.of_request(grant, self.coworker.settings.approvers)
            for grant in self.coworker.requests(job)
        }
        return {
            key: view
            for key, view in views.items()
            if digest(view) not in (job.shown.get(key, ("", ""))[1], self._failed.get(key))
        }

    def _command(self, word: str) -> str:
        if word == "report":
            return summary(report(self.coworker.jobs.values()))
        notes = [f"{key}: {text}" for key, text in read_memory(self.coworker.store).items()]
        return "\n".join(notes) or "I remember nothing in this channel."

    async def _catch_up(self) -> bool:
        """Read the thread, since Slack drops events that nobody takes. Return whether the coworker may work here."""
        is_allowed = self.coworker.settings.private
        while True:
            try:
                is_allowed = is_allowed or await self._is_public()
                await (self._read_thread() if is_allowed else self._refuse())
                return is_allowed
            except SLACK_ERRORS as error:
                log.warning("Slack didn't answer about %s: %s", self.job.id, refusal_of(error) or describe(error))
                if refusal_of(error):
                    return is_allowed
                await asyncio.sleep(RETRY_SECONDS)

    async def _is_public(self) -> bool:
        try:
            found: Any = (await self._client.conversations_info(channel=self.channel))["channel"]
        except SlackApiError as error:
            if refusal_of(error) in ("channel_not_found", "missing_scope"):  # with no scope for private channels
                return False
            raise
        return not any(found.get(key) for key in ("is_private", "is_im", "is_mpim", "is_ext_shared"))

    async def _refuse(self) -> None:
        job = self.job
        asked = job.state == "working" or bool(self.unshown().keys() & job.posts.keys())
        for said in job.said.values():
            said.text, said.wakes = "", False
        job.state, job.posts = "idle", {}
        self.coworker.save(job)
        if asked:
            await self._put(f"refusal {len(job.said)}", blocks.of_post(Post(_REFUSAL)))

    async def _read_thread(self) -> None:
        job = self.job
        count = 0
        if not job.link:
            found = await self._client.chat_getPermalink(channel=self.channel, message_ts=self.ts)
            job.link = found.get("permalink", "")
        ours = {self._marker(key): key for key in self.unshown() if key not in job.shown}
        async for page in await self._client.conversations_replies(channel=self.channel, ts=self.ts, limit=200):
            for message in page.get("messages", []):
                marker = (message.get("blocks") or [{}])[0].get("block_id")
                if message.get("user") != self._me and message["ts"] not in job.said:
                    job.hear(self.read(message))
                elif message.get("user") == self._me and marker in ours:  # posted just before a crash
                    job.shown[ours[marker]] = (message["ts"], "")
                count += 1
            self.coworker.save(job)
            if count >= MAX_MESSAGES:
                break

    async def _show(self, *, with_progress: bool) -> None:
        for key, view in self.unshown().items():
            if with_progress or key != _PROGRESS or key not in self.job.shown:
                await self._put(key, view)

    async def _put(self, key: str, view: blocks.View) -> None:
        job = self.job
        ts, _ = job.shown.get(key, ("", ""))
        marked = [view.blocks[0] | {"block_id": self._marker(key)}, *view.blocks[1:]]
        message: Any = {
            "channel": self.channel,
            "text": view.text,
            "blocks": marked,
            "parse": "none",
            "link_names": False,
        }
        try:
            if (post := job.posts.get(key)) and post.kind == "image":
                await self._client.files_upload_v2(
                    channel=self.channel,
                    thread_ts=self.ts,
                    file=post.link,
                    filename="effect.png",
                    initial_comment=view.text,
                )
            elif ts:
                await self._client.chat_update(ts=ts, **message)
            else:
                # Fetching a preview would send a model's link to its server, with no click.
                quiet: Any = {"unfurl_links": False, "unfurl_media": False, "reply_broadcast": view.broadcast}
                ts = (await self._client.chat_postMessage(thread_ts=self.ts, **message, **quiet)).get("ts", "")
        except SLACK_ERRORS as error:
            log.warning("Slack didn't take a message in %s: %s", job.id, refusal_of(error) or describe(error))
            if refusal_of(error):
                self._failed[key] = digest(view)
            else:
                await asyncio.sleep(RETRY_SECONDS)
                await self._catch_up()  # it may have arrived after all
            return
        job.shown[key] = (ts, digest(view))
        self.coworker.save(job)

    def _marker(self, key: str) -> str:
        return digest(self.job.id, key)


def _attached(message: dict[str, Any]) -> list[str]:
    """Alerts from other apps keep their text in blocks or attachments. A person's blocks only repeat the text."""
    texts = [] if is_from_a_person(message) else [blocks.text_in(message.get("blocks"))]
    for part in message.get("attachments") or ():
        fields = [f"{field.get('title')}: {field.get('value')}" for field in part.get("fields") or ()]
        words = blocks.text_in([part.get("pretext"), part.get("title"), part.get("text"), fields, part.get("blocks")])
        texts.append(words or part.get("fallback") or "")
    texts = [text for text in texts if text and text != message.get("text")]
    return texts + [f"[a file that you can't open: {file.get('name')}]" for file in message.get("files") or ()]
