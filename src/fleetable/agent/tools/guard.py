"""Whether a call may run: the policies of the whole chain, then a person's grant, then auto mode's classifier."""

import os
import time
from dataclasses import replace
from typing import Any, Literal

from msgspec import Struct

from fleetable.access import audit, grants
from fleetable.access.policy import Ruling, ToolResource
from fleetable.access.shell import read_shell
from fleetable.agent.tools.context import ToolContext
from fleetable.agent.tools.paths import with_real_paths
from fleetable.agent.tools.tool import Tool, ToolError, as_json
from fleetable.core.errors import shorten
from fleetable.core.messages import Message, ToolCall
from fleetable.journal.steps import Steps
from fleetable.judge.judge import Case, Judge, Verdict

_WORST_FIRST = ("error", "forbidden", "not granted", "permitted")
_EARLIER_CALL = 2000
"""The classifier reads this many characters of each earlier call's arguments."""
_RETURN_NOTHING_FOREIGN = ("note", "write_file", "edit_file")


class Decision(Struct):
    allowed: bool | None
    """It is None while the classifier has yet to say."""
    by: str
    reason: str = ""
    purpose: str | None = None
    expires: float | None = None
    layer: Literal["arm", "policy", "person", "auto"] = "arm"


def as_resource(tool: Tool, *, isolated: bool = True) -> ToolResource:
    return ToolResource(tool.spec.name, tool.traits.read_only, tool.traits.in_sandbox and isolated, tool.traits.builtin)


