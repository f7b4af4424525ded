"""What a server's error means, and so what to do about it."""

import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, Literal

import msgspec

from fleetable.core.errors import describe, shorten

Kind = Literal[
    "busy",
    "failed",
    "garbled",
    "unreachable",
    "rejected",
    "refused",
    "overflow",
    "overtime",
    "credentials",
    "quota",
    "proxy",
    "certificate",
]

_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|prompt is too long|maximum context length"
    r"|exceeds? (the )?(available |model's )?context|longer than the (model's )?(context|maximum model) length"
    r"|exceeds the maximum number of tokens allowed|input is too long for requested model"
    r"|reduce the length of the messages|maximum prompt length is|greater than the context length",
    re.IGNORECASE,
)
_QUOTA = re.compile(
    r"insufficient_quota|billing_|credit balance is too low|API usage limits|spend_limit", re.IGNORECASE
)
_DAILY_LIMIT = re.compile(r"per[ _-]?day|daily (?:quota|limit)|\b[RT]PD\b", re.IGNORECASE)
_WINDOW = re.compile(r"maximum context length is (\d+)")
_PROMPT = re.compile(r"(\d+) (?:in the messages|in your prompt|input tokens|of text input)")
_ABOUT_CONTENT = re.compile(r"moderation|flagged|guardrail", re.IGNORECASE)
_POLICY_CODE = re.compile(
    r'"code":\s*"(content_filter|content_policy_violation|cyber_policy|bio_policy)"|flagged as potentially violating'
)
_WRONG_KEY = re.compile(r"API_KEY_INVALID|API key (not valid|expired)|Incorrect API key", re.IGNORECASE)
"""Gemini and xAI say this with a 400."""
_RETRY_DELAY = re.compile(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"')
"""Gemini puts the wait in the body."""
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "throttlingException": 429,
    "serviceUnavailableException": 503,
    "overloaded_error": 529,
}

MALFORMED = (msgspec.DecodeError, RecursionError, LookupError, TypeError, AttributeError, ValueError)
"""What reading a reply raises when it doesn't have its protocol's form."""


@dataclass
class Failure(Exception):
    """One attempt gave no reply."""

    kind: Kind
    detail: str
    maybe_billed: bool = False
    retry_after: float | None = None
    status: int | None = None


def from_status(status: int, text: str, headers: Mapping[str, str]) -> Failure:
    wait = _retry_after(headers)
    if status == 429 and wait is None and _DAILY_LIMIT.search(text):
        return Failure("quota", f"HTTP {status}: {_message(text)}", status=status)
    if wait is None and (delay := _RETRY_DELAY.search(text)):
        wait = float(delay[1])
    # A gateway that timed out (504, 524) may have left the model to finish, and to bill.
    maybe_billed = status in (504, 524)
    return Failure(_kind(status, text, wait), f"HTTP {status}: {_message(text)}", maybe_billed, wait, status)


def from_error_object(error: Any) -> Failure:
    """Classify an error that came inside a 200 reply or a stream."""
    text = msgspec.json.encode({"error": error}).decode()
    code = (error.get("code") or error.get("type")) if isinstance(error, dict) else None
    kind = _kind(code if isinstance(code, int) else status_of_type(str(code)), text, None)
    if kind in ("failed", "rejected"):
        kind = "garbled"
    return Failure(kind, f"error inside a 200 reply: {_message(text)}", maybe_billed=True)


def from_malformed(error: Exception) -> Failure:
    return Failure("garbled", f"the reply breaks the protocol ({describe(error)})", maybe_billed=True)


def status_of_type(name: str) -> int:
    """Give the HTTP status that a type of error stands for, where it came without one."""
    return _STATUS_OF_TYPE.get(name, 500)


def _kind(status: int, text: str, wait: float | None) -> Kind:
    if _QUOTA.search(text) or (status == 402 and wait is None):
        return "quota"
    if _POLICY_CODE.search(text):
        return "refused"
    if status == 401 or _WRONG_KEY.search(text) or (status == 403 and not _ABOUT_CONTENT.search(text)):
        return "credentials"
    if status in (402, 429, 498, 503, 529):  # Groq's flex tier says 498 when it is full.
        return "busy"
    if _OVERFLOW.search(text):
        return "rejected" if _prompt_is_short(text) else "overflow"
    return "failed" if status >= 500 or status in (408, 409) else "rejected"


def _prompt_is_short(text: str) -> bool:
    """Some servers count `max_tokens` against the context. If the prompt is a small part, the setting is to blame."""
    window, prompt = _WINDOW.search(text), _PROMPT.search(text)
    return bool(window and prompt and int(prompt[1]) * 4 < int(window[1]))


def _message(text: str) -> str:
    try:
        found = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        found = text
    for key in ("error", "message"):
        found = found.get(key, found) if isinstance(found, dict) else found
    return shorten(" ".join(str(found).split()), 500)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """Read how many seconds to wait. The header holds seconds or a date; OpenAI also sends milliseconds."""
    try:
        if milliseconds := headers.get("retry-after-ms"):
            seconds = float(milliseconds) / 1000
        elif (value := headers.get("retry-after", "")).replace(".", "").isdigit():
            seconds = float(value)
        else:
            seconds = parsedate_to_datetime(value).timestamp() - time.time()
    except ValueError:
        return None
    return max(0.0, seconds) if math.isfinite(seconds) else None
