"""A thread's messages are rendered here as Block Kit. Only this file makes a mention, a labelled link or a button."""

import json
import re
from typing import Any, NamedTuple

from fleetable.access.grants import Grant
from fleetable.apps.coworker.caps import cost_in_words
from fleetable.apps.coworker.jobs import Job, Post
from fleetable.core.errors import shorten
from fleetable.core.prompts import clip

SECTION = 3000
"""Slack takes at most this many characters in one block."""
MAX_TEXT = 12_000
_PIECES = re.compile(r"(https?://[^\s<>|`]{0,500}[\w/])|.", re.DOTALL)
_STATES = {"working": "Working", "idle": "Done", "paused": "Paused. Mention me to go on", "stopped": "Stopped"}

Block = dict[str, Any]


class View(NamedTuple):
    text: str
    """Notifications show this text."""
    blocks: list[Block]
    broadcast: bool = False


def escape(text: str) -> str:
    return _without_pings(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def unescape(text: str) -> str:
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def sections(text: str, *, plain: bool = False) -> list[Block]:
    """Cut text into blocks that fit, but never inside an escape or a link. A link shows its whole address."""
    text = _without_pings(clip(text, MAX_TEXT))
    chunks = [""]
    for line in (text if plain else re.sub(r"\*\*(\w[^*\n]*)\*\*", r"*\1*", text)).splitlines(keepends=True):
        pieces = [f"<{escape(m[1])}>" if m[1] and not plain else escape(m[0]) for m in _PIECES.finditer(line)]
        for piece in ["".join(pieces)] if sum(map(len, pieces)) <= SECTION // 3 else pieces:
            if len(chunks[-1]) + len(piece) > SECTION:
                chunks.append("")
            chunks[-1] += piece
    kind = {"type": "plain_text", "emoji": False} if plain else {"type": "mrkdwn", "verbatim": True}
    return [{"type": "section", "text": kind | {"text": chunk}} for chunk in chunks if chunk.strip()]


def of_post(post: Post) -> View:
    blocks = sections(f"{post.text}\n{post.link}".strip() or "…")
    return View(escape(shorten(post.text, 300)), blocks, post.kind == "alert")


def of_progress(job: Job) -> View:
    live = [change for change in job.changes if change.is_live and change.state != "draft"]
    if job.state == "idle" and live:
        state = "Waiting"
    elif job.state == "idle" and job.problem:
        state = "Not finished"
    else:
        state = _STATES[job.state]
    lines = [f"*{state}* · {cost_in_words(job.cost())}"]
    if job.state == "working" and job.doing:
        lines.append(shorten(" ".join(job.doing.split()), 250))
    for change in job.changes:
        if change.state == "draft":
            continue
        line = f"{change.url or change.branch} is {change.state}"
        if change.waiting and job.state == "idle":
            line += f", waiting {shorten(change.waiting, 400)}"
        lines.append(line)
    blocks = sections("\n".join(lines))
    if job.state == "stopped":
        blocks.append(_trusted_section(f"Stopped{_by(job.stopped_by)}. Mention me to go on."))
    elif job.state != "idle" or live:
        blocks.append(_actions(_button("Stop", "stop", job.id)))
    return View(state, blocks)


def of_request(grant: Grant, approvers: list[str]) -> View:
    exact = "any arguments" if grant.arguments is None else json.dumps(grant.arguments, ensure_ascii=False)
    asked = f"May I use {grant.tool} once?"
    blocks = [*sections(f"{asked}\n{grant.reason}", plain=True), *sections(f"With {exact}", plain=True)]
    if grant.status() != "waiting":
        return View(escape(asked), [*blocks, _trusted_section(_ending_of(grant))])
    who = ", ".join(f"<@{user}>" for user in approvers[:100]) or "Nobody in Slack"
    note = f"{who} can answer."
    buttons = [_button("Deny", "deny", grant.id)]
    if len(exact) < MAX_TEXT - 10:
        buttons.insert(0, _button("Approve", "approve", grant.id, "primary"))
    else:
        note += " It is too long to show whole, so it can't be approved here."
    return View(escape(asked), [*blocks, _trusted_section(note), _actions(*buttons)])


def _ending_of(grant: Grant) -> str:
    by = _by(grant.by)
    if grant.state == "granted":
        return f"Approved{by}."
    return f"Denied{by}." if by else f"No longer open: {grant.status()}."


def _without_pings(text: str) -> str:
    """Slack is told not to parse these. This holds also where it can't be told, as in a file's comment."""
    return re.sub(r"@(?=here|channel|everyone|group)", "@\N{ZERO WIDTH SPACE}", text, flags=re.IGNORECASE)


def _by(user: str | None) -> str:
    return f" by <@{user}>" if re.fullmatch(r"[UW][A-Z0-9]+", user or "") else ""


def _trusted_section(markup: str) -> Block:
    return {"type": "section", "text": {"type": "mrkdwn", "verbatim": True, "text": markup}}


def _actions(*buttons: Block) -> Block:
    return {"type": "actions", "elements": list(buttons)}


def _button(label: str, action: str, value: str, style: str = "") -> Block:
    button = {"type": "button", "text": {"type": "plain_text", "text": label}, "action_id": action, "value": value}
    return button | ({"style": style} if style else {})
