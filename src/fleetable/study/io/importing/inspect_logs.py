"""Inspect's logs: `.eval`, a zip of JSON compressed with Zstandard, or the same as one `.json` file."""

import json  # not msgspec, since Inspect writes NaN
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from fleetable.core.errors import InputError, describe
from fleetable.core.items import cell_text
from fleetable.core.messages import Message, ToolCall, as_text
from fleetable.core.usage import Usage
from fleetable.fleets.recorded import Result
from fleetable.study.io.importing import Imported

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile

MAX_MEMBER = 1_000_000_000

_GRADES = {"c": 1.0, "p": 0.5, "i": 0.0, "n": 0.0, "yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_LIMITS = {
    "token": "token_limit",
    "cost": "token_limit",
    "time": "time_limit",
    "working": "time_limit",
    "context": "context_overflow",
}
_STOPS = {"max_tokens": "truncated", "model_length": "context_overflow", "content_filter": "refused"}


def is_log(path: Path) -> bool:
    if path.suffix.lower() != ".json":
        return path.suffix.lower() == ".eval"
    with path.open("rb") as file:
        return bool(re.match(rb'\s*\{\s*"version".{0,100}"eval"', file.read(200), re.DOTALL))


def read_log(path: Path) -> Iterator[Imported]:
    try:
        for header, sample in _samples(path):
            yield _imported(header["eval"]["model"], sample)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"this can't be read as an Inspect log ({describe(error)}).", path) from None


def _samples(path: Path) -> Iterator[tuple[Any, Any]]:
    if path.suffix.lower() == ".json":
        log = json.loads(path.read_bytes())
        yield from ((log, sample) for sample in log.get("samples") or ())
        return
    with zipfile.ZipFile(path) as archive:
        if any(member.file_size > MAX_MEMBER for member in archive.infolist()):
            raise InputError(f"a sample is larger than the limit of {MAX_MEMBER:,} bytes.", path)
        names = dict.fromkeys(
            archive.namelist()
        )  # a sample that was run again is in the archive twice, and the last counts
        header = json.loads(archive.read("header.json" if "header.json" in names else "_journal/start.json"))
        yield from ((header, json.loads(archive.read(name))) for name in names if name.startswith("samples/"))


def _imported(model: str, sample: dict[str, Any]) -> Imported:
    attached = sample.get("attachments") or {}
    given, choices = sample["input"], (sample.get("output") or {}).get("choices") or [{}]
    messages = [_message(entry, attached) for entry in sample.get("messages") or ()]
    used = list((sample.get("model_usage") or {}).values())
    keys = ("input_tokens", "input_tokens_cache_read", "input_tokens_cache_write", "output_tokens", "reasoning_tokens")
    outcome = _STOPS.get(choices[0].get("stop_reason", ""), "completed")
    outcome = (
        "harness_error"
        if sample.get("error")
        else _LIMITS.get(sample["limit"]["type"], "turn_limit")
        if sample.get("limit")
        else outcome
    )
    result = Result(
        item=str(sample["id"]),
        epoch=sample["epoch"] - 1,
        output=_text((choices[0].get("message") or {}).get("content"), attached),
        scores=dict(_scores(sample.get("scores") or {})),
        outcome=outcome,
        error=(sample.get("error") or {}).get("message", ""),
        usage=Usage(*(sum(usage.get(key) or 0 for usage in used) for key in keys)) if used else None,
        usd=sum(usage["total_cost"] for usage in used)
        if used and all(usage.get("total_cost") is not None for usage in used)
        else None,
        seconds=sample.get("working_time") or 0,
        model=model,
        messages=messages[:-1] if messages and messages[-1].role == "assistant" else messages,
    )
    text = _text(given, attached) if isinstance(given, str) else as_text(_message(entry, attached) for entry in given)
    return Imported(
        "",
        {"id": result.item, "input": text, "target": cell_text(sample.get("target"))},
        msgspec.convert(msgspec.to_builtins(result), Result),
    )


def _scores(scores: dict[str, Any]) -> Iterator[tuple[str, float | None]]:
    for name, score in scores.items():
        parts = (
            {f"{name}.{key}": value for key, value in score["value"].items()}
            if isinstance(score["value"], dict)
            else {name: score["value"]}
        )
        for label, value in parts.items():
            text = str(value).strip().lower()
            yield label, float(text) if re.fullmatch(r"-?\d+(\.\d+)?(e-?\d+)?", text) else _GRADES.get(text)


def _text(content: Any, attached: dict[str, str]) -> str:
    texts = (
        [part["text"] for part in content if part["type"] == "text"] if isinstance(content, list) else [content or ""]
    )
    return "\n".join(attached.get(text.removeprefix("attachment://"), text) for text in texts)


def _message(entry: dict[str, Any], attached: dict[str, str]) -> Message:
    calls = tuple(
        ToolCall(call["id"], call["function"], cell_text(call["arguments"])) for call in entry.get("tool_calls") or ()
    )
    call_id = entry.get("tool_call_id") if entry["role"] == "tool" else ""
    return Message(entry["role"], _text(entry["content"], attached), tool_calls=calls, call_id=call_id or "")
