"""Facts that a person adds."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from fleetable.core.files import write_whole
from fleetable.core.folder import Folder
from fleetable.core.tasks import gather
from fleetable.journal.budget import Budget
from fleetable.knowledge import conflicts
from fleetable.knowledge.base import KnowledgeBase, opened
from fleetable.knowledge.facts import Fact
from fleetable.knowledge.layout import FILE
from fleetable.models.settings import ModelSettings

AT_ONCE = 16


def add_all(
    folder: Path, add: Callable[[KnowledgeBase], Iterable[tuple[Fact, bool]]], *, check: bool
) -> list[tuple[Fact, bool]]:
    """Add all facts or none. Give each as it is stored, and whether it is new."""
    added = []
    with opened(folder / FILE, write=True) as base:
        for given, is_new in list(add(base)):
            fact = base.get(given.id) or given  # A later row may have retracted it.
            if check and not (fact.checked_by or fact.removals):
                conflicts.check_by_rules(base, fact)
            added.append((fact, is_new))
    if not (folder / ".gitignore").exists():
        write_whole(folder / ".gitignore", "*.db\n")
    return added


async def check_with(model: ModelSettings, folder: Path, facts: Sequence[Fact], budget: Budget) -> int:
    """Ask about each fact that has neighbours and that no model has checked. Give the number with no verdict."""
    from fleetable.runtime.jobs import job_id, open_client
    from fleetable.runtime.runtime import open_runtime

    waiting = (fact for fact in facts if fact.checked_by in ("", conflicts.RULES) and not fact.removals)
    unread: list[Fact] = []

    async def work() -> None:
        for fact in waiting:
            with opened(folder / FILE) as base:
                near = conflicts.neighbours(base, fact)
            if not near:
                continue
            id = job_id(runtime, "knowledge", model, [known.text for known in (fact, *near)])
            client = open_client(runtime, id, model, "knowledge")
            if (found := await conflicts.ask_model(client, fact, near)) is None:
                unread.append(fact)
                continue
            with opened(folder / FILE, write=True) as base:
                conflicts.settle(base, fact, found, model.name)

    async with open_runtime(Folder(Path.cwd(), folder / ".fleetable"), budget, [model]) as runtime:
        await gather([work() for _ in range(AT_ONCE)])
    return len(unread)
