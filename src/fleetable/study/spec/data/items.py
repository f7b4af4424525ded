"""From rows to items, and from those to the seeded sample in the order in which it runs."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence

from fleetable.core.errors import InputError
from fleetable.core.expressions import evaluate
from fleetable.core.folder import Folder
from fleetable.core.hashing import digest
from fleetable.core.items import Item, Row, cell_text, fold
from fleetable.core.tables import missing_column
from fleetable.study.spec.data.choices import choices_of, settle_choices
from fleetable.study.spec.data.prompts import cell_or_template
from fleetable.study.spec.data.settings import HUB, DatasetSettings
from fleetable.study.spec.data.sources import read_rows

log = logging.getLogger(__name__)


def read_items(dataset: DatasetSettings, folder: Folder, rows: Iterable[Row] | None = None) -> list[Item]:
    """An item for each row that `where` admits, in the order of the files. `rows` stand in for those of the files."""
    name = dataset.path if dataset.path.startswith(HUB) else str(folder.root / dataset.path)
    items, repeats = _distinct_items(dataset, folder, rows)
    if not items and dataset.where:
        raise InputError(f"no row meets `dataset.where`, {dataset.where}. Change it.", name)
    if not items:
        raise InputError("the data set is empty. Add at least one row.", name)
    if repeats:
        log.warning("%s: %d rows repeat an earlier row exactly. Each counts as an item of its own.", name, repeats)
    if dataset.choices:
        settle_choices(items, dataset)
    if dataset.shuffle_choices:
        _digest_again(items)
    return items


def _distinct_items(dataset: DatasetSettings, folder: Folder, rows: Iterable[Row] | None) -> tuple[list[Item], int]:
    """The items, each with an id of its own, and how many of their rows repeat an earlier one."""
    needed = dataset.columns()
    items: dict[str, Item] = {}
    copies: Counter[str] = Counter()
    placed = read_rows(dataset, folder) if rows is None else ((dataset.path, n, row) for n, row in enumerate(rows, 1))
    for source, line, row in placed:
        if not (cells := _filled_cells(row)):
            continue
        try:
            if dataset.where and not evaluate(dataset.where, row):
                continue
            if absent := next((name for name in needed if row.get(name, ...) is ...), None):
                raise missing_column(absent, row, source)
            content = digest(cells)
            copies[content] += 1
            item = _item(dataset, row, line, content, copies[content])
        except InputError as error:
            raise InputError(error.problem, source, line) from None
        item.source = source
        if item.id in items:
            raise InputError(_duplicate(item, items[item.id], dataset), source, line)
        items[item.id] = item
    return list(items.values()), copies.total() - len(copies)


def _filled_cells(row: Row) -> dict[str, str]:
    return {fold(name): text for name, value in row.items() if (text := cell_text(value))}


def _suffix(copy: int) -> str:
    return f"-{copy}" if copy > 1 else ""


def _item(dataset: DatasetSettings, row: Row, line: int, content: str, copy: int) -> Item:
    id = _filled(row, dataset.id) if dataset.id else content[:12] + _suffix(copy)
    item = Item(id, content + _suffix(copy), row, line)
    item.target = cell_or_template(dataset.target, row) if dataset.target else None
    item.cluster = fold(_filled(row, dataset.cluster)) if dataset.cluster else None
    item.choices = choices_of(dataset, row)
    return item


def _filled(row: Row, column: str) -> str:
    if not (text := cell_text(cell_or_template(column, row)).strip()):
        raise InputError(f"the column `{column}` is empty in this row. Fill it in.")
    return text


def _duplicate(item: Item, first: Item, dataset: DatasetSettings) -> str:
    if item.source == first.source:
        return f"the id `{item.id}` is a duplicate of line {first.line}. Make each id unique."
    remedy = f'Make each id unique, as with `id: "{{{{ file }}}}/{{{{ {dataset.id} }}}}"`.'
    return f"the id `{item.id}` is a duplicate of {first.source}:{first.line}. {remedy}"


def _digest_again(items: Iterable[Item]) -> None:
    """A row whose options were shuffled is another row, with the same id."""
    copies: Counter[str] = Counter()
    for item in items:
        content = digest(_filled_cells(item.row))
        copies[content] += 1
        item.digest = content + _suffix(copies[content])


def sample_in_order(items: Sequence[Item], dataset: DatasetSettings) -> list[Item]:
    """A rank by hash doesn't depend on the order of rows, and a larger `limit` keeps the smaller one's items."""
    sample = sorted(items, key=lambda item: digest(dataset.seed, item.id))[: dataset.limit]
    if dataset.holdout:
        for item in sample:
            # The hash covers the whole cluster and no seed, so added rows never move an item across.
            item.held_out = int(digest("holdout", item.cluster or item.id)[:8], 16) < dataset.holdout * 16**8
    # Whole clusters run together, so a run that stops early has whole clusters too.
    return sorted(sample, key=lambda item: digest(dataset.seed, item.cluster)) if dataset.cluster else sample
