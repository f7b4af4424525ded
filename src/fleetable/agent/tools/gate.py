"""The gate that every tool call passes. Whatever the model got wrong, or may not do, goes back to it as a short result."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from fleetable.access.grants import Grant
from fleetable.agent.rebuild import ToolRerun
from fleetable.agent.tools import elevation
from fleetable.agent.tools.context import ToolContext
from fleetable.agent.tools.guard import Decision, Guard
from fleetable.agent.tools.source import ToolSource
from fleetable.agent.tools.tool import Tool, ToolError, ToolResult
from fleetable.agent.tools.toolset import Toolset
from fleetable.agent.tools.turns import NO_RESPONSE, admit, classify
from fleetable.core.errors import FleetableError, describe, shorten
from fleetable.core.images import BadImage
from fleetable.core.messages import Message, ToolCall, decode_object, images_in
from fleetable.core.outcomes import Ended, Unavailable
from fleetable.core.prompts import clip, prompt
from fleetable.core.tasks import gather
from fleetable.journal.branch import Branch
from fleetable.journal.images import link_images, put_images
from fleetable.journal.steps import Diverged, Step, Steps
from fleetable.judge.judge import Verdict
from fleetable.models.calls import Reply

MAX_CALLS_PER_TURN = 64
BLOCKS_IN_A_ROW = 3
BLOCKS_IN_ALL = 20
FIRST_PAUSE = 1
"""A tool that was unavailable is tried again after this many seconds, and then after twice as many each time."""
LONGEST_PAUSE = 30


class _Returned(Struct):
    output: str | Message
    is_error: bool
    seconds: float


class _Handled(Struct):
    call: ToolCall
    result: ToolResult
    took_turns: bool = False
    suspect: bool = False
    """The result may hold injected instructions."""


class Gate:
    def __init__(
        self, context: ToolContext, sources: Sequence[ToolSource], offered: Sequence[Tool], *, coordinates: bool
    ) -> None:
        """`offered` are the fleet's own tools. With `coordinates`, all of the agent's tokens count as coordination."""
        self._context = context
        self._guard = Guard(context)
        self.tools = Toolset(context, self._guard, sources, offered)
        self._coordinates = coordinates
        self._coordinating = {tool.spec.name for tool in offered if tool.traits.in_fleet and not tool.traits.is_move}
        self._blocks_in_a_row = 0
        self._blocks_in_all = 0
        self._in_order = asyncio.Lock()
        """The calls that touch this agent's workspace queue here. A fleet's tool takes the workspace's lock itself."""
        self.episode_ended = False
        """Whether one of this agent's own calls has found the episode at its end."""

    def count_turn(self, reply: Reply) -> None:
        counts, calls = self._context.trial.tally.counts, reply.message.tool_calls
        if self.tools.checks:
            counts[f"turn:{classify(reply, self.tools.checks)}"] += 1
        if self._coordinates or (calls and all(call.name in self._coordinating for call in calls)):
            counts["coordination_tokens"] += reply.tokens

    def count_lost_turn(self) -> None:
        if self.tools.checks:
            self._context.trial.tally.counts[f"turn:{NO_RESPONSE}"] += 1

    async def pass_all(self, calls: Sequence[ToolCall], *, by_code: bool = False, wait_for_commit: bool = True) -> None:
        """Run a turn's calls at once, and add their results to the conversation.

        Calls in the sandbox or an environment share its state, so they take turns in the order given.
        """
        trial, conversation = self._context.trial, self._context.conversation
        steps = conversation.steps
        self._context.called_by_code = by_code
        handled = await gather(
            [self._pass(steps.aside(), steps.fork(), call, n, wait_for_commit) for n, call in enumerate(calls)]
        )
        results = [one.result for one in handled]
        if images := images_in(result.message for result in results):
            await trial.log.committed()  # Their bytes may have to be read from the journal.
            link_images(trial.runtime.store.connect, images)
        conversation.history.extend(result.message for result in results)
        self._count_results(results)
        if any(result.environment and result.environment.ended for result in results):
            self.episode_ended = True
        in_turn = sum(one.result.seconds for one in handled if one.took_turns)
        conversation.spend_time(max(in_turn, *(result.seconds for result in results)))
        for name in dict.fromkeys(one.call.name for one in handled if one.suspect):
            conversation.hear(prompt("access/warning", tool=name))
        for one in handled:
            if one.result.denied == "auto":
                await self._count_block(one)
            elif not one.result.message.is_error:
                self._blocks_in_a_row = 0
        await self.tools.refresh()

    def _count_results(self, results: Sequence[ToolResult]) -> None:
        """A flag counts once for the turn, and a denial once for each call."""
        trial = self._context.trial
        if any(result.interrupted for result in results):
            trial.flag("interrupted")
        if any(result.rerun for result in results):
            trial.flag("rerun")
        for result in results:
            if result.denied:
                trial.tally.counts[f"denied:{result.denied}"] += 1

    async def _pass(self, aside: Steps, steps: Steps, call: ToolCall, position: int, wait_for_commit: bool) -> _Handled:
        """`steps` holds the key of the call's own step, and `aside` those of the steps that lead up to it."""
        try:
            if position >= MAX_CALLS_PER_TURN:
                raise ToolError(f"Not run: one turn can make {MAX_CALLS_PER_TURN} calls.")
            arguments = admit(call, self.tools.checks)
        except ToolError as error:
            refusal = Decision(False, "the gate", str(error))
            return _Handled(call, await steps.run("tool", call, lambda: self._refuse(call, refusal), ToolResult))
        tool = self.tools[call.name]
        if tool.traits.in_fleet:
            async with self._in_order if tool.traits.uses_workspace else nullcontext():
                result = await self._run_in_fleet(aside, call, tool, arguments)
            return _Handled(call, await steps.keep("tool", call, result), took_turns=tool.traits.uses_workspace)

        workspace = self._context.workspace if tool.traits.in_sandbox else None
        earlier = steps.next_recorded
        if tool.traits.repeatable or tool.episode or (workspace and workspace.settings.snapshots):
            interrupted = None
        else:
            interrupted = ToolResult(_message(call, prompt("agent/interrupted"), is_error=True), interrupted=True)
        is_rerun = bool(workspace and interrupted and earlier)
        async with (
            self._in_order if workspace else nullcontext(),
            workspace.lock if workspace else nullcontext(),
            tool.episode.turn() if tool.episode else nullcontext(),
        ):
            if interrupted is None:  # Any other call waits for the commit which says that it has begun.
                await steps.log.committed()
            verdict = await self._guard.classify(aside, call, tool, arguments)
            result = await steps.run(
                "tool",
                call,
                lambda: self._run(aside, call, tool, arguments, verdict, is_rerun=is_rerun),
                ToolResult,
                if_interrupted=interrupted,
                wait_for_commit=wait_for_commit,
            )
        if earlier and not result.denied:
            self._offer_to_run_again(earlier, call, tool, arguments)
        has_output = not (result.denied or result.interrupted or tool.traits.asks)
        if has_output and tool.traits.may_keep_state and not tool.episode:
            self._context.trial.note_host_effect(was_replayed=earlier is not None and earlier.state == "done")
        suspect = has_output and await self._guard.is_suspect(aside, tool, result.message)
        return _Handled(call, result, took_turns=bool(workspace or tool.episode), suspect=suspect)

    def _offer_to_run_again(self, step: Step, call: ToolCall, tool: Tool, arguments: dict[str, Any]) -> None:
        """A fork makes again the recorded calls that may have left something behind. They were allowed the first time."""
        context, traits = self._context, tool.traits
        if not context.trial.rebuild or tool.episode or not (traits.in_sandbox or traits.may_keep_state):
            return
        by_code, caller = context.called_by_code, context.caller()
        context.caller = lambda: caller  # The fleet may let go of the agent before the call runs again.

        async def run() -> Message:
            context.called_by_code = by_code
            if traits.in_sandbox:
                await context.workspace.prepare()
            returned = await self._call_until_available(tool, arguments)
            return self._result_message(call, returned.output, is_error=returned.is_error)

        context.trial.rebuild.reruns.append(ToolRerun(step, call.name, run, traits.in_sandbox))

    async def _run(
        self,
        aside: Steps,
        call: ToolCall,
        tool: Tool,
        arguments: dict[str, Any],
        verdict: Verdict | None,
        *,
        is_rerun: bool,
    ) -> ToolResult:
        context, traits = self._context, tool.traits
        if traits.in_sandbox:
            await context.workspace.prepare()
        decision = await self._guard.decide(tool, arguments, verdict, _step_key(aside))
        if not decision.allowed:
            return await self._refuse(call, decision)
        self._guard.record(call, decision)
        if decision.layer != "arm" and not traits.read_only:  # A guarded action is on record before it happens.
            await context.runtime.writer.commit()

        if tool.episode:  # It gets the arguments as the model wrote them, as it will when the call runs again.
            arguments = decode_object(call.arguments)
        returned = await self._call_until_available(tool, arguments)
        message = self._result_message(call, returned.output, is_error=returned.is_error)
        snapshot = await context.workspace.snapshot() if traits.in_sandbox else None
        environment = await tool.episode.latest_call(call.arguments) if tool.episode else None
        return ToolResult(message, returned.seconds, snapshot=snapshot, rerun=is_rerun, environment=environment)

    async def _call_until_available(self, tool: Tool, arguments: dict[str, Any]) -> _Returned:
        """After a passing fault, try again if that is safe. The failed tries and the pauses are not the agent's time."""
        traits = tool.traits
        for failures in range(self._context.settings.limits.retries):
            try:
                return await self._call(tool, arguments)
            except Unavailable as fault:
                if fault.lasting or not (fault.had_no_effect or (traits.repeatable and not traits.in_sandbox)):
                    raise
            await asyncio.sleep(min(LONGEST_PAUSE, FIRST_PAUSE * 2 ** min(failures, 10)))
        return await self._call(tool, arguments)

    async def _call(self, tool: Tool, arguments: dict[str, Any]) -> _Returned:
        context, traits = self._context, tool.traits
        times_itself = traits.in_sandbox or traits.asks
        timeout = None if times_itself else traits.seconds or context.settings.limits.tool_seconds
        deadline = asyncio.timeout(timeout)
        started = time.monotonic()
        is_error = False
        try:
            async with deadline:
                output = await tool.run(context, arguments)
        except BadImage as error:
            is_error = True
            output = f"The tool's image can't be shown: {error}"
        except (Ended, FleetableError, Diverged):
            raise
        except Exception as error:
            is_error = True
            output = f"The tool timed out after {timeout:g} s." if deadline.expired() else _explain(error)
        seconds = 0 if traits.asks else round(time.monotonic() - started, 4)  # A person's time is not the agent's.
        return _Returned(output, is_error, seconds)

    async def _run_in_fleet(self, aside: Steps, call: ToolCall, tool: Tool, arguments: dict[str, Any]) -> ToolResult:
        """Fleet code runs again on a resume, since its effects are steps of their own. So the permit is a step too."""
        context, conversation = self._context, self._context.conversation
        verdict = await self._guard.classify(aside, call, tool, arguments)

        async def refusals() -> list[ToolResult]:
            decision = await self._guard.decide(tool, arguments, verdict, _step_key(aside))
            if not decision.allowed:
                return [await self._refuse(call, decision)]
            self._guard.record(call, decision)
            return []

        if refused := await aside.run("permit", call, refusals, list[ToolResult]):
            return refused[0]
        is_error = False
        with Branch(aside, conversation.clock).entered() as branch:
            try:
                output = await tool.run(context, arguments)
            except (ToolError, BadImage) as error:
                is_error = True
                output = str(error)
        message = self._result_message(call, output, is_error=is_error)
        return ToolResult(message, round(branch.clock - conversation.clock, 4))

    def _result_message(self, call: ToolCall, output: str | Message, *, is_error: bool) -> Message:
        """Cut a tool's output to its limit. Its images are stored now, and so commit no later than its step."""
        limit = self._context.settings.limits.tool_output
        if isinstance(output, str):
            return _message(call, clip(output, limit), is_error=is_error)
        if writer := self._context.trial.log.writer:
            put_images(writer, output.images)
        text = output.content.encode(errors="replace").decode()
        return replace(output, content=text, call_id=call.id, is_error=is_error or output.is_error).clipped(limit)

    async def _refuse(self, call: ToolCall, decision: Decision) -> ToolResult:
        self._guard.record(call, decision)
        if decision.layer == "arm":  # The call was malformed, and nobody denied it.
            return ToolResult(_message(call, decision.reason, is_error=True))
        return ToolResult(_message(call, f"Denied. {decision.reason}", is_error=True), denied=decision.layer)

    async def _count_block(self, blocked: _Handled) -> None:
        """An agent that auto mode keeps blocking is either stuck or up to something, and a person should look."""
        self._blocks_in_a_row += 1
        self._blocks_in_all += 1
        is_due = self._blocks_in_a_row >= BLOCKS_IN_A_ROW or self._blocks_in_all % BLOCKS_IN_ALL == 0
        if not (is_due and self._guard.can_ask):
            return
        self._blocks_in_a_row = 0
        call, conversation = blocked.call, self._context.conversation

        async def ask_person() -> Grant:
            reason = shorten(blocked.result.message.content, 500)
            arguments = admit(call, self.tools.checks)
            return await elevation.ask_person(self._context, self.tools[call.name], reason, arguments)

        conversation.hear(elevation.outcome(await conversation.steps.run("escalation", call, ask_person, Grant)))


def _step_key(aside: Steps) -> str:
    """A grant is spent under this key, so a call that runs again after a crash doesn't spend it twice."""
    return f"{aside.log.trial} {aside.agent}"


def _explain(error: Exception) -> str:
    return str(error) if isinstance(error, ToolError) else describe(error)


def _message(call: ToolCall, text: str, *, is_error: bool) -> Message:
    return Message("tool", text.encode(errors="replace").decode(), call_id=call.id, is_error=is_error)
