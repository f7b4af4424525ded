"""How a change takes effect at the fork, and not before it."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace
from pydantic import PrivateAttr

from fleetable.agent.context.policy import ContextPolicy, View
from fleetable.agent.conversation import Conversation
from fleetable.agent.tools.tool import ToolResult
from fleetable.apps.forks.origin import Point, is_turn
from fleetable.apps.forks.request import Change, Refused
from fleetable.core.errors import InputError
from fleetable.core.messages import Message
from fleetable.core.setting_names import setting_name
from fleetable.journal.steps import ANY_REQUEST, Step
from fleetable.runtime.client import ModelClient
from fleetable.study.spec.arms import Arm, differences
from fleetable.study.spec.settings import StudySettings

_OF_THE_START = ("dataset", "task", "workspace", "environment", "sandbox")
"""These keys make the state that a trial starts from, so they can't change midway."""
_OF_EACH_COMMAND = ("sandbox.seconds", "sandbox.mounts")


def check_arm(recorded: Arm, other: Arm) -> None:
    """Refuse an arm whose settings can't take over from those of the recorded trial."""
    if other.id == recorded.id:
        raise InputError(f"{setting_name('with_arm')}: {other.name} has the trial's own settings. Name another arm.")
    if recorded.settings.task:
        raise Refused("the study's `task` runs its own code again, which only the trial's own settings can check.")
    for key in differences(other.identity, recorded.identity):
        if key.partition(".")[0] in _OF_THE_START and not key.startswith(_OF_EACH_COMMAND):
            raise Refused(f"the arm {other.name} changes `{key}`, which a trial starts from. Run the arm instead.")


def changed_steps(kept: Sequence[Step], point: Point, change: Change) -> list[Step]:
    """Give the steps that a changed continuation starts with. Their replies stand, whatever it would have asked."""
    steps = list(kept)
    if change.result is not None:
        at = _position_of_call(steps, point, change.call)
        result = msgspec.json.decode(steps[at].result, type=ToolResult)
        message = Message("tool", change.result, call_id=result.message.call_id)
        steps[at] = steps[at]._replace(result=msgspec.json.encode(replace(result, message=message, denied="")))
    elif not change.arm:
        return steps
    return [
        step._replace(request=ANY_REQUEST) if step.is_model_call or step.kind == "compaction" else step
        for step in steps
    ]


def _position_of_call(steps: Sequence[Step], point: Point, call: int) -> int:
    """Find one of the tool calls whose results this turn was the first to read."""
    own = [(step.seq, at) for at, step in enumerate(steps) if step.agent == point.agent]
    previous_turn = max((seq for seq, at in own if is_turn(steps[at])), default=0)
    calls = [at for seq, at in sorted(own) if seq > previous_turn and steps[at].kind == "tool"]
    turn = f"turn {point.turn} of {point.agent}"
    if not calls:
        remedy = "Name the turn after the one that made the call."
        raise InputError(f"{setting_name('result')}: no tool result comes just before {turn}. {remedy}")
    if call > len(calls) or (not call and len(calls) > 1):
        raise InputError(f"{setting_name('call')}: choose one of the calls 1 to {len(calls)} that come before {turn}.")
    return calls[max(call, 1) - 1]


def changed_settings(recorded: Arm, other: Arm | None, point: Point, message: str) -> StudySettings:
    settings = (other or recorded).settings
    shapes_prompts = ("context", "system", "skills", "fleet")
    cuts_anew = any(getattr(settings, key) != getattr(recorded.settings, key) for key in shapes_prompts)
    if not (message or cuts_anew):
        return settings
    context = AtTheFork(
        kind=settings.context.kind,
        policy=settings.context,
        agent=point.agent,
        seq=point.seq,
        message=message,
        cuts_anew=cuts_anew,
    )
    return settings.model_copy(update={"context": context})


class AtTheFork(ContextPolicy):
    """An arm's context policy, with what a change adds to it. Each turn passes through here, so the loop needs no hook."""

    policy: ContextPolicy
    agent: str
    seq: int
    message: str
    cuts_anew: bool
    """Whether the policy would have cut the kept turns otherwise. It then starts at the fork, on the whole history."""
    _listeners: list[str] = PrivateAttr(default_factory=list)

    @property
    def was_heard(self) -> bool:
        return bool(self._listeners)

    def start(self, conversation: Conversation, client: ModelClient) -> View:
        return _ForkView(self, conversation, self.policy.start(conversation, client))

    def deliver(self, conversation: Conversation) -> None:
        steps = conversation.steps
        if self.message and (steps.agent, steps.last + 1) == (self.agent, self.seq):
            conversation.hear(self.message)
            self._listeners.append(steps.agent)


class _ForkView(View):
    def __init__(self, fork: AtTheFork, conversation: Conversation, view: View) -> None:
        self._fork = fork
        self._conversation = conversation
        self._view = view
        self._is_kept = False
        """Whether the present turn's reply is a kept one, so that its prompt is sent nowhere."""

    async def prompt(self, history: Sequence[Message]) -> Sequence[Message]:
        self._is_kept = self._fork.cuts_anew and await self._pass_over_kept_cuts()
        if self._is_kept:
            return history
        self._fork.deliver(self._conversation)
        return await self._view.prompt(history)

    async def tighten(self, history: Sequence[Message]) -> bool:
        if self._is_kept:
            return self._conversation.steps.next_request == ANY_REQUEST
        return await self._view.tighten(history)

    async def _pass_over_kept_cuts(self) -> bool:
        """Take the steps of the recorded policy, and say whether a kept reply follows them."""
        steps = self._conversation.steps
        while steps.next_request == ANY_REQUEST:
            kind = steps.log.recorded[steps.agent, steps.last + 1].kind
            if kind == "model":
                return True
            await steps.run(kind, None, _never_runs, Raw)
        return False


async def _never_runs() -> Any:
    raise AssertionError("a kept step has its result")
