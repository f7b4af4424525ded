"""From an item to the messages that open its trial."""

from typing import Any

from fleetable.core.content_parts import IMAGE_TYPES, image_source
from fleetable.core.errors import InputError
from fleetable.core.images import Image
from fleetable.core.items import LETTERS, Row, cell_text, cell_value
from fleetable.core.messages import Message, Part, from_chat, joined
from fleetable.core.templates import columns, is_template, render
from fleetable.study.spec.data.choices import choices_of
from fleetable.study.spec.data.images import column_sources, input_parts, load_image, plain_input
from fleetable.study.spec.data.settings import DatasetSettings


def cell_or_template(text: str, row: Row) -> Any:
    return render(text, row) if is_template(text) else row[text]


def opening(dataset: DatasetSettings, row: Row) -> list[Message]:
    """The images of `dataset.images` fill the places that content parts leave for them, or else open the last turn."""
    if text := plain_input(dataset, row):
        return [Message("user", text)]
    if not (dataset.input or dataset.messages or dataset.images):  # An environment or a simulated user speaks first.
        return []
    unplaced = [load_image(dataset, source) for source in column_sources(dataset, row)] if dataset.images else []
    messages = _history(dataset, row, dataset.messages, unplaced) if dataset.messages else []
    if dataset.input:
        messages.append(_question(dataset, dataset.input, row, unplaced))
    if unplaced:
        last = messages.pop() if messages and messages[-1].role == "user" else Message("user")
        messages.append(last.with_parts([*unplaced, *last.parts()]))
    if not messages or messages[-1].role not in ("user", "tool"):
        if not dataset.messages:
            raise InputError("this row has no image, and the study has no `dataset.input`. Remove the row.")
        raise InputError(f"the column `{dataset.messages}` should end with a user's message.")
    return messages


def _question(dataset: DatasetSettings, source: str, row: Row, unplaced: list[Image]) -> Message:
    """The item's input, followed by its lettered choices unless the input's template shows them itself."""
    if parts := input_parts(dataset, row):
        message = Message("user").with_parts(joined(_part(dataset, part, unplaced) for part in parts))
    else:
        message = Message("user", cell_text(cell_or_template(source, row)))
    if not (message.content.strip() or message.images or unplaced):
        raise InputError(f"the input `{source}` is empty in this row. Fill it in, or remove the row.")
    if not dataset.choices or not columns(source).isdisjoint(dataset.choice_names):
        return message
    options = (f"{letter}. {choice}" for letter, choice in zip(LETTERS, choices_of(dataset, row), strict=False))
    return message.with_parts([*message.parts(), "\n".join(["", "", *options])])


def _history(dataset: DatasetSettings, row: Row, column: str, unplaced: list[Image]) -> list[Message]:
    entries = cell_value(row[column])
    try:
        if len(entries) == 1 and isinstance(entries[0], list):  # a list of one conversation
            entries = entries[0]
        return [_message(dataset, entry, unplaced) for entry in entries]
    except (LookupError, TypeError, AttributeError):
        raise InputError(
            f'the column `{column}` should be a list of text messages, as in [{{"role": "user", "content": "…"}}].'
        ) from None


def _message(dataset: DatasetSettings, entry: dict[str, Any], unplaced: list[Image]) -> Message:
    content = entry.get("content") or ""
    if not isinstance(content, list):
        return from_chat(entry, cell_text(content))
    message = from_chat(entry, "").with_parts(_part(dataset, part, unplaced) for part in content)
    if message.images and message.role not in ("user", "tool"):
        raise InputError(f"vendors take no image in a message of the {message.role}. Move it to a user's message.")
    return message


def _part(dataset: DatasetSettings, part: dict[str, Any], unplaced: list[Image]) -> Part:
    if part.get("type") not in IMAGE_TYPES:
        if not isinstance(part.get("text"), str):
            raise InputError(f"a content part of type `{part.get('type')}` is neither text nor an image. Remove it.")
        return part["text"]
    if source := image_source(part):
        return load_image(dataset, source)
    if not unplaced:
        raise InputError("an image part names no image. Give it one, or name the column of images in `dataset.images`.")
    return unplaced.pop(0)
