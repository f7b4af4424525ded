"""Reads other tools' logs: chat messages in the OpenAI or Anthropic form, Who&When's, τ-bench's and Inspect's."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from fleetable.agent.trial import MAIN
from fleetable.core.errors import InputError, describe
from fleetable.core.files import read_text
from fleetable.core.images import Image
from fleetable.core.items import Row, cell_text, cell_value, fold
from fleetable.core.messages import Message, ToolCall
from fleetable.core.outcomes import LOST
from fleetable.core.tables import FORMATS, Rows, as_row, missing_column, read_table
from fleetable.journal.records import ScoreRecord
from fleetable.judge.words import label_of, passes
from fleetable.scoring.detectors.turns import Turn, turns_of
from fleetable.study.io.importing.inspect_logs import is_log, read_log

MAX_FILE = 200_000_000
"""A .json file is read whole, so it may have at most this many bytes."""
NO_LOGS = "There is nothing to scan. Run the study first, or name logs that hold messages."

_MESSAGES = ("messages", "history", "conversation", "traj", "trajectory")
_SUCCESS = ("is_correct", "is_corrected", "success", "passed", "correct", "resolved", "score", "reward")
_NOT_AGENTS = {"user": "user", "human": "user", "system": "system", "developer": "system"}
_FORM = 'A log is {"messages": [{"role": "assistant", "name": "coder", "content": "…"}]}.'


@dataclass
class Log:
    id: str
    task: str
    turns: list[Turn]
    reference: str = ""
    failed: bool | None = None
    """This is None if nothing says whether the log failed."""
    about: dict[str, Any] = field(default_factory=dict)
    """This holds a trial's arm, item and epoch."""
    labels: Row = field(default_factory=Row)
    scores: dict[str, ScoreRecord] = field(default_factory=dict)
    """The study's own judged detectors have given these verdicts already."""
    task_images: tuple[Image, ...] = ()


@dataclass(frozen=True)
class LogKeys:
    """Where logs keep their messages and their result, if not under one of the usual keys. A key may be dotted."""

    messages: str | None = None
    success: str | None = None

    def renamed(self, row: Row, path: Path, line: int) -> Row:
        """The row with those values under the keys that are looked at first."""
        for usual, own in ((_MESSAGES[0], self.messages), (_SUCCESS[0], self.success)):
            if not own:
                continue
            if row.get(own, ...) is ...:
                raise missing_column(own, row, path, line)
            value = row[own]
            row = Row((key, cell) for key, cell in row.items() if fold(key) not in (fold(own), usual))
            row[usual] = value
        if self.success:
            row.pop("scores", None)
        return row


def read_logs(paths: Sequence[Path], encoding: str | None = None, keys: LogKeys = LogKeys()) -> Iterator[Log]:
    """A log's id is its file, as named or from the folder that was named, and its line if the file has several."""
    for path in paths:
        if not path.exists():
            raise InputError("no such file or folder. Name a study, logs, or a folder of logs.", path)
        files = sorted(filter(lambda file: _is_log_file(file, path), path.rglob("*"))) if path.is_dir() else [path]
        if not files:
            raise InputError("this folder has no study.yaml, and no logs (.json, .jsonl or .eval).", path)
        for file in files:
            name = (file.relative_to(path) if path.is_dir() and len(paths) == 1 else file).as_posix()
            yield from _inspect(file, name) if is_log(file) else _chats(file, name, encoding, keys)


def _is_log_file(file: Path, root: Path) -> bool:
    hidden = any(part.startswith(".") for part in file.relative_to(root).parts)
    return file.is_file() and not hidden and file.suffix.lower() in (".json", ".jsonl", ".ndjson", ".eval")


def _inspect(path: Path, name: str) -> Iterator[Log]:
    for imported in read_log(path):
        item, result = imported.item, imported.result
        if result.outcome not in LOST:
            said = [*result.messages, Message("assistant", result.output)]
            score = next(iter(result.scores.values()), None)
            turns = turns_of((MAIN, step, message) for step, message in enumerate(said))
            failed = None if score is None else score < 0.5
            yield Log(f"{name}:{result.item}:{result.epoch}", item["input"], turns, item["target"], failed)


def _chats(path: Path, name: str, encoding: str | None, keys: LogKeys) -> Iterator[Log]:
    loose = []
    for line, found in _rows(path, encoding, keys.messages or _MESSAGES[0]):
        row = keys.renamed(found, path, line)
        if row.get("role") is not None and all(row.get(key) is None for key in _MESSAGES):
            loose.append(row)  # the file is one conversation, a row a message
        elif row.get("outcome") not in tuple(LOST):
            yield _log(row, f"{name}:{line}" if line else name, path, line)
    if loose:
        yield _log(Row(messages=loose), name, path, 0)


