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
        if not (text := cell_text(cell_or_template(dataset.input, row))).strip():
            raise InputError(f"the input `{dataset.input}` is empty in this row. Fill it in, or remove the row.")
        listed = dataset.choices if isinstance(dataset.choices, list) else [dataset.choices]
        if dataset.choices and columns(dataset.input).isdisjoint(listed):
            text += "\n" + "".join(
                f"\n{letter}. {choice}" for letter, choice in zip(LETTERS, choices_of(dataset, row), strict=False)
            )
        messages.append(Message("user", text))
    if not messages or messages[-1].role not in ("user", "tool"):
        raise InputError(f"the column `{dataset.messages}` should end with a user's message.")
    return messages


def choices_of(dataset: DatasetSettings, row: Row) -> tuple[str, ...]:
    if not dataset.choices:
        return ()
    found = (
        [row[name] for name in dataset.choices]
        if isinstance(dataset.choices, list)
        else cell_value(row[dataset.choices])
    )
    found = found.get("text") if isinstance(found, dict) else found  # ARC's form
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
        return [
            _message(entry) for entry in (entries[0] if len(entries) == 1 and isinstance(entries[0], list) else entries)
        ]
    except (LookupError, TypeError, AttributeError):
        raise InputError(
            f'the column `{column}` should be a list of text messages, as in [{{"role": "user", "content": "…"}}].'
        ) from None


def _message(entry: dict[str, Any]) -> Message:
    content = entry.get("content") or ""
    text = "".join(part["text"] for part in content) if isinstance(content, list) else cell_text(content)
    return from_chat(entry, text)
