"""A function's result, or a command's output, is read here as an answer about a candidate."""

import re
from contextlib import suppress
from typing import Any

import msgspec

from fleetable.apps.funnel.candidate import CRASH, StageAnswer
from fleetable.apps.funnel.settings import PRODUCT, VERIFY
from fleetable.core.errors import shorten
from fleetable.core.items import cell_text
from fleetable.core.outcomes import Ended
from fleetable.core.prompts import clip
from fleetable.judge.words import FAIL, PASS, label_of, passes
from fleetable.sandbox.process import ProcessResult

INCONCLUSIVE = "inconclusive"

_WORDS = {
    PASS: ("verified", "confirmed", "positive", "accept", "accepted", "valid", "ok", "y", "✓", "✔"),
    FAIL: ("refuted", "rejected", "reject", "negative", "invalid", "not verified", "not confirmed", "n", "✗", "✘"),
    INCONCLUSIVE: ("unclear", "unsure", "unknown", "?"),
    "": ("pending", "tbd"),
}
_ALIASES = {word: label for label, words in _WORDS.items() for word in words}
_DECIDE = ("filter", "check", VERIFY)
_DECISIONS = ("keep", "verified", "verdict")
_STACK_TRACE = re.compile(r'^Traceback |^  File ".*", line \d|^    at .*:\d+:\d+\)?$|^Execution halted', re.MULTILINE)
"""Python, Node and R exit with 1 after a crash too, and a crash is no verdict."""


def verdict_label(word: Any) -> str | None:
    """People and scripts have the same words for a verdict."""
    return label_of(word, _ALIASES)


def interpret(value: Any, kind: str) -> StageAnswer:
    """Read what a script gave for one candidate. None is a no from a filter, a pass from a check, and no verdict."""
    if isinstance(value, dict):
        return _verdict(value) if kind == VERIFY else _object(value, kind)
    if kind in PRODUCT:
        return StageAnswer(fields={PRODUCT[kind]: value})
    if kind == VERIFY and (value is None or _is_verdict(value)):
        return _verdict({"verified": value})
    if value is None:
        return StageAnswer(kind != "filter")
    if kind in _DECIDE and isinstance(value, bool | str):
        return StageAnswer(value is True, value if isinstance(value, str) else "")
    if kind in _DECIDE and isinstance(value, list) and list(map(type, value)) == [bool, str]:
        return StageAnswer(*value)
    wanted = "true, false, the reason for a no, or an object" if kind in _DECIDE else "an object of new fields"
    return StageAnswer(error=f"it gave {shorten(repr(value), 60)}, not {wanted}")


def _is_verdict(value: Any) -> bool:
    return isinstance(value, str) and verdict_label(value) in (PASS, FAIL, INCONCLUSIVE)


def _object(value: dict[str, Any], kind: str) -> StageAnswer:
    fields = dict(value)
    keep = fields.pop("keep", None if kind == "filter" else True)
    reason = cell_text(fields.pop("reason", ""))
    followups = fields.pop("followups", None) or []
    if not isinstance(keep, bool):
        return StageAnswer(fields=fields, error=f"`keep` should be true or false, not {shorten(repr(keep), 60)}")
    if not (isinstance(followups, list) and all(isinstance(entry, dict) for entry in followups)):
        return StageAnswer(error="`followups` should be a list of objects")
    return StageAnswer(keep, reason, fields, followups)


def _verdict(value: dict[str, Any]) -> StageAnswer:
    decision = next((value[name] for name in _DECISIONS if name in value), None)
    reason = cell_text(value.get("reason", value.get("note")))
    cost = {"usd": value.get("usd", value.get("cost"))}
    verified = passes(verdict_label(decision))
    if verified is None:
        return StageAnswer(fields=cost, error=reason or f"it gave {shorten(repr(decision), 60)} as its verdict")
    return StageAnswer(verified, reason, cost)


def read_output(finished: ProcessResult, kind: str, batch: int | None) -> list[StageAnswer]:
    """Read a command's output, in which its standard error follows a null byte."""
    output, _, errors = (part.rstrip() for part in finished.text.rpartition("\0"))
    refuses = finished.status == 1 and not batch and kind in _DECIDE and not _STACK_TRACE.search(errors)
    output, errors = output.strip(), errors.strip()
    if finished.status and not refuses:
        raise Ended(CRASH, f"{finished.killed or f'exit status {finished.status}'}: {clip(errors or output, 600)}")
    if not batch:
        return [_single(output, kind, errors if refuses else None)]
    lines = [line for line in output.split("\n") if line.strip()]
    if len(lines) != batch:
        raise Ended(CRASH, f"it printed {len(lines)} lines for {batch} candidates")
    return [_line(line, kind) for line in lines]


def _single(output: str, kind: str, refusal: str | None) -> StageAnswer:
    """Read the output or its last line as JSON, or else as text. A no stands, whether printed or given by exit status."""
    value: Any = output
    last = output.rpartition("\n")[2]
    for text in (last, output):
        with suppress(msgspec.DecodeError, RecursionError):
            value = msgspec.json.decode(text)
    if kind not in _DECIDE:
        return interpret(value, kind)
    if not isinstance(value, dict):
        word = (verdict_label if kind == VERIFY else label_of)(last.strip('"'))
        keep = None if kind == VERIFY and word == INCONCLUSIVE else word != FAIL
        value = {"keep": keep, "reason": clip(output or refusal or "", 1000)}
    keys = _DECISIONS if kind == VERIFY else ("keep", "verified")
    decision = next((value[name] for name in keys if name in value), True)
    return interpret(value | {"keep": refusal is None and decision}, kind)


def _line(line: str, kind: str) -> StageAnswer:
    try:
        return interpret(msgspec.json.decode(line), kind)
    except (msgspec.DecodeError, RecursionError):
        return StageAnswer(error=f"it printed {shorten(line, 80)!r}, which is not JSON")
