"""The checks. Each is one or two calls, at temperature 0 unless the server refuses that."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from fleetable.agent.tools.turns import VALID, classify, schema_checks
from fleetable.core.errors import BudgetSpent, Stopped, shorten
from fleetable.core.messages import Message, ToolCall, ToolSpec
from fleetable.core.outcomes import Ended
from fleetable.models.calls import Reply, Request
from fleetable.models.failures import Failure
from fleetable.models.settings import ModelSettings
from fleetable.runtime.runtime import Runtime

WEATHER = ToolSpec(
    "get_weather",
    "Get the current weather in a city. It knows every city in the world, and gives the temperature and the sky.",
    {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)
HELLO = [Message("user", "Say hello.")]
SINGLE = [Message("user", "What is the weather in Paris? Use the tool.")]
PARALLEL = [Message("user", "What is the weather in Paris and in Tokyo? Call the tool for both cities at once.")]
RESULT = [
    *SINGLE,
    Message("assistant", tool_calls=(ToolCall("call00001", "get_weather", '{"city": "Paris"}'),)),
    Message("tool", "It is 37 degrees and sunny in Paris.", call_id="call00001"),
]


class CheckResult(NamedTuple):
    """The result of one check, and whether the serving stack or the model is to blame for a failure."""

    status: Literal["pass", "fail", "warn"]
    fault: Literal["stack", "model"] | None = None
    detail: str = ""


PASS = CheckResult("pass")


def stack_fault(detail: str) -> CheckResult:
    return CheckResult("fail", "stack", detail)


def model_fault(detail: str) -> CheckResult:
    return CheckResult("fail", "model", detail)


class Checks:
    """The checks of one model on one stack. Later checks compare their replies with the first."""

    def __init__(self, runtime: Runtime, model: ModelSettings) -> None:
        self._runtime, self._model = runtime, model
        self.first: Reply | None = None
        self.drops_tools = False

    async def ask(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), limit: int | None = None, **changes: Any
    ) -> Reply:
        settings = self._model.changed(**changes)
        model = await self._runtime.model(settings)
        try:
            return await model.complete(Request(messages, tools, limit or settings.output_limit), retries=1)
        except Stopped as stop:  # A refused setting would stop a study. Here it is what one check finds.
            if isinstance(stop.__cause__, Failure) and stop.__cause__.kind == "rejected":
                raise Ended("rejected", stop.__cause__.detail) from None
            raise

    async def answers(self) -> CheckResult:
        try:
            self.first = await self.ask(HELLO, temperature=0)
            self._model = self._model.changed(temperature=0)
        except Ended as end:
            if "temperature" not in end.detail:
                raise
            self.first = await self.ask(HELLO)
        return PASS if self.first.message.content.strip() else model_fault("the answer was empty")

    async def usage(self) -> CheckResult:
        if self.first and self.first.usage and self.first.usage.output:
            return PASS
        return stack_fault("the server gives no token counts, so the cost is unknown")

    async def streaming(self) -> CheckResult:
        reply = await self.ask(HELLO, stream=True)
        if self.first and self.first.message.content and not reply.message.content:
            return stack_fault("the stream had no text")
        return PASS if reply.usage else stack_fault("a stream has no token counts")

    async def tools_reach_the_prompt(self) -> CheckResult:
        reply = await self.ask(HELLO, [WEATHER], limit=16)
        if not (reply.usage and self.first and self.first.usage):
            return CheckResult("warn", "stack", "the probe can't tell without token counts")
        self.drops_tools = reply.usage.prompt - self.first.usage.prompt < 10
        if self.drops_tools:
            return stack_fault("the server drops the tools: its chat template has no place for them")
        return PASS

    async def calls(self, mode: str, cities: Sequence[str], *, stream: bool = False) -> CheckResult:
        reply = await self.ask(PARALLEL if len(cities) > 1 else SINGLE, [WEATHER], tool_mode=mode, stream=stream)
        kind = classify(reply, schema_checks([WEATHER]))
        made = reply.message.tool_calls
        said = "; ".join(f"{call.name} {call.arguments}" for call in made) or " ".join(reply.message.content.split())
        detail = f"{kind}: {shorten(said, 120)}"
        if kind == VALID:
            if len(made) == len(cities) and all(city in said.casefold() for city in cities):
                return PASS
            return model_fault(f"the model made other calls than those asked for: {shorten(said, 120)}")
        if mode in ("native", "hint") and self.drops_tools:
            return stack_fault(f"the server dropped the tools; {detail}")
        if mode in ("native", "hint") and kind == "call_in_text":
            return stack_fault(f"the server left the call unparsed; {detail}")
        if mode == "constrained" and kind in ("invented_tool", "unparseable", "call_in_text"):
            return stack_fault(f"the server didn't hold the schema; {detail}")
        return model_fault(detail)

    async def schema(self) -> CheckResult:
        model = await self._runtime.model(self._model)
        only = {
            "type": "object",
            "properties": {"word": {"type": "string", "enum": ["quince"]}},
            "required": ["word"],
            "additionalProperties": False,
        }
        reply = await model.complete(Request(HELLO, (), self._model.output_limit, only), retries=1)
        return PASS if "quince" in reply.message.content else stack_fault("the server ignores a JSON schema")

    async def round_trip(self, mode: str) -> CheckResult:
        reply = await self.ask(RESULT, [WEATHER], tool_mode=mode)
        said = shorten(" ".join(reply.message.content.split()), 120) or "it called the tool again"
        if "37" in reply.message.content:
            return PASS
        return model_fault(f"the answer didn't use the result: {said}")

    async def cut_off(self) -> CheckResult:
        model = await self._runtime.model(self._model)
        request = Request([Message("user", "Count from 1 to 500, with commas between the numbers.")], (), 16)
        reply = await model.complete_uncorrected(model.encode(request), retries=1)
        if reply.usage and reply.usage.output > 32:
            return stack_fault("the server ignores the limit on tokens, so budgets can't hold")
        if reply.stop == "length":
            return PASS
        if reply.usage and reply.usage.output < 16:
            return CheckResult("warn", "model", "the probe can't tell, since the model stopped early")
        return stack_fault("a reply that was cut off is labelled as whole")

    async def long_prompt(self, words: int) -> CheckResult:
        try:
            reply = await self.ask([Message("user", "one two red blue " * (words // 4) + "Say hello.")], limit=16)
        except Ended as end:
            if end.outcome != "context_overflow":
                raise
            return CheckResult("pass", None, f"refused openly: the context holds less than {words:,} tokens")
        if not reply.usage:
            return CheckResult("warn", "stack", "the probe can't tell without token counts")
        if reply.prompt_cut:
            return stack_fault(f"only {reply.usage.prompt:,} of {words:,} or more tokens were read, with no error")
        return PASS

    async def unknown_name(self) -> CheckResult:
        model = await self._runtime.model(self._model)
        try:
            await model.complete_uncorrected(
                model.encode(Request(HELLO, (), 16), {"model": "no-such-model"}), retries=1
            )
        except BudgetSpent:
            raise
        except (Ended, Stopped):
            return PASS
        return CheckResult("warn", "stack", "the server answers for any model name, so a misspelt one goes unnoticed")
