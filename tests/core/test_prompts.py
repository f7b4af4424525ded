import json
from pathlib import Path

from fleetable.agent.tools.builtin import BUILTIN
from fleetable.agent.tools.function import from_function, method_tool
from fleetable.core import prompts
from fleetable.core.hashing import digest
from fleetable.core.tasks import run_blocking
from fleetable.core.threads import call

VERSION_1 = json.loads(Path(__file__).with_name("prompt_version_1.json").read_text())
"""The digests of what fleetable 0.1.0 gave models to read. Never edit it: change version 2 instead."""


def test_the_prompts_of_version_1_never_change():
    assert {name: digest(prompts.template(name, 1).template) for name in VERSION_1["prompts"]} == VERSION_1["prompts"]


def test_the_built_in_tools_of_version_1_never_change():
    with prompts.using_prompts(1):
        assert {name: digest(from_function(BUILTIN[name]).spec) for name in VERSION_1["tools"]} == VERSION_1["tools"]


def test_the_version_in_force_reaches_threads_and_a_journal_does_not_override_it():
    with prompts.using_prompts(1), prompts.defaulting_to_prompts(2):
        assert run_blocking(call(prompts.prompt_version)) == 1
    assert prompts.prompt_version() == prompts.LATEST


def test_a_method_that_is_a_tool_can_be_revised(monkeypatch):
    monkeypatch.setattr(prompts, "_revised_tools", set())

    class Tools:
        async def greet(self) -> str:
            """Greet."""

        @prompts.revises(greet, version=2)
        async def greet_2(self, name: str) -> str:
            """Greet someone."""

    specs = []
    for version in (1, 2):
        with prompts.using_prompts(version):
            spec = method_tool(Tools().greet).spec
        specs.append((spec.name, spec.description, list(spec.parameters["properties"])))
    assert specs == [("greet", "Greet.", []), ("greet", "Greet someone.", ["name"])]
    assert prompts.tools_revised_between(1, 2) == {"greet"}
