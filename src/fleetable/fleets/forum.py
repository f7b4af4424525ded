"""Peers search one target and share a board. Others review each finding, and an arbiter keeps the new and valid."""

from typing import ClassVar

from pydantic import Field

from fleetable.agent.loop import Agent
from fleetable.agent.settings import AgentSettings
from fleetable.core.folder import Folder
from fleetable.core.prompts import clip, prompt
from fleetable.core.templates import Template, render
from fleetable.fleets.attempts import Attempt, ask_verdict, attempt, end_if_none_finished
from fleetable.fleets.findings import Collector, Register
from fleetable.fleets.fleet import MAX_WORKERS, Fleet, refuse_followups
from fleetable.fleets.peers import Peers
from fleetable.fleets.team import Team
from fleetable.models.settings import ModelSettings

PEERS_SHARE = 0.7
"""The peers get this share of the trial's tokens. Reviews and the arbiter have the rest."""
NEAREST = 8
REVIEW_TURNS = 8
_STATES = {"ACCEPT": "accepted", "DUPLICATE": "duplicate", "REJECT": "rejected"}


class Forum(Fleet):
    """Peers share a board and submit findings, which other peers review and an arbiter accepts or rejects."""

    is_self_contained: ClassVar = True
    ledgers: ClassVar = ("claims", "findings")

    n: int = Field(default=4, ge=1, le=MAX_WORKERS)
    """This many peers work on each trial."""
    reviews: int = Field(default=1, ge=0, le=9)
    """This many other peers try to refute each finding."""
    check: Template = ""
    """A finding must pass this command, which finds it in the file `$FLEETABLE_ANSWER`."""
    arbiter_model: ModelSettings | None = None
    """The arbiter calls this model. By default it is the arm's."""

    @property
    def needs_sandbox(self) -> bool:
        return bool(self.check)

    def prepare(self, folder: Folder, settings: AgentSettings) -> None:
        refuse_followups(self, settings)

    async def run(self, team: Team) -> str:
        names = [f"peer-{number}" for number in range(1, self.n + 1)]
        peers = Peers(team, names)
        arbitration = _Arbitration(team, self, names)

        async def search(name: str) -> Attempt:
            agent = team.agent(
                name,
                brief=prompt("fleets/forum", name=name, n=self.n),
                offer=[*peers.tools, arbitration.submit],
                tokens=team.token_share(PEERS_SHARE / self.n),
                private=True,
                share_environment=True,
            )
            agent.after_turn.append(peers.deliver_mail)
            made = await attempt(team, agent, agent.ask(*team.opening))
            await peers.leave(agent)
            return made

        attempts = await team.gather(map(search, names))
        answer = await arbitration.conclude(attempts)
        await peers.account()
        return end_if_none_finished(team, attempts, answer)


class _Arbitration(Collector):
    def __init__(self, team: Team, forum: Forum, names: list[str]) -> None:
        super().__init__(team, render(forum.check, team.item))
        self._forum = forum
        self._names = names

    async def _weigh(self, number: int, author: Agent, text: str) -> tuple[str, str]:
        """Reviews run at once. The arbiter takes findings in order, since each must be new against all before it."""
        team = self._team
        reviews: list[str] = []
        if not await self._twin(text):
            reviews = await team.gather(self._review(number, peer, text) for peer in self._reviewers(number, author))
        await self._register.wait(Register.is_next, number)
        if twin := await self._twin(text):
            return "duplicate", f"Not new: it repeats finding {twin}."
        nearest = await self._register.read(Register.nearest, text, NEAREST)
        accepted = "\n".join(f"Finding {other}: {clip(said, 600)}" for other, said in nearest) or "None."
        arbiter = team.agent(
            f"arbiter-{number}", system="", model=self._forum.arbiter_model, tools=[], coordinates=True
        )
        question = prompt(
            "fleets/arbiter", task=team.task, finding=text, reviews="\n\n".join(reviews) or "None.", accepted=accepted
        )
        verdict, reasons = await ask_verdict(team, arbiter, question, list(_STATES), once_assumed="ACCEPT")
        if verdict is None:
            return "unproven", f"Finding {number} is not accepted: the arbiter came to no verdict. Submit it again."
        state = _STATES[verdict]
        if state == "accepted":
            await team.board.post(author.name, "finding", f"(accepted) {text}")
            return state, f"Finding {number} is accepted."
        if state == "rejected":
            await team.board.post(author.name, "fail", f"(rejected) {text}")
        return state, f"Finding {number} is {state}. {clip(reasons, 600)}".strip()

    def _reviewers(self, number: int, author: Agent) -> list[str]:
        others = [name for name in self._names if name != author.name]
        return [others[(number + k) % len(others)] for k in range(min(self._forum.reviews, len(others)))]

    async def _review(self, number: int, peer: str, text: str) -> str:
        """A review has a fresh context and workspace, so that the peer's own search goes on meanwhile."""
        team = self._team
        reviewer = team.agent(
            f"reviewer-{peer.removeprefix('peer-')}.{number}", turns=REVIEW_TURNS, private=True, coordinates=True
        )
        made = await attempt(team, reviewer, reviewer.ask(prompt("fleets/review", task=team.task, finding=text)))
        return f"Review by {peer}: {clip(made.text, 1500) if not made.ending else 'none was finished.'}"
