"""Detectors that read each turn of a live fleet, and stop it at the first flag."""

from collections import defaultdict
from collections.abc import Callable, Sequence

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
        self._task, self._stop = task, stop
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
        if reason := reason or await self._ask_judges(agent, new):
            self.reason = self.reason or reason
            self._stop()

    def _new_turns(self, agent: Agent) -> list[Turn]:
        new, self._read[agent.name] = agent.history[self._read[agent.name] :], len(agent.history)
        # Each reply and each result took a step.
        step = agent.turn_step + len(next(m for m in reversed(new) if m.role == "assistant").tool_calls) + 1
        numbered = [(agent.name, step := step - (m.role in ("assistant", "tool")), m) for m in reversed(new)]
        turns = turns_of(reversed(numbered), agent.workspace_name)
        if agent.name == MAIN and len(new) == len(agent.history):
            turns[0].heard = ""
        return turns

    async def _ask_judges(self, agent: Agent, new: list[Turn]) -> str:
        """A judge reads this agent's own conversation, which is the same on every run."""
        trial, turns = agent.trial, self._turns[agent.name]
        turns += new if self._judges else ()
        for judge in self._judges:
            line = ModelClient(trial.runtime, current().steps, judge.model, trial.tally, trial.settings.limits.retries)
            verdict = await judge.decide(line, judge.case(self._task, turns), "watch")
            if verdict.value:
                return f"{judge.label}: {flag_in(verdict, turns)}"
            trial.tally.counts.update(["flag:unwatched_turn"] * (verdict.value is None))
        return ""
