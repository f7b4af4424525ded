"""The tools over a knowledge base. Unless it is live, what a trial records is seen by that trial's agents alone."""

from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING

from msgspec import Struct

from fleetable.agent.tools.context import ToolContext
from fleetable.agent.tools.function import with_traits
from fleetable.agent.tools.tool import ToolError, Traits
from fleetable.core.errors import InputError
from fleetable.core.threads import call
from fleetable.journal.branch import current
from fleetable.knowledge.facts import Fact, new_fact
from fleetable.knowledge.settings import KnowledgeSettings

if TYPE_CHECKING:
    from fleetable.knowledge.base import KnowledgeBase

FACT_TOOLS = ("recall", "record_fact")
HITS = 8
RIVALS = 3


class _Added(Struct):
    fact: Fact | None = None
    near: list[Fact] = []
    """These facts may conflict with it, and are for a model to check. A fact that was known has none."""
    refusal: str = ""


@with_traits(Traits(read_only=True, repeatable=True, builtin=True))
async def recall(context: ToolContext, query: str) -> str:
    """Search the known facts by keywords."""
    from fleetable.knowledge.upkeep import note_uses

    def look() -> str:
        settings = _settings(context)
        if not (path := settings.base_in(context.folder)).exists():
            return ""
        with _opened(context) as base:
            found = base.search(query, HITS)
            shown = [_show(fact) + _conflicts(base, fact) for fact in found]
        if settings.live:
            note_uses(path.parent, found)
        return "\n".join(shown)

    return await call(look) or "No fact matches."


@with_traits(Traits(repeatable=True, builtin=True, in_fleet=True))  # its model call is a step of its own
async def record_fact(context: ToolContext, text: str, source: str, derived_from: tuple[str, ...] = ()) -> str:
    """Record one fact that stands alone, for other agents to recall.

    Args:
        source: The document, address, command or person that it comes from.
        derived_from: The ids of known facts that it rests on.
    """
    from fleetable.knowledge import conflicts

    branch, settings = current(), _settings(context)
    step = f"{context.trial.log.trial} {branch.steps.agent}"
    if settings.live:
        context.trial.flag("live_knowledge")

    def add() -> _Added:
        author = f"agent {context.name}, for {context.identity.principal}"
        with _opened(context, write=True) as base:
            try:
                fact, _ = base.add(new_fact(text, source, author, step=step, derived_from=derived_from))
            except InputError as error:
                return _Added(refusal=str(error))
            return _Added(fact, conflicts.check_by_rules(base, fact) if fact.step == step else [])

    def settle(fact: Fact, found: list[str] | None) -> str:
        with _opened(context, write=found is not None) as base:
            if found is not None:
                conflicts.settle(base, fact, found, client.model.name)
            return f"Recorded as [{fact.id}].{_conflicts(base, fact)}"

    added = await branch.steps.run("fact", (text, source, derived_from), lambda: call(add), _Added)
    if not (fact := added.fact):
        raise ToolError(added.refusal)
    client = replace(context.client, steps=branch.steps, model=settings.model or context.client.model)
    found = await conflicts.ask_model(client, fact, added.near) if added.near and settings.check == "model" else None
    return await branch.steps.run("conflicts", fact.id, lambda: call(settle, fact, found), str)


def _settings(context: ToolContext) -> KnowledgeSettings:
    assert context.settings.knowledge
    return context.settings.knowledge


def _opened(context: ToolContext, *, write: bool = False) -> AbstractContextManager["KnowledgeBase"]:
    from fleetable.knowledge.base import opened

    settings, folder = _settings(context), context.folder
    if settings.live:
        return opened(settings.base_in(folder), write=write)
    own = context.trial.home / ".facts.db"
    return opened(own, write=write, under=settings.base_in(folder))


def _show(fact: Fact) -> str:
    return f"[{fact.id}] {fact.text} (source: {fact.source})"


def _conflicts(base: "KnowledgeBase", fact: Fact) -> str:
    newer = [f"\n  Superseded by {_show(other)}" for other in base.linked("supersedes", fact.id) if not other.removals]
    return "".join([*newer, *(f"\n  In conflict with {_show(other)}" for other in base.rivals(fact))][:RIVALS])