def _rows(path: Path, encoding: str | None, messages: str) -> Rows:
    kind = FORMATS.get(path.suffix.lower())
    if kind == "json":
        try:
            whole = msgspec.json.decode(read_text(path, MAX_FILE))
        except (msgspec.DecodeError, RecursionError):
            whole = None  # the reader of tables says where
        if isinstance(whole, dict):
            return iter([(0, as_row(whole, path, 1))])
    return read_table(path, [messages], encoding=encoding)


def _log(row: Row, id: str, path: Path, line: int) -> Log:
    entries = cell_value(_first(row, _MESSAGES))
    if not isinstance(entries, list):
        raise InputError(f"there is no list of `messages` here. {_FORM} --messages-key names another key.", path, line)
    try:
        said = list(_conversation(entries, MAIN))
        turns = turns_of(said)
        for agent, own in (cell_value(row.get("other_agents")) or {}).items():
            turns += turns_of(_conversation(own, agent))
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"a message can't be read ({describe(error)}). {_FORM}", path, line) from None
    asked = next((message.content for _, _, message in said if message.role == "user"), "")
    task = cell_text(_first(row, ("question", "task", "input"))) or asked
    if turns and turns[0].heard.strip() == task.strip():
        turns[0].heard = ""
    about = {key: row[key] for key in ("arm", "item", "epoch") if isinstance(row.get(key), str | int)}
    labels = Row((key, value) for key, value in row.items() if fold(key) not in _MESSAGES)
    return Log(id, task, turns, cell_text(_first(row, ("ground_truth", "target"))), _failed(row), about, labels)


def _first(row: Row, keys: Sequence[str]) -> Any:
    return next((value for key in keys if (value := row.get(key)) not in (None, "")), None)


def _failed(row: Row) -> bool | None:
    scores = cell_value(row.get("scores"))
    given = next(iter(scores.values()), None) if isinstance(scores, dict) else _first(row, _SUCCESS)
    passed = passes(label_of(given))
    if passed is not None:
        return not passed
    share = cell_value(given)
    if isinstance(share, float) and 0 < share < 1:
        return share < 0.5
    return True if row.get("mistake_agent") else None


def _conversation(entries: list[Any], unnamed: str) -> Iterator[tuple[str, int, Message]]:
    for step, entry in enumerate(map(Row, entries)):
        role = cell_text(entry.get("role")).strip()
        name = cell_text(_first(entry, ("name", "agent"))).strip()
        if not role and not name:
            raise ValueError(f"message {step} has no `role`")
        content = entry.get("content")
        blocks = [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []
        for block in (block for block in blocks if block.get("type") == "tool_result"):
            yield "", step, _result(_text(block.get("content")), block["tool_use_id"], block)
        if fold(role) in ("tool", "function"):
            yield "", step, _result(_text(content), entry.get("tool_call_id"), entry)
        elif fold(name or role) in _NOT_AGENTS or _NOT_AGENTS.get(fold(role)) == "system":
            if text := _text(content):
                yield "", step, Message("system" if _NOT_AGENTS.get(fold(role)) == "system" else "user", text)
        else:
            # A role may be the speaker itself, with a note: `Orchestrator (thought)`.
            agent = name or (unnamed if fold(role) == "assistant" and role.islower() else re.split(r" ?\(", role)[0])
            yield agent, step, Message("assistant", _text(content), tool_calls=_calls(entry, blocks))


def _result(text: str, call: Any, entry: dict[str, Any]) -> Message:
    return Message("tool", text, call_id=cell_text(call), is_error=entry.get("is_error") is True)


def _calls(entry: Row, blocks: list[dict[str, Any]]) -> tuple[ToolCall, ...]:
    listed = [
        (call.get("id"), call["function"]["name"], call["function"].get("arguments"))
        for call in cell_value(entry.get("tool_calls")) or ()
    ]
    listed += [(block["id"], block["name"], block["input"]) for block in blocks if block.get("type") == "tool_use"]
    return tuple(ToolCall(*map(cell_text, call)) for call in listed)


def _text(content: Any) -> str:
    if not isinstance(content, list):
        return cell_text(content)
    return "\n".join(filter(None, (part if isinstance(part, str) else cell_text(part.get("text")) for part in content)))
