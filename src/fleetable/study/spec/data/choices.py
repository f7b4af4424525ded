"""The options of a multiple-choice item: reading them, finding the right one, and shuffling them."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from fleetable.core.errors import InputError
from fleetable.core.hashing import digest
from fleetable.core.items import LETTERS, Item, Row, bare_letter, cell_text, cell_value, fold
from fleetable.core.templates import is_template
from fleetable.study.spec.data.settings import DatasetSettings

_REFERS_TO_OTHERS = re.compile(
    r"(?i:\b(all|none|both|neither|any) of (the above|these|those)\b)|\b[A-H]\)?(,| and| or| nor| &) \(?[A-H]\b"
)
"""An option such as "none of the above" or "both A and B" is true only in the published order."""


def choices_of(dataset: DatasetSettings, row: Row) -> tuple[str, ...]:
    if not dataset.choices:
        return ()
    texts = [cell_text(choice).strip() for choice in _published(dataset, row)[1]]
    while texts and not texts[-1]:
        texts.pop()
    if not 2 <= len(texts) <= len(LETTERS):
        forms = '["red", "green"] or {"A": "red", "B": "green"}'
        raise InputError(f"`dataset.choices` should give 2 to {len(LETTERS)} options in this row, as in {forms}.")
    return tuple(texts)


def _published(dataset: DatasetSettings, row: Row) -> tuple[list[Any], list[Any]]:
    """The row's own labels for its options, if it has any, and the options."""
    if isinstance(dataset.choices, list):
        return dataset.choices, [row[name] for name in dataset.choices]
    found = cell_value(row[dataset.choices])
    if isinstance(found, list):
        return [], found
    if not isinstance(found, dict):
        return [], []
    if isinstance(found.get("text"), list):  # ARC's form
        return found["label"] if isinstance(found.get("label"), list) else [], found["text"]
    is_lettered = all(map(bare_letter, found))
    if not is_lettered and not all(isinstance(option, str | None) for option in found.values()):
        return [], []  # its keys may be the options, and its values their marks
    labels = sorted(found, key=fold) if is_lettered else list(found)
    return labels, [found[label] for label in labels]


_Reading = Callable[[str, Item, DatasetSettings], int | None]


def _by_text(target: str, item: Item, _: DatasetSettings) -> int | None:
    return next((n for n, choice in enumerate(item.choices) if fold(choice) == fold(target)), None)


def _by_label(target: str, item: Item, dataset: DatasetSettings) -> int | None:
    labels = _published(dataset, item.row)[0][: len(item.choices)]
    return next((n for n, label in enumerate(labels) if fold(cell_text(label)) == fold(target)), None)


def _by_letter(target: str, item: Item, _: DatasetSettings) -> int | None:
    letter = bare_letter(target)
    return LETTERS.index(letter) if letter and letter in LETTERS[: len(item.choices)] else None


def _by_index(target: str, item: Item, _: DatasetSettings) -> int | None:
    return int(target) if target.strip() in map(str, range(len(item.choices))) else None


def settle_choices(items: Sequence[Item], dataset: DatasetSettings) -> None:
    """Give each item its correct letter, after shuffling its options if the study asks for that."""
    reading, indexes = _best_reading(items, dataset)
    for item, index in zip(items, indexes, strict=True):
        if dataset.shuffle_choices and not any(map(_REFERS_TO_OTHERS.search, item.choices)):
            order = _shuffle(item, dataset)
            if index is not None:
                index = order.index(index)
                _point_target_at(index, item, dataset, reading)
        item.correct_letter = None if index is None else LETTERS[index]


def _best_reading(items: Sequence[Item], dataset: DatasetSettings) -> tuple[_Reading, list[int | None]]:
    """One reading holds for the whole data set: in a single row, `2` could be an option's text or its index."""
    tried = []
    for read in (_by_text, _by_label, _by_letter, _by_index):
        tried.append((read, [read(cell_text(item.target), item, dataset) for item in items]))
        if None not in tried[-1][1]:
            break
    return min(tried, key=lambda one: one[1].count(None))


def _shuffle(item: Item, dataset: DatasetSettings) -> list[int]:
    """Reorder the options in the row itself, so that all arms, templates and scorers see one order.

    The order depends on the seed, the question and the options alone. It gives the old index of each option.
    """
    asked = [cell_text(item.row.get(column)) for column in sorted(dataset.input_columns)]
    order = sorted(range(len(item.choices)), key=lambda index: digest(dataset.seed, asked, item.choices, index))
    labels, options = _published(dataset, item.row)
    options = [options[index] for index in order] + options[len(order) :]
    if isinstance(dataset.choices, list):
        for column, option in zip(dataset.choices, options, strict=True):
            _put(item.row, column, option)
    elif isinstance(found := cell_value(item.row[dataset.choices]), list):
        _put(item.row, dataset.choices, options)
    elif isinstance(found.get("text"), list):
        _put(item.row, dataset.choices, found | {"text": options})
    else:
        _put(item.row, dataset.choices, dict(zip(labels, options, strict=True)))
    item.choices = tuple(item.choices[index] for index in order)
    return order


def _point_target_at(index: int, item: Item, dataset: DatasetSettings, reading: _Reading) -> None:
    """Rewrite a target that names its option by place, in the form that it had."""
    if reading is _by_text:
        return
    if reading is _by_index:
        item.target = index if isinstance(item.target, int) else str(index)
    else:
        item.target = _published(dataset, item.row)[0][index] if reading is _by_label else LETTERS[index]
    if dataset.target and not is_template(dataset.target):
        _put(item.row, dataset.target, item.target)


def _put(row: Row, column: str, value: Any) -> None:
    row[next((name for name in row if fold(name) == fold(column)), column)] = value
