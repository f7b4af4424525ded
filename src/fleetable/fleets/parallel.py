"""Agents that work alone on the same item, or on its shards. The baseline for any cleverer fleet."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import dropwhile
from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator

from fleetable.agent.loop import Agent
from fleetable.core.items import cell_text, cell_value, fold
from fleetable.core.messages import as_text
from fleetable.core.prompts import clip, prompt
from fleetable.core.settings import at_key
from fleetable.core.templates import Template, render
from fleetable.core.threads import call
from fleetable.fleets.attempts import Attempt, ask_verdict, attempt, end_if_none_finished
from fleetable.fleets.findings import Collector
from fleetable.fleets.fleet import MAX_WORKERS, Fleet
from fleetable.fleets.team import Team
from fleetable.models.settings import ModelSettings
from fleetable.sandbox.files import describe_changes
from fleetable.scoring.answers.texts import canonical
from fleetable.scoring.text import Pattern

JUDGE_SHARE = 0.15
SHOWN = 24_000
"""The judge is shown this many characters of all candidates together."""
_APPLIES_TO = {"pattern": ["vote"], "check": ["best", "union"], "judge_model": ["best"], "shards": ["union"]}


class Parallel(Fleet):
    """Several agents work alone, each in its own workspace, and their answers are combined."""

    is_self_contained: ClassVar = True
    ledgers: ClassVar = ("findings",)

    n: int = Field(default=4, ge=1, le=MAX_WORKERS)
    """This many agents work on each trial."""
    combine: Literal["vote", "best", "union"] = "vote"
    """With `vote` the commonest answer wins, with `best` a check and then a judge pick one, and `union` keeps all
    distinct findings."""
    pattern: Pattern = ""
    """In a vote, this regular expression's last match in an answer, or that match's group, is what counts."""
    check: Template = ""
    """For `best` this command runs on a copy of each agent's workspace, and for `union` on each finding."""
    judge_model: ModelSettings | None = None
    """For `best`, this model chooses if several answers pass the check, or none does. By default it is the arm's."""
    shards: Template = ""
    """For `union`, this gives a JSON list, which is dealt out among the agents."""

    @model_validator(mode="after")
    def _fits_the_combination(self) -> Self:
        for key, combinations in _APPLIES_TO.items():
            if getattr(self, key) and self.combine not in combinations:
                raise at_key(key, f"applies only to `combine: {'` or `'.join(combinations)}`.")
        return self

    @property
    def needs_sandbox(self) -> bool:
        return bool(self.check)

    async def run(self, team: Team) -> str:
        findings = Collector(team, render(self.check, team.item)) if self.combine == "union" else None
        attempts = await team.gather(self._work(team, number, findings) for number in range(1, self.n + 1))
        finished = [made for made in attempts if not made.ending] or [made for made in attempts if not made.lost]
        if findings:
            answer = await findings.conclude(attempts)
        elif finished:
            chosen = self._vote(team, finished) if self.combine == "vote" else await self._best(team, finished)
            answer = chosen.text
            if _has_files(team) or team.environment_tools:
                await team.adopt(chosen.agent)
        else:
            answer = ""
        return end_if_none_finished(team, attempts, answer)

    async def _work(self, team: Team, number: int, findings: Collector | None) -> Attempt:
        model = team.settings.model
        has_judge = self.combine == "best" and self.n > 1
        workers_share = 1 - JUDGE_SHARE if has_judge else 1
        agent = team.agent(
            f"worker-{number}",
            brief="\n\n".join([prompt("fleets/union"), *self._shards(team, number)]) if findings else "",
            # With one seed, all would give one answer.
            model=model.changed(seed=model.seed + number - 1) if model and model.seed is not None else None,
            offer=[findings.submit] if findings else [],
            tokens=team.token_share(workers_share / self.n),
            private=True,
            share_environment=self.combine == "union",
        )
        return await attempt(team, agent, team.converse(agent))

    def _shards(self, team: Team, number: int) -> list[str]:
        if not self.shards:
            return []
        text = render(self.shards, team.item)
        value = cell_value(text)
        listed = value if isinstance(value, list) else text.splitlines()
        return [prompt("fleets/shards", shards="\n".join(map(cell_text, listed[number - 1 :: self.n])) or "nothing")]

    def _vote(self, team: Team, attempts: Sequence[Attempt]) -> Attempt:
        """Return the first attempt with the commonest answer. A tie goes to the earlier answer."""
        ballots = [ballot(made.text, self.pattern) for made in attempts]
        if not (votes := Counter(filter(None, ballots))):
            return attempts[0]
        winner, count = votes.most_common(1)[0]
        team.account("agreement", count / self.n)
        return attempts[ballots.index(winner)]

    async def _best(self, team: Team, attempts: list[Attempt]) -> Attempt:
        if command := render(self.check, team.item):
            results = await team.gather(team.check(command, of=made.agent, text=made.text) for made in attempts)
            team.account("passed_check", sum(passed for passed, _ in results))
            attempts = [made for made, (passed, _) in zip(attempts, results, strict=True) if passed] or attempts
        if len(attempts) == 1:
            return attempts[0]
        texts = await team.gather(_candidate(team, made.agent) for made in attempts)
        listed = "\n\n".join(
            f"<candidate {number}>\n{clip(text, SHOWN // len(texts))}\n</candidate {number}>"
            for number, text in enumerate(texts, 1)
        )
        judge = team.agent("judge", system="", model=self.judge_model, tools=[], coordinates=True)
        question = prompt("fleets/best", task=team.task, candidates=listed)
        verdict, _ = await ask_verdict(team, judge, question, [str(n + 1) for n in range(len(texts))])
        return attempts[int(verdict or 1) - 1]


def ballot(answer: str, pattern: str = "") -> str:
    """Give what an answer votes for: the pattern's last match, or else the answer as the scorers read it."""
    if pattern:
        matches = list(re.finditer(pattern, answer, re.MULTILINE))
        if not matches:
            return ""
        last = matches[-1]
        return fold(last[last.lastindex or 0])
    return canonical(answer)


def _has_files(team: Team) -> bool:
    return bool(team.settings.workspace) or any(source.needs_sandbox for source in team.settings.tools)


async def _candidate(team: Team, agent: Agent) -> str:
    """The judge reads the work itself, not only what the agent says of it."""

    async def changes() -> str:
        return await call(describe_changes, agent.workspace.seed, agent.workspace.path, SHOWN)

    said = agent.answer
    if team.environment_tools:  # Its state is not shown, since that may hold the reward.
        said = as_text(dropwhile(lambda message: message.role != "assistant", agent.history))
    if not _has_files(team):
        return said
    described = await team.record(changes, name="changes")
    return f"{said}\n\n{described}".strip()
