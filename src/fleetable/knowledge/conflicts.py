"""Checks a new fact against its nearest neighbours, first by rules and then by asking a model."""

from collections.abc import Iterator, Sequence
from typing import Any

from fleetable.core.prompts import prompt
from fleetable.knowledge.base import KnowledgeBase
from fleetable.knowledge.facts import Fact
from fleetable.knowledge.rules import contradict
from fleetable.runtime.ask import Question, Unreadable, ask, object_schema, read_json
from fleetable.runtime.client import ModelClient

NEIGHBOURS = 5
RULES = "rules"
_CONTRADICTS = {"contradictory": True, "compatible": False}


def neighbours(base: KnowledgeBase, fact: Fact) -> list[Fact]:
    """Find the nearest earlier facts, so that each pair is checked once. Those that it supersedes are left out."""
    found = base.search(fact.text, NEIGHBOURS + len(fact.supersedes), before=fact)
    return [other for other in found if other.id not in fact.supersedes][:NEIGHBOURS]


def check_by_rules(base: KnowledgeBase, fact: Fact) -> list[Fact]:
    """Record the contradictions that the rules find, and give the neighbours for a model to look at too."""
    near = neighbours(base, fact)
    if not fact.checked_by:
        settle(base, fact, [other.id for other in near if contradict(fact.text, other.text)], RULES)
    return near


def settle(base: KnowledgeBase, fact: Fact, contradicted: list[str], by: str) -> None:
    """Record which facts this one contradicts, and who found that."""
    stored = base.get(fact.id) or fact  # It may have been retracted while a model thought.
    fact.contradicts = stored.contradicts = contradicted
    fact.checked_by = stored.checked_by = by
    base.put(stored)


async def ask_model(client: ModelClient, fact: Fact, near: Sequence[Fact]) -> list[str] | None:
    """Give the ids of the neighbours that a fact contradicts, or None if the model gives no answer."""
    numbered = {str(number): other for number, other in enumerate(near, 1)}

    def read(reply: str) -> list[str]:
        given = read_json(reply, dict[str, Any])
        verdicts = {number: _CONTRADICTS.get(str(given.get(number)).lower()) for number in numbered}
        if None in verdicts.values():
            raise Unreadable("it lacks a verdict on one of the facts")
        return [numbered[number].id for number, contradicts in verdicts.items() if contradicts]

    known = "\n".join(f"{number}. {other.text}" for number, other in numbered.items())
    schema = object_schema({number: {"type": "string", "enum": list(_CONTRADICTS)} for number in numbered})
    question = Question(prompt("knowledge/contradiction", fact=fact.text, known=known), read, schema)
    return (await ask(client, question, purpose="knowledge")).value


def open_conflicts(base: KnowledgeBase) -> Iterator[tuple[Fact, Fact]]:
    """Yield each earlier and later fact that contradict each other and are both active."""
    for later in base.linked("contradicts"):
        for earlier in filter(None, map(base.get, later.contradicts)):
            if not (earlier.removals or later.removals):
                yield earlier, later
