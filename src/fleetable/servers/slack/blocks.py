"""What a thread shows, as Block Kit. Only this file makes a mention, a labelled link or a button: no text can."""

import json
import re
from typing import Any, NamedTuple

from fleetable.access.grants import Grant
from fleetable.apps.coworker.caps import amount
from fleetable.apps.coworker.jobs import Job, Post
from fleetable.core.errors import shorten
from fleetable.core.prompts import clip

SECTION = 3000
"""Slack's limit on one block's text."""
MAX_TEXT = 12_000
_PIECES = re.compile(r"(https?://[^\s<>|`]{0,500}[\w/])|.", re.DOTALL)
_STATES = {"working": "Working", "idle": "Done", "paused": "Paused. Mention me to go on", "stopped": "Stopped"}

Block = dict[str, Any]


class View(NamedTuple):
    text: str
    """For notifications."""
    blocks: list[Block]
    broadcast: bool = False


def escape(text: str) -> str:
    return _without_pings(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def unescape(text: str) -> str:
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def sections(text: str, *, plain: bool = False) -> list[Block]:
    """Cut to fit, but never inside an escape or a link. A link shows its whole address."""
    text = _without_pings(clip(text, MAX_TEXT))
    chunks = [""]
    for line in (text if plain else re.sub(r"\*\*(\w[^*\n]*)\*\*", r"*\1*", text)).splitlines(keepends=True):
        pieces = [f"<{escape(m[1])}>" if m[1] and not plain else escape(m[0]) for m in _PIECES.finditer(line)]
        for piece in ["".join(pieces)] if sum(map(len, pieces)) <= SECTION // 3 else pieces:
            chunks += [""] * (len(chunks[-1]) + len(piece) > SECTION)
            chunks[-1] += piece
    kind = {"type": "plain_text", "emoji": False} if plain else {"type": "mrkdwn", "verbatim": True}
    return [{"type": "section", "text": kind | {"text": chunk}} for chunk in chunks if chunk.strip()]


def of_post(post: Post) -> View:
    blocks = sections(f"{post.text}\n{post.link}".strip() or "…")
    return View(escape(shorten(post.text, 300)), blocks, post.kind == "alert")


def of_progress(job: Job) -> View:
    live = [change for change in job.changes if change.is_live and change.state != "draft"]
    state = "Waiting" if job.state == "idle" and live else _STATES[job.state]
    state = "Not finished" if state == "Done" and job.problem else state
    lines = [f"*{state}* · {amount(job.cost())}"]
    lines += [shorten(" ".join(job.doing.split()), 250)] * (job.state == "working" and bool(job.doing))
    for change in (change for change in job.changes if change.state != "draft"):
        waits = f", waiting {shorten(change.waiting, 400)}" * bool(change.waiting and job.state == "idle")
        lines.append(f"{change.url or change.branch} is {change.state}{waits}")
    blocks = sections("\n".join(lines))
    if job.state == "stopped":
        blocks.append(_own(f"Stopped{_by(job.stopped_by)}. Mention me to go on."))
    elif job.state != "idle" or live:
        blocks.append(_actions(_button("Stop", "stop", job.id)))
    return View(state, blocks)


def of_request(grant: Grant, approvers: list[str]) -> View:
    exact = "any arguments" if grant.arguments is None else json.dumps(grant.arguments, ensure_ascii=False)
    asked = f"May I use {grant.tool} once?"
    blocks = [*sections(f"{asked}\n{grant.reason}", plain=True), *sections(f"With {exact}", plain=True)]
    if (status := grant.status()) != "waiting":
        by = _by(grant.by)
        ending = (
            f"Approved{by}." if grant.state == "granted" else f"Denied{by}." if by else f"No longer open: {status}."
        )
        return View(escape(asked), [*blocks, _own(ending)])
    can_be_read = len(exact) < MAX_TEXT - 10
    buttons = [_button("Approve", "approve", grant.id, "primary")] * can_be_read + [_button("Deny", "deny", grant.id)]
    who = ", ".join(f"<@{user}>" for user in approvers[:100]) or "Nobody in Slack"
    note = f"{who} can answer." + " It is too long to show whole, so it can't be approved here." * (not can_be_read)
    return View(escape(asked), [*blocks, _own(note), _actions(*buttons)])


def _without_pings(text: str) -> str:
    """Slack is told not to parse these. This holds also where it can't be told, as in a file's comment."""
    return re.sub(r"@(?=here|channel|everyone|group)", "@\N{ZERO WIDTH SPACE}", text, flags=re.IGNORECASE)


def _by(user: str | None) -> str:
    return f" by <@{user}>" if re.fullmatch(r"[UW][A-Z0-9]+", user or "") else ""


def _own(markup: str) -> Block:
    return {"type": "section", "text": {"type": "mrkdwn", "verbatim": True, "text": markup}}


def _actions(*buttons: Block) -> Block:
    return {"type": "actions", "elements": list(buttons)}


def _button(label: str, action: str, value: str, style: str = "") -> Block:
    button = {"type": "button", "text": {"type": "plain_text", "text": label}, "action_id": action, "value": value}
    return button | ({"style": style} if style else {})
