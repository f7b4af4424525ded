"""From rows to items, and from those to the seeded sample in the order in which it runs."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from fleetable.core.errors import InputError
from fleetable.core.folder import Folder
from fleetable.core.hashing import digest
from fleetable.core.items import LETTERS, Item, Row, bare_letter, cell_text, fold
from fleetable.core.tables import missing_column
from fleetable.study.spec.data.prompts import cell_or_template, choices_of
from fleetable.study.spec.data.settings import HUB, DatasetSettings
from fleetable.study.spec.data.sources import read_rows

log = logging.getLogger(__name__)


def source_name(dataset: DatasetSettings, folder: Folder) -> str:
    return dataset.path if dataset.path.startswith(HUB) else str(folder.root / dataset.path)


def read_items(dataset: DatasetSettings, folder: Folder) -> list[Item]:
    """An item for each row, in the order of the file."""
    source, needed = source_name(dataset, folder), dataset.columns()
    items: dict[str, Item] = {}
    copies: Counter[str] = Counter()
    for line, row in read_rows(dataset, folder):
        cells = {fold(name): text for name, value in row.items() if (text := cell_text(value))}
        if not cells:
            continue
        if absent := next((name for name in needed if row.get(name, ...) is ...), None):
            raise missing_column(absent, row, source, line)
        content = digest(cells)
        copies[content] += 1
        try:
            item = _item(dataset, row, line, content, copies[content])
        except InputError as error:
            raise InputError(error.problem, source, line) from None
        if item.id in items:
            problem = f"the id `{item.id}` is a duplicate of line {items[item.id].line}. Make each id unique."
            raise InputError(problem, source, line)
        items[item.id] = item

    if not items:
        raise InputError("the data set is empty. Add at least one row.", source)
    if repeats := copies.total() - len(copies):
        log.warning("%s: %d rows repeat an earlier row exactly. Each counts as an item of its own.", source, repeats)
    if dataset.choices:
        _find_correct_letters(list(items.values()))
    return list(items.values())


def _item(dataset: DatasetSettings, row: Row, line: int, content: str, copy: int) -> Item:
    suffix = f"-{copy}" if copy > 1 else ""
    item = Item(_filled(row, dataset.id) if dataset.id else content[:12] + suffix, content + suffix, row, line)
    item.target = cell_or_template(dataset.target, row) if dataset.target else None
    item.cluster = fold(_filled(row, dataset.cluster)) if dataset.cluster else None
    item.choices = choices_of(dataset, row)
    return item


def _filled(row: Row, column: str) -> str:
    if not (text := cell_text(row[column]).strip()):
        raise InputError(f"the column `{column}` is empty in this row. Fill it in.")
    return text


def sample_in_order(items: Sequence[Item], dataset: DatasetSettings) -> list[Item]:
    """A rank by hash doesn't depend on the order of rows, and a larger `limit` keeps the smaller one's items."""
    sample = sorted(items, key=lambda item: digest(dataset.seed, item.id))[: dataset.limit]
    if dataset.holdout:
        for item in sample:
            # The hash covers the whole cluster and no seed, so added rows never move an item across.
            item.held_out = int(digest("holdout", item.cluster or item.id)[:8], 16) < dataset.holdout * 16**8
    # Whole clusters run together, so a run that stops early has whole clusters too.
    return sorted(sample, key=lambda item: digest(dataset.seed, item.cluster)) if dataset.cluster else sample


def _by_text(target: str, choices: Sequence[str]) -> int | None:
    return next((n for n, choice in enumerate(choices) if fold(choice) == fold(target)), None)


def _by_letter(target: str, choices: Sequence[str]) -> int | None:
    letter = bare_letter(target)
    return LETTERS.index(letter) if letter and letter in LETTERS[: len(choices)] else None


def _by_index(target: str, choices: Sequence[str]) -> int | None:
    return int(target) if target.strip() in map(str, range(len(choices))) else None


def _find_correct_letters(items: list[Item]) -> None:
    """One reading holds for the whole data set: in a single row, `2` could be an option's text or its index."""
    readings: list[Callable[[str, Sequence[str]], Any]] = [_by_text, _by_letter, _by_index]
    found = [[read(cell_text(item.target), item.choices) for item in items] for read in readings]
    for item, index in zip(items, min(found, key=lambda indexes: indexes.count(None)), strict=True):
        item.correct_letter = None if index is None else LETTERS[index]
