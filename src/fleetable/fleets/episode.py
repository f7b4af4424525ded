"""A study's trial around its fleet's work: the opening message before it, and the environment's state after it."""

from collections.abc import Callable, Coroutine, Sequence
from typing import Any, TypeVar

import msgspec
from sqlalchemy import Connection

from fleetable.agent.environments.settings import EnvironmentSettings
from fleetable.agent.episodes import START, STATE, STEPS, Start
from fleetable.agent.trial import MAIN, USER, TrialState
from fleetable.core.errors import InputError
from fleetable.core.messages import Message
from fleetable.core.outcomes import LOST, Ended
from fleetable.fleets.followups import Followup, first_message, first_speaker
from fleetable.fleets.team import Team, run_fleet
from fleetable.journal.browse import read_steps_of
from fleetable.journal.steps import Steps
from fleetable.models.calls import Reply

T = TypeVar("T")


async def run_episode(
    fleet: Callable[[Team], Coroutine[Any, Any, T]],
    trial: TrialState,
    messages: Sequence[Message],
    environment: EnvironmentSettings | None,
    followups: Sequence[Followup],
) -> T:
    """Start the environment, run the fleet, and record the state that it leaves, unless the trial is lost."""
    try:
        opening = await _open(trial, messages, environment, followups)
        try:
            answer = await run_fleet(fleet, trial, opening, followups, trial.epoch)
        except Ended as end:
            if end.outcome not in LOST:
                await _record_state(trial)
            raise
        await _record_state(trial)
        return answer
    finally:
        await trial.episodes.close()


def recorded_opening(connection: Connection, trial: str, messages: Sequence[Message]) -> list[Message]:
    """Return the opening that a trial had, given the messages of its item."""
    said = []
    for step in read_steps_of(connection, trial, f"{STEPS}:{MAIN}"):
        if step.kind == START and step.state == "done":
            said.append(msgspec.json.decode(step.result, type=Start).opening)
    for step in read_steps_of(connection, trial, USER):
        if step.state == "done":
            said.append(msgspec.json.decode(step.result, type=Reply).message.content.strip())
    return _in_place_of_the_input(messages, said)


async def _open(
    trial: TrialState,
    messages: Sequence[Message],
    environment: EnvironmentSettings | None,
    followups: Sequence[Followup],
) -> list[Message]:
    said = []
    if environment:
        tools = await environment.tools_of(trial, MAIN)
        trial.environment = environment.narrowed([tool.spec.name for tool in tools])
        said.append((await environment.episode(trial, MAIN).open()).opening)
    if user := first_speaker(followups):
        said.append(await first_message(user, trial))
    opening = _in_place_of_the_input(messages, said)
    if not opening:
        raise InputError("The environment's `start` returned no opening message. Return one, or set `dataset.input`.")
    return opening


def _in_place_of_the_input(messages: Sequence[Message], said: Sequence[str]) -> list[Message]:
    text = "\n\n".join(filter(None, said))
    return [*messages[:-1], Message("user", text)] if text else list(messages)


async def _record_state(trial: TrialState) -> None:
    if trial.environment:
        episode = trial.environment.episode(trial, trial.scored_episode)
        await Steps(trial.log, STEPS).run(STATE, None, episode.final_state, msgspec.Raw)
