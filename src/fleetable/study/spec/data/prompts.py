"""From an item to the messages that open its trial."""

from typing import Any

from fleetable.core.errors import InputError
from fleetable.core.items import LETTERS, Row, cell_text, cell_value
from fleetable.core.messages import Message, from_chat
from fleetable.core.templates import columns, is_template, render
from fleetable.study.spec.data.settings import DatasetSettings


def cell_or_template(text: str, row: Row) -> Any:
    return render(text, row) if is_template(text) else row[text]


def opening(dataset: DatasetSettings, row: Row) -> list[Message]:
    messages = _history(row, dataset.messages) if dataset.messages else []
    if dataset.input:
        messages.append(Message("user", _question(dataset, dataset.input, row)))
    if not messages or messages[-1].role not in ("user", "tool"):
        raise InputError(f"the column `{dataset.messages}` should end with a user's message.")
    return messages


def _question(dataset: DatasetSettings, source: str, row: Row) -> str:
    """The item's input, followed by its lettered choices unless the input's template shows them itself."""
    text = cell_text(cell_or_template(source, row))
    if not text.strip():
        raise InputError(f"the input `{source}` is empty in this row. Fill it in, or remove the row.")
    choice_columns = dataset.choices if isinstance(dataset.choices, list) else [dataset.choices]
    if not dataset.choices or not columns(source).isdisjoint(choice_columns):
        return text
    options = (f"{letter}. {choice}" for letter, choice in zip(LETTERS, choices_of(dataset, row), strict=False))
    return "\n".join([text, "", *options])


def choices_of(dataset: DatasetSettings, row: Row) -> tuple[str, ...]:
    if not dataset.choices:
        return ()
    source = dataset.choices
    found = [row[name] for name in source] if isinstance(source, list) else cell_value(row[source])
    if isinstance(found, dict):  # ARC's form
        found = found.get("text")
    texts = [cell_text(choice).strip() for choice in found] if isinstance(found, list) else []
    while texts and not texts[-1]:
        texts.pop()
    if not 2 <= len(texts) <= len(LETTERS):
        raise InputError(
            f'`dataset.choices` should give 2 to {len(LETTERS)} options in this row, as in ["red", "green"].'
        )
    return tuple(texts)


def _history(row: Row, column: str) -> list[Message]:
    entries = cell_value(row[column])
    try:
        if len(entries) == 1 and isinstance(entries[0], list):  # a list of one conversation
            entries = entries[0]
        return list(map(_message, entries))
    except (LookupError, TypeError, AttributeError):
        raise InputError(
            f'the column `{column}` should be a list of text messages, as in [{{"role": "user", "content": "…"}}].'
        ) from None


def _message(entry: dict[str, Any]) -> Message:
    content = entry.get("content") or ""
    text = "".join(part["text"] for part in content) if isinstance(content, list) else cell_text(content)
    return from_chat(entry, text)
