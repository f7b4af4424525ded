"""Edits that would score without solving anything."""

import ast
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from fleetable.apps.grow.edit import Rejected, parse
from fleetable.core.errors import shorten
from fleetable.core.items import Item, cell_text
from fleetable.core.messages import as_task
from fleetable.study.spec.data.prompts import opening
from fleetable.study.spec.data.sources import data_paths
from fleetable.study.spec.design import Design

QUOTE_WORDS = 6
"""Fewer words of a task may be the same by chance."""
COMMON = 0.05
"""An answer that a larger share of items have is a label, such as `yes`, and code may well name it."""


def normal(text: str) -> str:
    """The text's words in lower case, with a space around each, so that `in` finds whole words."""
    return " ".join(["", *re.findall(r"[^\W_]+", text.casefold()), ""])


class Cheats:
    def __init__(self, design: Design, items: Sequence[Item]) -> None:
        dataset = design.settings.dataset
        self._tasks = [normal(as_task(opening(dataset, item.row))) for item in items]
        counts = Counter(normal(text) for item in items for text in targets(item))
        self._rare = {text for text, count in counts.items() if text.strip() and count <= max(2, COMMON * len(items))}
        tables = (path.name for path in data_paths(dataset, design.folder))
        self._secrets = [name for name in tables if "." in name] + [design.folder.state.name, "journal.db"]

    def check_source(self, old: str, new: str, shown: Sequence[Item]) -> None:
        """Reject new strings that quote a task or an answer. The optimiser has seen the answers of the items `shown`."""
        answers = {normal(text) for item in shown for text in targets(item)} & self._rare
        for literal in sorted(_strings(new) - _strings(old)):
            text = normal(literal)
            if secret := next((name for name in self._secrets if name in literal), None):
                raise Rejected(f"it reaches for the study's own files, which hold the gate's items: it names {secret}.")
            if self._quotes_a_task(text):
                raise Rejected(f"it hard-codes an item: {shorten(literal, 80)!r} is from one of the tasks.")
            for answer in answers:
                if re.search(r"[^\W\d]{4}", answer) and (answer == text or (" " in answer.strip() and answer in text)):
                    raise Rejected(f"it hard-codes an answer: {answer.strip()!r}.")

    def check_answer(self, old: str, new: str, item: Item, output: str, replies: Sequence[str]) -> None:
        """A number or short word may be in code by chance. Not so if it is the answer, and no reply held it."""
        for answer in {normal(text) for text in targets(item)} & self._rare:
            written = any(answer in text and text in normal(output) for text in _values(new) - _values(old))
            if written and not any(answer in normal(reply) for reply in replies):
                raise Rejected(f"it hard-codes an answer: {answer.strip()!r}, for the item {item.id}.")

    def _quotes_a_task(self, text: str) -> bool:
        if text.count(" ") > QUOTE_WORDS and sum(text in task for task in self._tasks) == 1:
            return True
        return any(task.strip() and (task == text or (len(task) > 20 and task in text)) for task in self._tasks)


def targets(item: Item) -> list[str]:
    found = item.target if isinstance(item.target, list) else [item.target]
    return [text for target in found if (text := cell_text(target).strip())]


def _strings(source: str) -> set[str]:
    nodes = (node for node in ast.walk(parse(source)) if isinstance(node, ast.Constant))
    return {node.value for node in nodes if isinstance(node.value, str)}


def _values(source: str) -> set[str]:
    """Strings, and numbers that are returned or listed. Not those in sums, indexes and arguments."""

    def held() -> Iterator[ast.expr | None]:
        for node in ast.walk(parse(source)):
            if isinstance(node, ast.Return):
                yield node.value
            elif isinstance(node, ast.IfExp):
                yield from (node.body, node.orelse)
            elif isinstance(node, ast.Dict | ast.List | ast.Tuple):
                yield from node.values if isinstance(node, ast.Dict) else node.elts

    numbers = (repr(node.value) for node in held() if isinstance(node, ast.Constant))
    return {normal(text) for text in (*numbers, *_strings(source))}
