"""Inspect's logs: `.eval`, a zip of JSON compressed with Zstandard, or the same as one `.json` file."""

import json  # not msgspec, since Inspect writes NaN
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from fleetable.core.errors import InputError, describe
from fleetable.core.items import cell_text
from fleetable.core.messages import Message, ToolCall, as_text
from fleetable.core.usage import Usage
from fleetable.fleets.imported import Result
from fleetable.study.io.importing.imported import Imported, checked, with_columns

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile

MAX_MEMBER = 1_000_000_000

_WHOLE_SAMPLE = re.compile(r"samples/.*_epoch_\d+\.json", re.DOTALL)
_CHUNKED_SAMPLE = re.compile(r"samples/.*_epoch_\d+/sample\.json", re.DOTALL)
_GRADES = {"c": 1.0, "p": 0.5, "i": 0.0, "n": 0.0, "yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_LIMITS = {
    "token": "token_limit",
    "cost": "token_limit",
    "time": "time_limit",
    "working": "time_limit",
    "context": "context_overflow",
}
_USAGE = {
    "input": "input_tokens",
    "cached": "input_tokens_cache_read",
    "cache_write": "input_tokens_cache_write",
    "output": "output_tokens",
    "reasoning": "reasoning_tokens",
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
        # A sample that was run again is in the archive twice, and the last one counts.
        names = dict.fromkeys(archive.namelist())
        header = json.loads(archive.read("header.json" if "header.json" in names else "_journal/start.json"))
        chunks: defaultdict[str, list[str]] = defaultdict(list)
        for name in names:
            chunks[name.rpartition("/")[0]].append(name)
        for name in names:
            if _WHOLE_SAMPLE.fullmatch(name):
                yield header, json.loads(archive.read(name))
            elif _CHUNKED_SAMPLE.fullmatch(name):
                yield header, _joined(archive, name.rpartition("/")[0], chunks)


def _joined(archive: zipfile.ZipFile, folder: str, chunks: dict[str, list[str]]) -> dict[str, Any]:
    """A chunked sample is a folder. Its messages and attachments are lists, cut into files that are named by index."""

    def sequence(kind: str) -> list[Any]:
        names = sorted(chunks.get(f"{folder}/{kind}", ()), key=lambda name: int(PurePosixPath(name).stem))
        return [entry for name in names for entry in json.loads(archive.read(name))]

    sample = json.loads(archive.read(f"{folder}/sample.json"))
    pool = sequence("messages")
    sample["messages"] = [message for start, end in sample["message_refs"] for message in pool[start:end]]
    sample["attachments"] = dict(enumerate(sequence("attachments")))
    if f"{folder}/metadata.json" in chunks[folder]:
        sample["metadata"] = json.loads(archive.read(f"{folder}/metadata.json"))
    return sample


def _imported(model: str, sample: dict[str, Any]) -> Imported:
    attached = {f"attachment://{key}": text for key, text in (sample.get("attachments") or {}).items()}
    choice = ((sample.get("output") or {}).get("choices") or [{}])[0]
    messages = [_message(entry, attached) for entry in sample.get("messages") or ()]
    if messages and messages[-1].role == "assistant":  # that one is the output
        messages.pop()
    usages = list((sample.get("model_usage") or {}).values())
    result = Result(
        item=str(sample["id"]),
        epoch=sample["epoch"] - 1,
        output=_text((choice.get("message") or {}).get("content"), attached),
        scores=dict(_scores(sample.get("scores") or {})),
        outcome=_outcome(sample, choice),
        error=(sample.get("error") or {}).get("message", ""),
        usage=_usage(usages),
        usd=_cost(usages),
        seconds=sample.get("working_time") or 0,
        model=model,
        messages=messages,
    )
    given = sample["input"]
    text = _text(given, attached) if isinstance(given, str) else as_text(_message(entry, attached) for entry in given)
    item = {"id": result.item, "input": text, "target": cell_text(sample.get("target"))}
    return Imported("", with_columns(item, sample.get("metadata") or {}, "metadata"), checked(result))


def _outcome(sample: dict[str, Any], choice: dict[str, Any]) -> str:
    if sample.get("error"):
        return "harness_error"
    if sample.get("limit"):
        return _LIMITS.get(sample["limit"]["type"], "turn_limit")
    return _STOPS.get(choice.get("stop_reason", ""), "completed")


def _usage(usages: list[dict[str, Any]]) -> Usage | None:
    """The sum over all models that a sample used."""
    if not usages:
        return None
    return Usage(**{ours: sum(usage.get(theirs) or 0 for usage in usages) for ours, theirs in _USAGE.items()})


def _cost(usages: list[dict[str, Any]]) -> float | None:
    costs: list[Any] = [usage.get("total_cost") for usage in usages]
    return sum(costs) if costs and None not in costs else None


def _scores(scores: dict[str, Any]) -> Iterator[tuple[str, float | None]]:
    for name, score in scores.items():
        if isinstance(score["value"], dict):
            yield from ((f"{name}.{key}", _number(value)) for key, value in score["value"].items())
        else:
            yield name, _number(score["value"])


def _number(value: object) -> float | None:
    text = str(value).strip().lower()
    return float(text) if re.fullmatch(r"-?\d+(\.\d+)?(e-?\d+)?", text) else _GRADES.get(text)


def _text(content: Any, attached: dict[str, str]) -> str:
    parts = content if isinstance(content, list) else [{"type": "text", "text": content or ""}]
    texts: list[str] = [part["text"] for part in parts if part["type"] == "text"]
    return "\n".join(attached.get(text, text) for text in texts)


def _message(entry: dict[str, Any], attached: dict[str, str]) -> Message:
    calls = tuple(
        ToolCall(call["id"], call["function"], cell_text(call["arguments"])) for call in entry.get("tool_calls") or ()
    )
    call_id = entry.get("tool_call_id") if entry["role"] == "tool" else ""
    return Message(entry["role"], _text(entry["content"], attached), tool_calls=calls, call_id=call_id or "")
