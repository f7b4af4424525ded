"""A thread's messages are rendered here as Block Kit. Only this file makes a mention, a labelled link or a button."""

import json
import re
from collections.abc import Iterator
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
_FENCE = "```"
_ROOM_FOR_FENCES = 2 * len(f"{_FENCE}\n")
_FENCE_LINE = re.compile(r"[ \t]{0,12}```+[^`]*")
_HEADING = re.compile(r"^#{1,6} +(\S.*)")
_LINK = re.compile(r"!?\[([^\[\]\n]{1,300})\]\((https?://[^\s()]{1,500})\)")
_BOLD = re.compile(r"\*\*(\w[^*\n]*)\*\*")
_WORDS = ("title", "subtitle", "text", "body", "alt_text")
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
    """Cut text into blocks that fit, but never inside an escape or a link. A link shows its whole address.

    Slack formats each block by itself, so a code fence is closed at the end of a block and opened again in the next.
    """
    text = _without_pings(text)
    chunks = [""]
    is_open = False
    for line, is_code in _plain_lines(text) if plain else _markdown_lines(text):
        pieces = [escape(char) for char in line] if plain or is_code else _prose_pieces(line)
        for piece in ["".join(pieces)] if sum(map(len, pieces)) <= SECTION // 3 else pieces:
            is_full = len(chunks[-1]) + len(piece) > SECTION - _ROOM_FOR_FENCES
            if is_open and (is_full or not is_code):
                chunks[-1] += f"{_FENCE}\n"
                is_open = False
            if is_full:
                chunks.append("")
            if is_code and not is_open:
                chunks[-1] += f"{_FENCE}\n"
                is_open = True
            chunks[-1] += piece
    if is_open:
        chunks[-1] += _FENCE
    kind = {"type": "plain_text", "emoji": False} if plain else {"type": "mrkdwn", "verbatim": True}
    return [{"type": "section", "text": kind | {"text": chunk}} for chunk in chunks if chunk.strip()]


def _plain_lines(text: str) -> list[tuple[str, bool]]:
    return [(line, False) for line in clip(text, MAX_TEXT).splitlines(keepends=True)]


def _markdown_lines(text: str) -> Iterator[tuple[str, bool]]:
    """Yield each line with whether it is code, and leave the fences out. A long text loses its middle."""
    is_code = False
    half, left_out = MAX_TEXT // 2, max(0, len(text) - MAX_TEXT)
    start = 0
    for line in text.splitlines(keepends=True):
        end = start + len(line)
        is_fence = bool(_FENCE_LINE.fullmatch(line))
        if is_fence:
            is_code = not is_code
        shown = "" if is_fence else line
        if left_out:
            if before := shown[: max(0, half - start)]:
                yield before, is_code
            if start <= half < end:
                yield f"\n[{left_out:,} characters left out]\n", False
            shown = shown[max(0, half + left_out - start) :]
        if shown:
            yield shown, is_code
        start = end


def _prose_pieces(line: str) -> list[str]:
    """Reword a line of Markdown as Slack's mrkdwn, which has no headings. A label never hides a link's address."""
    line = _HEADING.sub(lambda heading: f"*{heading[1].strip('*# ')}*", line)
    line = _BOLD.sub(r"*\1*", _LINK.sub(r"\1 (\2)", line))
    return [
        f"<{escape(found[1])}>" if found[1] else escape(found[0]) for found in _PIECES.finditer(_without_pings(line))
    ]


def text_in(element: Any) -> str:
    """The words of blocks that another app posted, whatever their layout. Buttons and other controls are left out."""
    if isinstance(element, list):
        return "\n".join(filter(None, map(text_in, element)))
    if not isinstance(element, dict):
        return element if isinstance(element, str) else ""
    kind = element.get("type")
    if kind in ("actions", "context_actions", "input"):
        return ""
    if kind in ("rich_text_section", "rich_text_preformatted", "rich_text_quote"):
        return "".join(map(text_in, element.get("elements") or ()))
    if kind == "link":
        return f"{element['text']} ({element['url']})" if element.get("text") else element["url"]
    children = [value for value in element.values() if isinstance(value, list)]
    return text_in([*map(element.get, _WORDS), *children])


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
    if grant.revoked_by:
        return f"Approved{by}, and revoked{_by(grant.revoked_by)}."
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
