"""A fact is shown together with what the base knows about it."""

from typing import Any

from msgspec import structs, to_builtins

from fleetable.knowledge.base import KnowledgeBase
from fleetable.knowledge.facts import Fact


def fact_as_json(base: KnowledgeBase, fact: Fact) -> dict[str, Any]:
    """Give a fact's own fields with its state, the active facts that contradict it, and those that replace it."""
    rivals = [] if fact.removals else base.rivals(fact)
    return to_builtins(structs.asdict(fact)) | {
        "state": fact.state,
        "conflicts": [{"id": other.id, "text": other.text, "source": other.source} for other in rivals],
        "superseded_by": [other.id for other in base.linked("supersedes", fact.id) if not other.removals],
    }
