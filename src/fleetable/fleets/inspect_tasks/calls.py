"""The model calls of one sample: whose each one is, which model takes it, and under what limits."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial

from inspect_ai.model import ModelOutput
from inspect_ai.tool import ToolFunction

from fleetable.agent.context.policy import Full
from fleetable.agent.trial import MAIN, OUTSIDE, SCORING, TrialState
from fleetable.core.errors import InputError
from fleetable.core.messages import Message
from fleetable.core.outcomes import Ended
from fleetable.core.settings import validated
from fleetable.fleets.inspect_tasks.conversations import Conversations, TaskConversation
from fleetable.fleets.inspect_tasks.hosting import Call, Callee
from fleetable.fleets.inspect_tasks.settings import DEFAULT_ROLE, InspectTask
from fleetable.fleets.inspect_tasks.translation import Translator, response_schema, tool_spec, with_sampling
from fleetable.journal.allowance import Allowance
from fleetable.journal.branch import current
from fleetable.journal.steps import Steps
from fleetable.models.calls import Reply, Request
from fleetable.models.settings import ModelSettings
from fleetable.runtime.client import ModelClient
from fleetable.runtime.tally import Tally

log = logging.getLogger(__name__)

_VENDORS = {
    "openai": "openai",
    "anthropic": "anthropic",
    "google": "gemini",
    "openrouter": "openrouter",
    "ollama": "ollama",
}
"""Inspect's providers that need no settings here, each with its name here."""

StandIn = Callable[[list[Message]], Awaitable[str]]
"""A fleet that answers in the model's place."""


class SampleCalls:
    def __init__(self, trial: TrialState, task: InspectTask, seconds: float | None, stand_in: StandIn | None) -> None:
        self.translator = Translator()
        self.ending: Ended | None = None
        """How the agent's latest reply fell short, if it did."""
        self._trial = trial
        self._task = task
        self._seconds = seconds
        self._stand_in = stand_in
        self._turns = 0
        self._conversations: dict[str, Conversations] = {}
        self._scorer = ""
        self._tally = trial.tally

    def start_scorer(self, name: str) -> Tally:
        """From now on, calls are this scorer's and no part of the trial's cost. This returns the scorer's accounts."""
        self._scorer = f"{SCORING}:inspect:{name}:"
        recorded = self._trial.log.recorded.values()
        self._tally = Tally(step for step in recorded if step.agent.startswith(self._scorer))
        return self._tally

    async def answer(self, call: Call) -> ModelOutput:
        if self._scorer or call.callee != Callee():
            return await self._send(call, self._name_of(call.callee), self._model_for(call.callee))
        if self._stand_in:
            return await self._ask_fleet(call, self._stand_in)
        settings = self._trial.settings
        assert settings.model
        if self._turns >= settings.limits.turns:
            raise Ended("turn_limit", f"no answer after {self._turns} turns")
        self._turns += 1
        output = await self._send(call, MAIN, settings.model)
        if self._seconds and current().clock > self._seconds:
            raise Ended("time_limit", f"the work took more than {self._seconds:g} s")
        return output

    async def _send(self, call: Call, name: str, model: ModelSettings) -> ModelOutput:
        is_agent = name == MAIN
        model = with_sampling(model, call.config, self._task.ignore)
        request = self._request(call, model, is_agent=is_agent)
        if name not in self._conversations:
            self._conversations[name] = Conversations(name, partial(self._start, model, is_agent))
        try:
            reply = await self._conversations[name].find(request.messages).take_turn(request, model)
        except Ended as end:
            if not is_agent:
                raise Ended(end.outcome if end.outcome != "context_overflow" else "rejected", end.detail) from None
            if end.outcome != "context_overflow":
                raise
            self.ending = end  # Inspect's agents may shorten their history and go on.
            return ModelOutput.from_content(model.name, end.detail, "model_length")
        if is_agent:
            current().clock += reply.seconds
            self.ending = reply.ending
        return self.translator.output(reply, model.name, call.tools)

    def _request(self, call: Call, model: ModelSettings, *, is_agent: bool) -> Request:
        system = self._trial.settings.system_text(self._trial.runtime.folder) if is_agent else ""
        asked_tokens = None if "max_tokens" in self._task.ignore else call.config.max_tokens
        return Request(
            messages=self.translator.messages(call.messages, system),
            tools=list(map(tool_spec, call.tools)),
            max_tokens=model.max_tokens or asked_tokens or model.output_limit,
            schema=response_schema(call.config),
            continues=bool(call.tools),
            must_call=call.tool_choice == "any" or isinstance(call.tool_choice, ToolFunction),
        )

    def _start(self, model: ModelSettings, is_agent: bool, name: str) -> TaskConversation:
        """Only the agent is under the arm's context policy and the trial's limit on tokens."""
        trial = self._trial
        allowance = trial.allowance if is_agent else Allowance()
        steps = Steps(trial.log, name)
        client = ModelClient(trial.runtime, steps, model, self._tally, trial.settings.limits.retries, allowance)
        return TaskConversation(client, trial.settings.context if is_agent else Full(kind="full"))

    async def _ask_fleet(self, call: Call, fleet: StandIn) -> ModelOutput:
        if call.tools or self._turns:
            what = "gives its model tools" if call.tools else "calls its model more than once"
            raise InputError(
                f"A fleet can't answer for the solver of {self._task.inspect}, which {what}. "
                "If the task is scored on the answer alone, set `task.solver: none`."
            )
        self._turns += 1
        answer = await fleet(self.translator.messages(call.messages))
        return self.translator.output(Reply(Message("assistant", answer)), "fleet", [])

    def _name_of(self, callee: Callee) -> str:
        return (self._scorer or OUTSIDE) + (callee.role or callee.name.replace("/", ":") or "grader")

    def _model_for(self, callee: Callee) -> ModelSettings:
        models, own = self._task.models, self._trial.settings.model
        if callee.name:
            return models.get(callee.name) or _named_model(callee, [*filter(None, [own]), *models.values()])
        role = callee.role or "grader"
        if role in models:
            return models[role]
        model = models.get(DEFAULT_ROLE, own)
        if model is None:
            raise InputError(f"The Inspect task needs a model as its {role}. Set `task.models.{role}`.")
        notice = partial(log.info, "%s is the task's %s. `task.models.%s` names another.", model.name, role, role)
        self._trial.runtime.folder.once(("inspect role", role), notice)
        return model


def _named_model(callee: Callee, known: list[ModelSettings]) -> ModelSettings:
    """The settings of a model that the task names: the study's own, if it has a model of that name."""
    provider, _, model_id = callee.name.partition("/")
    if provider not in _VENDORS:
        raise InputError(f"The Inspect task calls {callee.name}. Give that name a model under `task.models`.")
    name = f"{_VENDORS[provider]}/{model_id}"
    same = [model for model in known if model.name == name and callee.base_url in (None, model.base_url)]
    return same[0] if same else validated(ModelSettings, {"name": name, "base_url": callee.base_url})
