"""A new fact against its nearest neighbours: by rules, and by at most one call to a model."""

import json
from collections.abc import Iterator, Sequence

from fleetable.core.messages import Message
from fleetable.core.outcomes import Ended
from fleetable.core.prompts import prompt
from fleetable.knowledge.base import KnowledgeBase
from fleetable.knowledge.facts import Fact
from fleetable.knowledge.rules import contradict
from fleetable.runtime.client import ModelClient

NEIGHBOURS = 5
RULES = "rules"
_SO, _NOT = "contradictory", "compatible"


def neighbours(base: KnowledgeBase, fact: Fact) -> list[Fact]:
    """Earlier facts only, so each pair is checked once. One that it supersedes is known to differ."""
    found = base.search(fact.text, NEIGHBOURS + len(fact.supersedes), before=fact)
    return [other for other in found if other.id not in fact.supersedes][:NEIGHBOURS]


def check_by_rules(base: KnowledgeBase, fact: Fact) -> list[Fact]:
    """Gives the neighbours, for a model to look at too."""
    near = neighbours(base, fact)
    if not fact.checked_by:
        settle(base, fact, [other.id for other in near if contradict(fact.text, other.text)], RULES)
    return near


def settle(base: KnowledgeBase, fact: Fact, contradicted: list[str], by: str) -> None:
    stored = base.get(fact.id) or fact  # it may have been retracted while a model thought
    fact.contradicts, fact.checked_by = stored.contradicts, stored.checked_by = contradicted, by
    base.put(stored)


async def ask_model(line: ModelClient, fact: Fact, near: Sequence[Fact]) -> list[str] | None:
    """The neighbours that it contradicts. With no readable reply it gives None, and what the rules found stands."""
    numbered = {str(n): other for n, other in enumerate(near, 1)}
    verdicts = dict.fromkeys(numbered, {"type": "string", "enum": [_SO, _NOT]})  # noqa: RUF024
    schema = {"type": "object", "properties": verdicts, "required": list(numbered), "additionalProperties": False}
    known = "\n".join(f"{n}. {other.text}" for n, other in numbered.items())
    text = prompt("knowledge/contradiction", fact=fact.text, known=known)
    try:
        said = (await line.call([Message("user", text)], purpose="knowledge", schema=schema)).message.content
        found = json.loads(said[said.find("{") : said.rfind("}") + 1])
        words = {n: found[n].lower() for n in numbered}
    except (Ended, ValueError, LookupError, AttributeError, RecursionError):
        return None
    return [numbered[n].id for n, word in words.items() if word == _SO] if set(words.values()) <= {_SO, _NOT} else None


def open_conflicts(base: KnowledgeBase) -> Iterator[tuple[Fact, Fact]]:
    """Pairs of an earlier and a later fact, while both are active."""
    for later in base.linked("contradicts"):
        for earlier in filter(None, map(base.get, later.contradicts)):
            if not (earlier.removals or later.removals):
                yield earlier, later