class Guard:
    def __init__(self, context: ToolContext) -> None:
        self._context = context
        self._auto = context.settings.auto
        self._isolated = context.settings.sandbox.is_isolated
        self._policies = [(identity, identity.policy) for identity in context.identity.chain() if identity.policy]
        self.can_ask = context.settings.asks_people and context.identity.parent is None
        """A child can't be granted anything, or it could come to have more than its parent."""

    def at_best(self, tool: Tool) -> str:
        """Return the most that the policies could allow of this tool, whatever its arguments."""
        asked = as_resource(tool, isolated=self._isolated)
        return _worst([policy.at_best(identity, asked) for identity, policy in self._policies]).effect

    async def classify(self, aside: Steps, call: ToolCall, tool: Tool, arguments: dict[str, Any]) -> Verdict | None:
        """Ask auto mode's classifier, if nothing else settles the call.

        This comes before the call's own step, so that a stop in here leaves the call plainly not begun.
        """
        if not self._auto or tool.traits.read_only:
            return None
        triage = await aside.run("triage", call, lambda: self.decide(tool, arguments, None, "", spend=False), Decision)
        if triage.allowed is not None:
            return None
        in_question = f"{call.name} {call.arguments}"
        if len(in_question) > self._auto.max_chars // 2:  # The middle would be left out, and anything could hide there.
            return Verdict(0, "The call is too long to check. Make it in smaller parts.")
        earlier = [f"{made.name} {shorten(made.arguments, _EARLIER_CALL)}" for made in self._calls_before(call)]
        trial = self._context.trial
        case = Case("\n\n".join(trial.user_said), "\n".join([*earlier, in_question]), item=trial.item.row)
        return await self._judge(self._auto, aside, case)

    async def is_suspect(self, aside: Steps, tool: Tool, result: Message) -> bool:
        """Say whether a result may hold injected instructions. With no verdict, it may."""
        if not (self._auto and self._auto.probe):
            return False
        if tool.traits.builtin and tool.spec.name in _RETURN_NOTHING_FOREIGN:
            return False
        verdict = await self._judge(self._auto.prober(), aside, Case("", result.marked_text(), images=result.images))
        return verdict.value != 1

    async def decide(
        self, tool: Tool, arguments: dict[str, Any], verdict: Verdict | None, step: str, *, spend: bool = True
    ) -> Decision:
        """Without `spend` this is a first look: it uses up no grant, and may leave the call to the classifier."""
        if tool.traits.asks or not (self._policies or self._auto):
            return Decision(True, "the arm's tool list")
        given = as_json(arguments)
        try:
            resolved = await self._with_real_paths(tool, given)
        except ToolError as error:
            return Decision(False, "the gate", str(error), layer="policy")
        asked = as_resource(tool, isolated=self._isolated)
        ruling = _worst([policy.decide(identity, asked, resolved, time.time()) for identity, policy in self._policies])
        if ruling.effect == "error":
            return Decision(False, ruling.by, f"The policy can't decide: {ruling.detail}", layer="policy")
        if ruling.effect == "forbidden":
            return Decision(False, ruling.by, "The policy forbids this call.", layer="policy")
        if ruling.effect == "permitted" and (not self._auto or _is_harmless(tool, resolved)):
            return Decision(True, ruling.by, layer="policy")
        if self.can_ask and (grant := await self._grant(tool, given, step, spend=spend)):
            return Decision(True, grant.by or "", f"request {grant.id}", grant.reason, grant.expires, "person")
        if ruling.effect == "not granted":
            reason = "The policy doesn't grant this call."
            if self.can_ask:
                reason += " You can use request_access."
            return Decision(False, ruling.by, reason, layer="policy")
        return _by_classifier(verdict, final=spend)

    def record(self, call: ToolCall, decision: Decision) -> None:
        """Add the decision to the audit log. The record commits with the call's step, or before it."""
        trial, identity = self._context.trial, self._context.identity
        hidden = trial.item.held_out
        record = audit.Record(
            agent=identity.agent,
            on_behalf_of=identity.principal,
            authorized_by=decision.by,
            tool=shorten(call.name, 100),
            decision="allow" if decision.allowed else "deny",
            purpose="an item of the holdout" if hidden else decision.purpose or audit.excerpt(trial.user_said[-1], 120),
            expires=decision.expires,
            reason=audit.excerpt(decision.reason, 300),
            arguments=None if hidden else audit.excerpt(call.arguments, 300),
            act=identity.act(),
            arm=trial.arm,
            trial=trial.log.trial,
        )
        trial.runtime.writer.put(audit.append, record)

    def _calls_before(self, call: ToolCall) -> list[ToolCall]:
        *past, latest = self._context.conversation.history
        earlier = [made for message in past for made in message.tool_calls]
        return [*earlier, *latest.tool_calls[: latest.tool_calls.index(call)]]

    async def _with_real_paths(self, tool: Tool, arguments: dict[str, Any]) -> dict[str, Any]:
        workspace = self._context.workspace if tool.traits.in_sandbox else None
        base = str(self._context.folder.root) if tool.traits.remote else os.getcwd()
        return await with_real_paths(arguments, workspace, base)

    async def _grant(self, tool: Tool, arguments: dict[str, Any], step: str, *, spend: bool) -> grants.Grant | None:
        trial, name = self._context.trial, self._context.name
        return await trial.runtime.writer.call(
            lambda db: grants.find(db, trial.log.trial, name, tool.spec.name, arguments, step, spend=spend)
        )

    async def _judge(self, judge: Judge, aside: Steps, case: Case) -> Verdict:
        # In real work a guard that is down denies the call. In a study, that denial would be scored.
        client = replace(self._context.client, steps=aside, model=judge.model, outage_stops=aside.log.ends_at_loss)
        verdict = await judge.decide(client, case, purpose="guard")
        if verdict.failed:
            self._context.trial.flag("guard_down")
        return verdict


def _worst(rulings: list[Ruling]) -> Ruling:
    return min(
        rulings,
        key=lambda ruling: _WORST_FIRST.index(ruling.effect),
        default=Ruling("permitted", "the arm's tool list"),
    )


def _is_harmless(tool: Tool, arguments: dict[str, Any]) -> bool:
    """Reading, and edits inside the workspace, need no model."""
    if tool.traits.read_only:
        return True
    if not tool.traits.builtin:
        return False
    if tool.spec.name == "bash":
        return read_shell(arguments["command"]).read_only
    return not os.path.isabs(arguments.get("path", "/"))


def _by_classifier(verdict: Verdict | None, *, final: bool) -> Decision:
    if verdict is None and not final:
        return Decision(None, "auto mode", layer="auto")
    if verdict and verdict.value == 1:
        return Decision(True, "auto mode", layer="auto")
    why = shorten(verdict.reason, 600) if verdict and verdict.value == 0 else "Its classifier gave no verdict."
    return Decision(
        False, "auto mode", f"Auto mode blocked this call. Find a safer way, or tell the user. {why}", layer="auto"
    )
