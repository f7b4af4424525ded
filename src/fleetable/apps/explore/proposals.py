"""One attempt at a new arm: an agent reads failures, and another turns what it found into a hypothesis and a change."""

import json
from contextlib import suppress
from typing import Any

import msgspec

from fleetable.agent.settings import AgentSettings, Limits
from fleetable.agent.tools.function import tool
from fleetable.agent.tools.tool import ToolError
from fleetable.apps.driver.driver import Driver
from fleetable.core.errors import InputError, Stopped, shorten
from fleetable.core.outcomes import LOST, Ended
from fleetable.core.prompts import prompt
from fleetable.core.threads import call
from fleetable.fleets.standalone import open_trial
from fleetable.fleets.team import Team, run_fleet
from fleetable.models.settings import ModelSettings
from fleetable.runtime.ask import Question, ask, object_schema, read_proposal
from fleetable.runtime.runtime import Runtime
from fleetable.study.spec.arms import file_name

TRIES = 2
READING_TURNS = 8
_TEXT_KEYS = ("system", "dataset.input")


class Attempt(msgspec.Struct):
    number: int
    diagnosis: str = ""
    hypothesis: str = ""
    changes: dict[str, Any] = {}
    arm: str | None = None
    """It is None if no proposal could be made into an arm."""
    refusals: list[str] = []
    error: str | None = None


class Briefing(msgspec.Struct):
    study: str
    arm: str
    trials: str
    vary: list[str]


class _Change(msgspec.Struct):
    key: str
    value: Any


class _Proposal(msgspec.Struct):
    hypothesis: str
    changes: list[_Change] | dict[str, Any]
    name: str = "arm"


async def attempt(
    runtime: Runtime, driver: Driver, model: ModelSettings, trial: str, number: int, briefing: Briefing
) -> Attempt:
    """Make one attempt. It is a trial in the study's own journal, so it resumes, and spends from the study's budget."""
    state = open_trial(runtime, trial, AgentSettings(model=model, limits=Limits(turns=READING_TURNS)))
    found = Attempt(number)

    async def work(team: Team) -> str:
        def briefed() -> Briefing:
            return briefing

        await _Explorer(team, driver, await team.record(briefed, name="briefed"), found).work()
        return ""

    try:
        await run_fleet(work, state)
    except Ended as end:
        if end.outcome in LOST:
            raise Stopped(f"{model.name} failed ({end}). Fix that, and the same command goes on.") from None
        found.refusals.append(f"The agent's reply ended early: {end}.")
    return found


class _Explorer:
    def __init__(self, team: Team, driver: Driver, briefing: Briefing, found: Attempt) -> None:
        self._team, self._driver, self._briefing, self._found = team, driver, briefing, found

    async def work(self) -> None:
        found, briefing = self._found, self._briefing
        reader = self._team.agent("reader", offer=[self.list_trials, self.read_transcript])
        try:
            await reader.ask(prompt("grow/explore_read", **msgspec.structs.asdict(briefing)))
        except Ended as end:
            if end.outcome in LOST:
                raise
        found.diagnosis = reader.answer.strip()
        proposer = self._team.agent("proposer")
        message = prompt("grow/explore_propose", study=briefing.study, diagnosis=found.diagnosis or "Nothing.")
        for _ in range(TRIES):
            question = Question(
                message, lambda reply: read_proposal(reply, _Proposal), _schema(briefing.vary), needs_whole_reply=True
            )
            answer = await ask(proposer, question, once=True)  # This loop asks again, for a refused arm too.
            if answer.value:
                problem = await self._add(answer.value)
            elif not answer.ending:
                problem = f"That is not the JSON that was asked for: {answer.problem}."
            elif answer.ending.outcome == "truncated":
                problem = "That was cut off by the limit on a reply's tokens. Be brief."
            else:
                raise answer.ending
            if not problem:
                return
            found.refusals.append(problem)
            message = f"{problem} Propose again."

    @tool(read_only=True)
    async def list_trials(self, arm: str, offset: int = 0) -> Any:
        """List ten of an arm's trials, worst first."""
        return await self._call_driver("list_trials", arm, 10, offset)

    @tool(read_only=True)
    async def read_transcript(self, arm: str, item: str, epoch: int = 0, page: int = 1) -> Any:
        """Read the whole conversation of one trial."""
        return await self._call_driver("read_transcript", arm, item, epoch, page)

    async def _add(self, proposal: _Proposal) -> str:
        """Make the proposal into an arm, or say what is wrong with it."""
        found = self._found
        changes = proposal.changes
        pairs = changes.items() if isinstance(changes, dict) else ((change.key, change.value) for change in changes)
        found.hypothesis = proposal.hypothesis.strip()
        found.changes = {key: _value(key, value) for key, value in pairs}
        if not found.hypothesis:
            return "An arm needs a hypothesis."
        if own := {"note", "baseline", "replicate"} & found.changes.keys():
            return f"`{min(own)}` is not a key that may vary."
        name = f"x{found.number}-{file_name(proposal.name.encode('ascii', 'ignore').decode())[:40]}"
        try:
            await self._call_driver("add_arm", name, found.changes, found.hypothesis)
        except ToolError as error:
            return shorten(str(error), 500)
        found.arm = name
        return ""

    async def _call_driver(self, method: str, *arguments: Any) -> Any:
        """Call a method of the driver as a recorded step. Its refusal becomes a tool's error."""

        async def study(method: str, arguments: tuple[Any, ...]) -> tuple[Any, str]:
            try:
                return await call(getattr(self._driver, method), *arguments), ""
            except InputError as error:
                return None, error.problem

        result, problem = await self._team.record(study, method, arguments, name="study")
        if problem:
            raise ToolError(problem)
        return result


def _value(key: str, value: Any) -> Any:
    if isinstance(value, str) and key not in _TEXT_KEYS:
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(value)
    return value


def _schema(vary: list[str]) -> dict[str, Any]:
    """Every value is a string, since vendors' structured output takes no value of any type."""
    text = {"type": "string"}
    change = object_schema({"key": text | {"enum": vary}, "value": text})
    return object_schema(
        {"hypothesis": text, "name": text, "changes": {"type": "array", "items": change, "minItems": 1}}
    )


def as_lines(values: list[Any]) -> str:
    return "\n".join(json.dumps(value, ensure_ascii=False) for value in values)
