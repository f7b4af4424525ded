"""Routing tests: does each of the resolver's example requests lead to its skill?"""

from collections.abc import Sequence

import msgspec

from fleetable.agent.tools.function import from_function
from fleetable.agent.tools.skills import USE_SKILL, describe, use_skill
from fleetable.core.errors import InputError, Stopped
from fleetable.core.messages import Message
from fleetable.core.outcomes import Ended
from fleetable.core.records import Record
from fleetable.core.similar import Index
from fleetable.core.tasks import gather
from fleetable.journal.budget import Budget
from fleetable.knowledge.resolver import RESOLVER
from fleetable.knowledge.skills import SkillLibrary
from fleetable.models.settings import ModelSettings
from fleetable.runtime.jobs import job_id, open_client
from fleetable.runtime.runtime import open_temporary_runtime


class Routed(Record):
    """Where one example request went."""

    request: str
    expected: list[str]
    chosen: str | None
    passed: bool
    line: int


async def route(library: SkillLibrary, model: ModelSettings | None, budget: Budget) -> list[Routed]:
    """Test each example. With no model, a request goes to the skill whose description and tasks share the most words with it."""
    cases = [(example, row) for row in library.routes for example in row.examples]
    if not cases:
        raise InputError(f"there is nothing to test. Give {RESOLVER} a column `Examples`.", library.root)
    requests = [request for request, _ in cases]
    chosen = await _by_model(library, model, requests, budget) if model else _by_words(library, requests)
    results: list[Routed] = []
    for (request, row), name in zip(cases, chosen, strict=True):
        expected = [skill.name if (skill := library.find(given)) else given for given in row.skills]
        passed = name in expected if expected else name is None
        results.append(Routed(request=request, expected=expected, chosen=name, passed=passed, line=row.line))
    return results


def _by_words(library: SkillLibrary, requests: Sequence[str]) -> list[str | None]:
    index, skills = Index(), list(library.skills.values())
    for number, skill in enumerate(skills):
        tasks = (row.task for row in library.routes if skill.name in row.skills)
        index.add(number, " ".join([skill.name, skill.description, *tasks]))
    return [next((skills[number].name for number, _ in index.nearest(request, 1)), None) for request in requests]


async def _by_model(
    library: SkillLibrary, model: ModelSettings, requests: Sequence[str], budget: Budget
) -> list[str | None]:
    """The first turn of an agent that has these skills. A test should ask afresh, so its journal is not kept."""
    system, tools = Message("system", describe(library)), [from_function(use_skill).spec]

    async def first_choice(number: int, request: str) -> str | None:
        client = open_client(runtime, job_id(runtime, "routing", model, (number, request)), model, "routing")
        try:
            reply = await client.call([system, Message("user", request)], tools)
        except Ended as end:
            raise Stopped(f"{model.name} gave no reply: {end}") from None
        for call in (call for call in reply.message.tool_calls if call.name == USE_SKILL):
            try:
                name = str(msgspec.json.decode(call.arguments, type=dict)["name"])
            except (msgspec.DecodeError, KeyError):
                continue
            return skill.name if (skill := library.find(name)) else name
        return None

    async with open_temporary_runtime(budget, [model]) as runtime:
        return await gather([first_choice(number, request) for number, request in enumerate(requests)])
