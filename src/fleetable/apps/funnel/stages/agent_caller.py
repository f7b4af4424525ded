"""A stage's agents are called here. Each run is a fresh agent with one message, so its key is what it was asked."""

import asyncio
from functools import cached_property
from typing import Any, NamedTuple

from fleetable.agent.settings import AgentSettings
from fleetable.apps.funnel.accounts import StageAccount
from fleetable.apps.funnel.candidate import CallFailed
from fleetable.apps.funnel.recorder import CallRecorder
from fleetable.apps.funnel.settings import FunnelStage
from fleetable.apps.funnel.stages.budget import StageBudget
from fleetable.apps.funnel.stages.forms import text_of
from fleetable.core.errors import InputError
from fleetable.core.hashing import digest
from fleetable.core.outcomes import LOST, Ended
from fleetable.core.templates import render
from fleetable.core.usage import Spend
from fleetable.fleets.team import Team
from fleetable.journal.budget import Cost
from fleetable.models.model import ASSUMED_OUTPUT
from fleetable.models.prices import tariff_for
from fleetable.models.settings import ModelSettings
from fleetable.runtime.ask import Question, ask

_FRAME = 300
"""A chat template and our own wording take at most this many tokens."""


class AgentReply(NamedTuple):
    text: str
    call: str
    cut: bool = False


def model_of(stage: FunnelStage, settings: AgentSettings) -> ModelSettings:
    model = stage.model or settings.model
    if model is None:
        raise InputError(f"The stage `{stage.name}` has agents, and so needs a model. Add `model:`.")
    return model.changed(max_tokens=stage.max_tokens) if stage.max_tokens else model


class AgentCaller:
    """A caller runs the agents of one role in one stage, and charges them to that stage."""

    def __init__(
        self,
        stage: FunnelStage,
        recorder: CallRecorder,
        account: StageAccount,
        budget: StageBudget,
        salt: int,
        role: str = "",
    ) -> None:
        settings = recorder.settings
        self._stage = stage
        self._recorder = recorder
        self._account = account
        self._budget = budget
        self._name = stage.name + role
        self._model = (role and stage.supervisor and stage.supervisor.model) or model_of(stage, settings)
        stage_tools = settings.tools if stage.tools is None else stage.tools
        if stage.tools is None and (environment := getattr(settings, "environment", None)):
            stage_tools = [*stage_tools, environment]
        self._tools = [] if role else stage_tools
        self._system = text_of(settings.system if stage.system is None else stage.system, recorder)
        self.at_once = stage.concurrency or settings.limits.concurrency
        self._slots = asyncio.Semaphore(self.at_once)
        self._salt = salt

    @cached_property
    def _identity(self) -> str:
        """The surroundings count only for agents that have tools to reach them with."""
        settings = self._recorder.settings
        surroundings = None
        if self._tools:
            kept = {name: value for name, value in settings if name in AgentSettings.model_fields}
            limits = settings.limits.model_copy(update={"usd": None, "tokens": None, "concurrency": 1})
            own = AgentSettings.model_construct(
                **kept | {"model": None, "system": "", "tools": self._tools, "limits": limits}
            )
            files = self._recorder.folder.digests(render(name, self._recorder.item) for name in own.files())
            surroundings = own.plain(), files
        weights = self._recorder.folder.digests(self._model.files())
        return digest(self._model.key, weights, self._system, surroundings, self._stage.run_tokens, self._salt)

    def worst(self, characters: int) -> Cost:
        """Return the worst cost of one run whose message has this many bytes. No token is shorter than a byte."""
        tariff = tariff_for(self._model)
        output = self._model.output_limit or ASSUMED_OUTPUT
        if self._tools and (most := self._stage.run_tokens):
            return Cost(most, tariff and max(tariff.worst(most, 0), tariff.worst(0, most)))
        asked = characters + len(self._system.encode()) + _FRAME
        return Cost(asked + output, tariff and tariff.worst(asked, output))

    @property
    def reply_bytes(self) -> int:
        return 4 * (self._model.output_limit or ASSUMED_OUTPUT)

    async def ask(self, text: str, schema: dict[str, Any] | None, about: object) -> AgentReply:
        """`about` tells apart runs that happen to be asked the same."""
        key = digest(self._identity, self._name, text, schema, about)
        spend = Spend()

        async def work(team: Team) -> AgentReply:
            nonlocal spend
            agent = team.agent(
                f"{self._name}-{int(key[:16], 16)}",
                system=self._system,
                model=self._model,
                tools=self._tools,  # pyright: ignore[reportArgumentType]
                tokens=self._stage.run_tokens,
                private=True,
                share_environment=True,
                coordinates=self._name != self._stage.name,
            )
            try:
                # The stage reads its form candidate by candidate, and sends back what it can't read, within its budget.
                answer = await ask(agent, Question(text, str, None if self._tools else schema), once=True)
            finally:
                spend = team.spend_of(agent)
            if not answer.ending:
                return AgentReply(answer.text, key)
            if answer.ending.outcome == "truncated" and not schema and answer.text.strip():
                return AgentReply(answer.text, key, cut=True)
            raise answer.ending

        try:
            async with self._slots:
                return await self._recorder.call(key, work)
        except Ended as end:
            if end.outcome in LOST:
                self._recorder.lose(end)
            reason = "the reply was cut off by `max_tokens`" if end.outcome == "truncated" else str(end)
            raise CallFailed(reason, end.outcome) from None
        finally:
            self._charge(key, spend, len(text.encode()))

    def _charge(self, key: str, spend: Spend, size: int) -> None:
        if not self._recorder.is_paid(key):
            self._account.add(spend)
            self._budget.pay(Cost(spend.usage.total, spend.usd) if spend.usage else self.worst(size))
