"""All checks on each stack, and the settings that follow from them."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, get_args

from fleetable.apps.probe.checks import CheckResult, Checks, stack_fault
from fleetable.core.errors import BudgetSpent, Stopped
from fleetable.core.outcomes import Ended
from fleetable.journal.budget import Budget
from fleetable.models.calls import Stack
from fleetable.models.settings import ModelSettings
from fleetable.models.tool_modes import ToolMode
from fleetable.runtime.runtime import Runtime, open_temporary_runtime

log = logging.getLogger(__name__)

MODES: tuple[str, ...] = get_args(ToolMode)

# The names of the checks are keys in the command's JSON.
USAGE = "usage"
STREAMING = "streaming"
TOOLS_IN_PROMPT = "tools in prompt"
SCHEMA = "JSON schema"
STREAMED_CALL = "streamed call"
LONG_PROMPT = "long prompt"

_MODE_NEEDS = {"constrained": SCHEMA, "native": TOOLS_IN_PROMPT, "hint": TOOLS_IN_PROMPT}
"""The check of the server's own feature that each tool mode rests on."""


class ModeChecks(NamedTuple):
    """The names of the checks of one tool mode."""

    one_call: str
    parallel_calls: str
    round_trip: str

    @classmethod
    def of(cls, mode: str) -> "ModeChecks":
        return cls(f"{mode}: one call", f"{mode}: parallel calls", f"{mode}: result round trip")


class Recommendation(NamedTuple):
    tool_mode: str | None
    stream: bool
    notes: list[str]


class StackReport(NamedTuple):
    model: str
    base_url: str | None
    stack: Stack | None
    checks: dict[str, CheckResult]
    recommended: Recommendation | None
    """It is None unless every check ran."""

    @property
    def stack_failed(self) -> bool:
        return any(result.status == "fail" and result.fault == "stack" for result in self.checks.values())

    def as_json(self) -> dict[str, Any]:
        stack = self.stack
        return {
            "model": self.model,
            "base_url": self.base_url,
            "stack": {"protocol": stack.protocol, "server": stack.server, "model": stack.model} if stack else None,
            "checks": {name: result._asdict() for name, result in self.checks.items()},
            "recommended": self.recommended._asdict() if self.recommended else None,
        }


async def probe(models: Sequence[ModelSettings], long_prompt: int, budget: Budget) -> list[StackReport]:
    """Check one stack after another, since local ones share the machine."""
    async with open_temporary_runtime(budget, models) as runtime:
        return [await _probe_one(runtime, model, long_prompt) for model in models]


def _plan(checks: Checks, long_prompt: int) -> dict[str, Callable[[], Awaitable[CheckResult]]]:
    plan: dict[str, Callable[[], Awaitable[CheckResult]]] = {
        "answers": checks.answers,
        USAGE: checks.usage,
        STREAMING: checks.streaming,
        TOOLS_IN_PROMPT: checks.tools_reach_the_prompt,
        SCHEMA: checks.schema,
    }
    for mode in MODES:
        names = ModeChecks.of(mode)
        plan[names.one_call] = partial(checks.calls, mode, ["paris"])
        plan[names.parallel_calls] = partial(checks.calls, mode, ["paris", "tokyo"])
        plan[names.round_trip] = partial(checks.round_trip, mode)
    return plan | {
        STREAMED_CALL: partial(checks.calls, "native", ["paris"], stream=True),
        "cut-off reply": checks.cut_off,
        LONG_PROMPT: partial(checks.long_prompt, long_prompt),
        "unknown model": checks.unknown_name,
    }


async def _probe_one(runtime: Runtime, model: ModelSettings, long_prompt: int) -> StackReport:
    log.info("Probing %s.", f"{model.name} at {model.base_url}" if model.base_url else model.name)
    checks = Checks(runtime, model)
    plan = _plan(checks, long_prompt)
    results: dict[str, CheckResult] = {}
    for name, check in plan.items():
        try:
            results[name] = await check()
        except Ended as failure:
            results[name] = stack_fault(failure.detail)
        except BudgetSpent:
            raise  # That is no fault of the stack's.
        except Stopped as stop:
            results[name] = stack_fault(str(stop).partition("\n")[0])
            break
        if checks.first is None:
            break
    _blame_the_stack_where_due(results)
    stack = checks.first.stack if checks.first else None
    recommended = _recommend(results) if len(results) == len(plan) else None
    return StackReport(model.name, model.base_url, stack, results, recommended)


def _blame_the_stack_where_due(results: dict[str, CheckResult]) -> None:
    """A model can't be blamed for a mode that the server doesn't carry out."""
    for mode, needed in _MODE_NEEDS.items():
        cause = results.get(needed)
        if not cause or cause.status != "fail":
            continue
        for name in ModeChecks.of(mode):
            if name in results and results[name].fault == "model":
                results[name] = stack_fault(cause.detail)
    streamed = results.get(STREAMED_CALL)
    if streamed and streamed.fault == "model" and results[ModeChecks.of("native").one_call].status == "pass":
        results[STREAMED_CALL] = stack_fault(f"the same call works unstreamed; {streamed.detail}")


def _recommend(results: dict[str, CheckResult]) -> Recommendation:
    def merit(mode: str) -> tuple[bool, int]:
        own = [results[name] for name in ModeChecks.of(mode)]
        return all(result.fault != "stack" for result in own), sum(result.status == "pass" for result in own)

    usable = [mode for mode in MODES if results[ModeChecks.of(mode).one_call].status == "pass"]
    mode = max(usable, key=merit, default=None)
    stream = results[STREAMING].status == "pass"
    if mode in ("native", "hint") and results[STREAMED_CALL].fault == "stack":
        stream = False
    notes = []
    if mode is None:
        notes.append("No tool mode gave a valid call. Don't score tool use on this model and stack.")
    if results[LONG_PROMPT].status == "fail":
        notes.append(
            "Raise the server's context length (for Ollama, OLLAMA_CONTEXT_LENGTH), or set `context` to stay under it."
        )
    if results[USAGE].status == "fail":
        notes.append("With no token counts, each call is charged its worst case.")
    return Recommendation(mode, stream, notes)
