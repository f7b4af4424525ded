"""Few-shot examples: solved items that are shown before the question, and are never test items themselves."""

from collections import defaultdict
from collections.abc import Sequence

from fleetable.core.errors import InputError
from fleetable.core.folder import Folder
from fleetable.core.hashing import digest
from fleetable.core.items import EVERY_COLUMN, Example, Item, cell_text, fold
from fleetable.core.messages import Message
from fleetable.scoring.answers.aliases import aliases
from fleetable.study.spec.data.items import read_items
from fleetable.study.spec.data.prompts import cell_or_template, opening
from fleetable.study.spec.data.settings import DatasetSettings, ExampleSettings


def with_examples(items: Sequence[Item], dataset: DatasetSettings, folder: Folder) -> list[Item]:
    """The test items, each with its examples. No question is among both."""
    settings = dataset.examples
    if settings is None:
        return list(items)
    if settings.path or settings.split:
        asked = {_question_key(dataset, item) for item in items}
        pool = [one for one in read_items(dataset.of_examples(), folder) if _question_key(dataset, one) not in asked]
    else:
        pool = sorted(items, key=lambda item: digest("example", dataset.seed, item.id))
    chosen: defaultdict[str, list[Item]] = defaultdict(list)
    for one in pool:
        if len(group := chosen[_group(settings, one)]) < settings.n:
            group.append(one)
    shown = {_question_key(dataset, one) for group in chosen.values() for one in group}
    examples = {name: tuple(_example(dataset, settings, one) for one in group) for name, group in chosen.items()}
    tests = [item for item in items if _question_key(dataset, item) not in shown]
    if not tests:
        raise InputError("`dataset.examples` leaves no test items. Lower its `n`, or add rows.", items[0].source)
    for item in tests:
        item.examples = examples.get(_group(settings, item), ())
        if len(item.examples) < settings.n:
            problem = f"there are {len(item.examples)} examples for this row that are not test items, not {settings.n}."
            raise InputError(f"{problem} Lower `dataset.examples.n`, or add examples.", item.source, item.line)
    return tests


def shots(dataset: DatasetSettings, item: Item) -> list[Message]:
    """The turns that come before an item's own messages: each example in this arm's wording, and its answer."""
    return [
        message
        for example in item.examples[: dataset.shots]
        for message in (*opening(dataset, example.row), Message("assistant", example.answer))
    ]


def _question_key(dataset: DatasetSettings, item: Item) -> tuple[str, ...]:
    """Rows ask the same if their inputs and their options, in any order, are the same."""
    if EVERY_COLUMN in dataset.input_columns:
        return (item.digest,)
    texts = [cell_text(item.row.get(column)) for column in sorted(dataset.input_columns)]
    return tuple(" ".join(text.casefold().split()) for text in [*texts, *sorted(item.choices)])


def _group(settings: ExampleSettings, item: Item) -> str:
    return fold(_text(settings.by, "by", item)) if settings.by else ""


def _example(dataset: DatasetSettings, settings: ExampleSettings, item: Item) -> Example:
    target = item.correct_letter or next(iter(aliases(item.target)), "")
    answer = _text(settings.answer, "answer", item) if settings.answer else target
    if not answer.strip():
        remedy = "Fill it in, or set `dataset.examples.answer` to a column or a template."
        raise InputError(f"this row is an example, and has no answer. {remedy}", item.source, item.line)
    return Example(item.row, answer, item.digest)


def _text(column_or_template: str, key: str, item: Item) -> str:
    try:
        return cell_text(cell_or_template(column_or_template, item.row))
    except KeyError:
        problem = f"there is no column `{column_or_template}`, which `dataset.examples.{key}` names."
    except InputError as error:
        problem = error.problem
    raise InputError(problem, item.source, item.line)
