"""A log as a judge reads it: a numbered line a turn, within a limit of characters."""

import re
from collections.abc import Sequence

from fleetable.core.errors import shorten
from fleetable.core.items import cell_text
from fleetable.scoring.detectors.turns import Turn

SHORTEST_LINE = 60
"""No line is cut to fewer characters. Where even that is too much, the middle of the log is left out."""
_GAP = 40
"""The room that is kept for the line which says so."""

_NUMBER = re.compile(r"^\[(\d+)\] ", re.MULTILINE)
_TAG = re.compile(r"<(?=[\s/]{0,9}(?:told|call|result|error)\b)", re.IGNORECASE)


def excerpt(turns: Sequence[Turn], limit: int) -> str:
    """Long turns are cut first, and all to one length. No text holds a line break, so none can pose as a turn."""
    lines = [(f"[{number}] {shorten(_flat(turn.agent), 40)}: ", _body(turn)) for number, turn in enumerate(turns)]
    gap = len(lines)
    if sum(min(SHORTEST_LINE, len(head) + len(body)) + 1 for head, body in lines) > limit:
        limit -= _GAP
        kept = limit // (SHORTEST_LINE + 1)
        gap = kept - kept // 2
        lines = lines[:gap] + lines[len(lines) - kept // 2 :]
    width = _widest([len(head) + len(body) for head, body in lines], limit - len(lines))
    shown = [head + _cut(body, width - len(head)) for head, body in lines]
    if left_out := len(turns) - len(lines):
        shown.insert(gap, f"({left_out:,} turns left out)")
    return "\n".join(shown)


def numbers_in(text: str) -> list[int]:
    """Give the numbers of the turns that an excerpt shows."""
    return [int(number) for number in _NUMBER.findall(text)]


def _widest(lengths: list[int], room: int) -> int:
    """Find the greatest width at which lines of these lengths fit the room."""
    for done, length in enumerate(sorted(lengths)):
        share = room // (len(lengths) - done)
        if length > share:
            return share
        room -= length
    return max(lengths, default=0)


def _body(turn: Turn) -> str:
    parts = [("told", turn.heard or None), ("", turn.text)]
    for action in turn.actions:
        parts.append(("call", f"{action.name} {cell_text(action.arguments)}"))
        parts.append(("error" if action.failed else "result", action.result))
    # An agent that writes out a call and its result must not seem to have made one.
    safe = ((tag, _TAG.sub("&lt;", text)) for tag, text in parts if text is not None)
    return _flat(" ".join(f"<{tag}> {text} </{tag}>" if tag else text for tag, text in safe))


def _flat(text: str) -> str:
    return " ".join(text.encode(errors="replace").decode().split())


def _cut(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    tail = max(0, limit - 1) // 2
    return text[: max(0, limit - 1 - tail)] + "…" + text[len(text) - tail :]
