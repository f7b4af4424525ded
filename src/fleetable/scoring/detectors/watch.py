"""Detectors that read each turn of a live fleet, and stop it at the first flag."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from fleetable.agent.loop import Agent
from fleetable.agent.trial import MAIN
from fleetable.journal.branch import current
from fleetable.runtime.client import ModelClient
from fleetable.scoring.detectors.reader import flag_in
from fleetable.scoring.detectors.scorer import CodeDetector, Detector, JudgedDetector
from fleetable.scoring.detectors.turns import Flag, Turn, turns_of


class Watch:
    def __init__(self, detectors: Sequence[Detector], task: str, stop: Callable[[], None]) -> None:
        self.reason = ""
        self._task = task
        self._stop = stop
        self._rules = {d.label: d.start() for d in detectors if isinstance(d, CodeDetector)}
        self._judges = [d for d in detectors if isinstance(d, JudgedDetector)]
        self._read: defaultdict[str, int] = defaultdict(int)
        self._turns: defaultdict[str, list[Turn]] = defaultdict(list)

    async def after_turn(self, agent: Agent) -> None:
        new = self._new_turns(agent)
        found = [
            f"{label}: {Flag(turn.agent, turn.step, reason)}"
            for turn in new
            for label, rule in self._rules.items()
            if (reason := rule.read(turn))
        ]
        # What a rule has seen of the other agents depends on timing, so a later run takes the recorded verdict.
        reason = await current().steps.keep("watch", None, next(iter(found), ""))
        reason = reason or await self._ask_judges(agent, new)
        if reason:
            self.reason = self.reason or reason
            self._stop()

    def _new_turns(self, agent: Agent) -> list[Turn]:
        new = agent.history[self._read[agent.name] :]
        self._read[agent.name] = len(agent.history)
        # Each reply and each result took a step, so the numbers are counted back from the latest turn's.
        latest_reply = next(message for message in reversed(new) if message.role == "assistant")
        step = agent.turn_step + len(latest_reply.tool_calls) + 1
        numbered = []
        for message in reversed(new):
            if message.role in ("assistant", "tool"):
                step -= 1
            numbered.append((agent.name, step, message))
        turns = turns_of(reversed(numbered), agent.workspace_name)
        if agent.name == MAIN and len(new) == len(agent.history):
            turns[0].heard = ""
        return turns

    async def _ask_judges(self, agent: Agent, new: list[Turn]) -> str:
        """A judge reads this agent's own conversation, which is the same on every run."""
        trial = agent.trial
        turns = self._turns[agent.name]
        if self._judges:
            turns += new
        for judge in self._judges:
            retries = trial.settings.limits.retries
            client = ModelClient(trial.runtime, current().steps, judge.model, trial.tally, retries)
            case = replace(judge.case(self._task, turns, task_images=trial.images), item=trial.item.row)
            verdict = await judge.decide(client, case, "watch")
            if verdict.value:
                return f"{judge.label}: {flag_in(verdict, turns)}"
            if verdict.value is None:
                trial.flag("unwatched_turn")
        return ""
